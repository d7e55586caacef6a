#include "hub/cache.h"

#include <algorithm>
#include <fstream>

#include "base/fail.h"
#include "base/numbers.h"
#include "checkpoint/model_file.h"
#include "hub/ascii.h"
#include "hub/lock.h"
#include "os/file.h"
#include "os/identity.h"
#include "os/output_file.h"

namespace gemlet::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolderPrefix = "models--";

// What a folder holds, less what its subfolders hold; nothing if it is missing.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

// The files and the working links to files at any depth.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::error_code ignored;
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied, ignored)) {
    if (entry.is_regular_file(ignored)) files.push_back(entry.path());
  }
  return files;
}

// A commit's hash; or any bytes, from a stray file such as .DS_Store.
std::string read_ref(const fs::path& path) {
  const File file(path);
  return read_string(file, 0, std::min(file.size(), kKiB));
}

// Where a link leads in one hop; empty if `path` is not a link.
fs::path target_of(const fs::path& path) {
  return fs::is_symlink(path) ? (path.parent_path() / fs::read_symlink(path)).lexically_normal() : fs::path();
}

// Does not follow a link, and frees nothing by removing one.
uint64_t remove_file(const fs::path& path) {
  const uint64_t size = fs::is_symlink(path) ? 0 : size_on_disk(path);
  fs::remove(path);
  return size;
}

}  // namespace

SnapshotFolder SnapshotFolder::of(const fs::path& folder) {
  SnapshotFolder snapshot{folder};
  for (const fs::path& file : files_under(folder)) snapshot.files.insert(file.lexically_relative(folder).string());
  return snapshot;
}

uint64_t SnapshotFolder::bytes_of(const Variant& variant) const {
  uint64_t bytes = 0;
  for (const std::string& file : variant.files_with_towers()) bytes += size_on_disk(folder / file);
  return bytes;
}

RepositoryCache::RepositoryCache(const fs::path& cache, const std::string& repository)
    : cache_(fs::absolute(cache).lexically_normal()) {
  const size_t slash = repository.find('/');
  folder_ = cache_ / fmt::format("{}{}--{}", kFolderPrefix, repository.substr(0, slash), repository.substr(slash + 1));
}

std::vector<std::string> RepositoryCache::repositories_in(const fs::path& cache) {
  std::vector<std::string> repositories;
  for (const fs::path& folder : entries_of(cache)) {
    const std::string name = folder.filename().string();
    const size_t separator = name.find("--", kFolderPrefix.size());
    if (!name.starts_with(kFolderPrefix) || separator == std::string::npos) continue;
    const std::string owner = name.substr(kFolderPrefix.size(), separator - kFolderPrefix.size());
    repositories.push_back(fmt::format("{}/{}", owner, name.substr(separator + 2)));
  }
  std::ranges::sort(repositories);
  return repositories;
}

std::vector<SnapshotFolder> RepositoryCache::snapshots() const {
  fs::path main;
  std::set<fs::path> other_branches;
  for (const fs::path& ref : files_under(folder_ / "refs")) {
    const fs::path snapshot = snapshot_folder(trimmed(read_ref(ref)));
    if (ref == folder_ / "refs" / "main") main = snapshot;
    other_branches.insert(snapshot);
  }
  other_branches.erase(main);

  std::vector<SnapshotFolder> snapshots;
  for (const fs::path& folder : entries_of(folder_ / "snapshots")) {
    if (other_branches.contains(folder) || !fs::is_directory(folder)) continue;
    snapshots.push_back(SnapshotFolder::of(folder));
  }
  std::ranges::sort(snapshots, std::greater(), [&](const SnapshotFolder& snapshot) {
    return std::pair(snapshot.folder == main, fs::last_write_time(snapshot.folder));
  });
  return snapshots;
}

uint64_t RepositoryCache::partial_bytes() const {
  uint64_t bytes = 0;
  for (const fs::path& path : entries_of(folder_ / "blobs")) {
    if (path.extension() == ".incomplete") bytes += size_on_disk(path);
  }
  return bytes;
}

size_t RepositoryCache::count_files() const { return files_under(folder_ / "snapshots").size(); }

void RepositoryCache::create_folders() const {
  for (const fs::path& path : {folder_ / "blobs", folder_ / "snapshots", folder_ / "refs", locks()}) {
    std::error_code error;
    fs::create_directories(path, error);
    if (error) {
      fail(ErrorKind::io, "cannot create {}: {}; set HF_HOME to a folder that you can write to", path.string(),
           error.message());
    }
  }
}

void RepositoryCache::remove_empty_folders() const {
  if (files_under(folder_).empty()) fs::remove_all(folder_);
}

void RepositoryCache::link(const std::string& commit, const RemoteFile& file, bool symlinks) const {
  const fs::path path = snapshot_folder(commit) / file.name;
  fs::create_directories(path.parent_path());
  fs::remove(path);
  std::error_code no_links;  // As on exFAT.
  if (symlinks) fs::create_symlink(blob(file).lexically_relative(path.parent_path()), path, no_links);
  if (symlinks && !no_links) return;
  if (linked_blobs().contains(blob(file))) {
    fs::copy_file(blob(file), path);
  } else {
    fs::rename(blob(file), path);
  }
}

void RepositoryCache::set_main(const std::string& commit) const {
  const fs::path ref = folder_ / "refs" / "main";
  if (fs::exists(ref) && read_ref(ref) == commit) return;
  OutputFile draft(folder_ / fmt::format("main.{}.tmp", process_id()));
  draft.clear();
  draft.append(commit);
  draft.publish_as(ref);
}

uint64_t RepositoryCache::remove_files(const fs::path& snapshot, const std::vector<std::string>& files) const {
  uint64_t freed = 0;
  std::set<fs::path> blobs;
  for (const std::string& name : files) {
    blobs.insert(target_of(snapshot / name));
    freed += remove_file(snapshot / name);
  }
  for (const fs::path& survivor : linked_blobs()) blobs.erase(survivor);
  for (const fs::path& path : blobs) {
    if (path.parent_path() == folder_ / "blobs") freed += remove_blob(path);
  }
  return freed;
}

uint64_t RepositoryCache::remove_unlinked_blobs() const {
  const std::set<fs::path> linked = linked_blobs();
  uint64_t freed = 0;
  for (const fs::path& path : entries_of(folder_ / "blobs")) {
    const bool is_theirs = path.stem().has_extension();  // huggingface_hub writes HASH.RANDOM.incomplete.
    if (!linked.contains(path) && !is_theirs) freed += remove_blob(path);
  }
  return freed;
}

uint64_t RepositoryCache::remove() const {
  uint64_t freed = 0;
  for (const fs::path& path : files_under(folder_ / "snapshots")) freed += remove_file(path);
  for (const fs::path& path : entries_of(folder_ / "blobs")) freed += remove_blob(path);
  fs::remove_all(folder_);
  fs::remove_all(locks());
  return freed;
}

std::set<fs::path> RepositoryCache::linked_blobs() const {
  std::set<fs::path> blobs;
  for (const fs::path& file : files_under(folder_ / "snapshots")) blobs.insert(target_of(file));
  return blobs;
}

uint64_t RepositoryCache::remove_blob(const fs::path& path) const {
  const fs::path shared = target_of(path);
  const uint64_t freed = remove_file(path);
  if (shared.parent_path().parent_path() != cache_ / "blobs" || !fs::exists(shared)) return freed;

  const Lock lock(fs::path(shared) += ".lock", {});
  const fs::path users_file = fs::path(shared) += ".refs";
  std::ifstream users(users_file);
  for (std::string user; std::getline(users, user);) {
    if (target_of(cache_ / user) == shared) return 0;
  }
  if (!users.eof()) return 0;  // With no list to go by, somebody may still need it.
  fs::remove(users_file);
  return remove_file(shared);
}

uint64_t size_on_disk(const fs::path& path) {
  std::error_code missing;
  const uint64_t size = fs::file_size(path, missing);
  return missing ? 0 : size;
}

bool is_whole(const fs::path& path, const RemoteFile& file) {
  std::error_code missing;
  const uint64_t size = fs::file_size(path, missing);
  return !missing && size == file.size.value_or(size);
}

}  // namespace gemlet::hub
