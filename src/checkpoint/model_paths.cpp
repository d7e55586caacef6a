#include "checkpoint/model_paths.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "base/ascii.h"
#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

// Repositories keep towers, drafters and importance matrices beside their models.
bool is_companion(const fs::path& file) {
  const std::string name = lower_case_name(file);
  return name.find("mmproj") != std::string::npos || name.starts_with("imatrix") || is_named_like_an_assistant(file);
}

bool stands_for_its_folder(const fs::path& file) {
  const std::string name = file.filename().string();
  return name == "config.json" || name.starts_with("model.safetensors") ||
         (name.starts_with("model-0") && name.ends_with(".safetensors"));
}

// The first part of each.
std::set<fs::path> gguf_models_in(const fs::path& folder) {
  std::vector<fs::path> files = files_in(folder, ".gguf");
  if (!std::ranges::all_of(files, is_companion)) std::erase_if(files, is_companion);
  std::set<fs::path> models;
  std::set<fs::path> seen;
  for (const fs::path& file : files) {
    if (seen.contains(file)) continue;
    const std::vector<fs::path> parts = parts_of(file);
    models.insert(parts.front());
    seen.insert(parts.begin(), parts.end());
  }
  return models;
}

}  // namespace

ModelLocation locate_model(const fs::path& path) {
  if (!is_present(path)) refuse(path, "there is no such file or folder; give a model's folder or its .gguf file");
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    if (path.filename().string().starts_with("adapter") && path.extension() != ".gguf") {
      refuse(path, "this is part of an adapter; give its folder");
    }
    if (!stands_for_its_folder(path)) return {path, true};
    return {path.has_parent_path() ? path.parent_path() : "."};
  }
  if (is_present(path / "config.json") && !files_in(path, ".safetensors").empty()) return {path};

  const std::set<fs::path> models = gguf_models_in(path);
  if (models.empty()) return {path};
  if (models.size() == 1) return {*models.begin(), true};
  std::vector<std::string> names;
  for (const fs::path& model : models) names.push_back(model.filename().string());
  refuse(path, "the folder holds {} GGUF models ({}); give the path of one", names.size(), fmt::join(names, ", "));
}

std::string lower_case_name(const fs::path& file) { return lower_case(file.filename().string()); }

bool is_named_like_an_assistant(const fs::path& file) {
  const std::string name = lower_case_name(file);
  return name.find("assistant") != std::string::npos || name.starts_with("mtp") || name.ends_with("-mtp.gguf");
}

std::vector<fs::path> files_in(const fs::path& folder, std::string_view extension) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const fs::path& file = entry->path();
    if (file.extension() == extension && !file.filename().string().starts_with('.')) files.push_back(file);
  }
  if (error) fail(ErrorKind::io, "cannot list {}: {}", folder.string(), error.message());
  std::ranges::sort(files);
  return files;
}

std::vector<fs::path> entries_at_depth(const fs::path& folder, int depth) {
  std::vector<fs::path> found = {folder};
  for (int level = 0; level < depth; ++level) {
    for (const fs::path& parent : std::exchange(found, {})) {
      std::error_code error;
      for (fs::directory_iterator entry(parent, error), end; !error && entry != end; entry.increment(error)) {
        if (!entry->path().filename().string().starts_with('.')) found.push_back(entry->path());
      }
    }
  }
  std::ranges::sort(found);
  return found;
}

std::vector<fs::path> parts_of(const fs::path& path) {
  constexpr size_t kSuffix = std::string_view("-00001-of-00001").size();
  const std::string stem = path.stem().string();
  if (stem.size() < kSuffix) return {path};
  int count = 0;
  std::from_chars(stem.data() + stem.size() - 5, stem.data() + stem.size(), count);
  std::vector<fs::path> parts;
  for (int part = 1; part <= count && count <= limits::kFileParts.most; ++part) {
    parts.push_back(fs::path(path).replace_filename(fmt::format(
        "{}-{:05}-of-{:05}{}", stem.substr(0, stem.size() - kSuffix), part, count, path.extension().string())));
  }
  return std::ranges::count(parts, path) == 1 ? parts : std::vector{path};
}

fs::path path_beside(const Metadata& settings, std::string_view key) {
  const std::string name = settings.text(key);
  const fs::path relative = name;
  const bool climbs = std::find(relative.begin(), relative.end(), "..") != relative.end();
  const bool has_controls = std::ranges::any_of(name, [](unsigned char c) { return c < ' '; });
  if (name.empty() || climbs || has_controls || relative.is_absolute()) {
    settings.reject(key, "it must be a path inside the model's folder");
  }
  return settings.file().parent_path() / relative;
}

}  // namespace gemlet
