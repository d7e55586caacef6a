// Which files make up a model. No path is ever made canonical: in the Hugging Face cache a model's files are links to
// blobs, and only the links have telling names and neighbours.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "checkpoint/metadata.h"

namespace gemlet {

struct ModelLocation {
  std::filesystem::path path;
  bool is_gguf = false;  // Otherwise a folder.
};

// What is meant by `path`: a folder, a GGUF file, a folder with one GGUF model in it, or a file of a model folder.
ModelLocation locate_model(const std::filesystem::path& path);

std::string lower_case_name(const std::filesystem::path& file);
bool is_named_like_an_assistant(const std::filesystem::path& file);

// The files with this extension, in order, less the hidden ones.
std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder, std::string_view extension);

// What lies so many levels below a folder, sorted, less what is hidden or cannot be listed.
std::vector<std::filesystem::path> entries_at_depth(const std::filesystem::path& folder, int depth);

// For a name such as x-00002-of-00003.gguf, the paths of all three parts. For any other, that path alone.
std::vector<std::filesystem::path> parts_of(const std::filesystem::path& path);

// The path that a setting gives relative to its own file's folder, which it may not lead out of.
std::filesystem::path path_beside(const Metadata& settings, std::string_view key);

}  // namespace gemlet
