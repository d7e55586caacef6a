// Opening the files of a model, and refusing them in one manner: the file, the cause, the remedy.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "base/fail.h"
#include "base/printable.h"
#include "os/file.h"

namespace gemlet {

// The remedy for a model of a kind that gemlet does not read.
inline constexpr std::string_view kReadableKinds =
    "use a bf16, MLX, compressed-tensors or GGUF checkpoint of Gemma 4, such as the one that `gemlet pull e2b` fetches";

template <class... Args>
[[noreturn]] void refuse(const std::filesystem::path& path, fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::model, "{}: {}", path.string(), fmt::format(format, std::forward<Args>(args)...));
}

// For a file that breaks the rules of its own format.
template <class... Args>
[[noreturn]] void refuse_damaged(const std::filesystem::path& path, fmt::format_string<Args...> format,
                                 Args&&... args) {
  refuse(path, "{}; the file is damaged, so download it again", fmt::format(format, std::forward<Args>(args)...));
}

// Refuses a file that ends before byte `end`, where `what` should.
void require_length(const File& file, uint64_t end, std::string_view what);

// Whether anything, a broken link included, has this name.
bool is_present(const std::filesystem::path& path);

// Refuses what failed downloads leave behind: no file, an empty one, a Git LFS pointer, a web page.
std::shared_ptr<const File> open_model_file(const std::filesystem::path& path);

// A text file of a model, such as its config.json, as UTF-8.
std::string read_model_text(const std::filesystem::path& path, uint64_t limit);

std::string read_string(const File& file, uint64_t offset, size_t size);

}  // namespace gemlet
