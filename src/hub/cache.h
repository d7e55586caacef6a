// The Hugging Face cache, as huggingface_hub lays it out:
//
//   models--OWNER--NAME/blobs/HASH              a file's contents; HASH.incomplete while they arrive
//   models--OWNER--NAME/snapshots/COMMIT/FILE   a relative link to a blob
//   models--OWNER--NAME/refs/main               the commit that the main branch was last seen at
//   .locks/models--OWNER--NAME/HASH.lock        held while a blob is written
//   blobs/XX/HASH, and HASH.refs                contents that the blobs of several repositories link to, and which do
#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "hub/file_choice.h"
#include "hub/listing.h"

namespace gemlet::hub {

struct SnapshotFolder {
  std::filesystem::path folder;
  std::set<std::string> files;

  static SnapshotFolder of(const std::filesystem::path& folder);

  // What to open for a variant: a GGUF file or the folder.
  std::filesystem::path path_of(const Variant& variant) const {
    return variant.entry.empty() ? folder : folder / variant.entry;
  }

  uint64_t bytes_of(const Variant& variant) const;  // With its towers.
};

// One repository's part of the cache, which need not exist yet.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& cache, const std::string& repository);

  // The names of the model repositories in a cache, sorted.
  static std::vector<std::string> repositories_in(const std::filesystem::path& cache);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path blob(const RemoteFile& file) const { return folder_ / "blobs" / file.hash; }
  std::filesystem::path partial_blob(const RemoteFile& file) const { return blob(file) += ".incomplete"; }
  std::filesystem::path lock_file(const RemoteFile& file) const { return locks() / (file.hash + ".lock"); }
  std::filesystem::path snapshot_folder(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  // The main branch's snapshot, then its earlier ones, newest first.
  std::vector<SnapshotFolder> snapshots() const;

  uint64_t partial_bytes() const;  // In unfinished downloads.
  size_t count_files() const;      // In all snapshots, of any branch.

  void create_folders() const;
  void remove_empty_folders() const;

  // Puts a blob in a snapshot: as a link, or where those are not wanted or not possible, by moving it there.
  void link(const std::string& commit, const RemoteFile& file, bool symlinks) const;
  void set_main(const std::string& commit) const;

  // These return the bytes that they freed. A blob stays while another file links to it.
  uint64_t remove_files(const std::filesystem::path& snapshot, const std::vector<std::string>& files) const;
  uint64_t remove_unlinked_blobs() const;  // With our unfinished downloads.
  uint64_t remove() const;

 private:
  std::filesystem::path locks() const { return cache_ / ".locks" / folder_.filename(); }
  std::set<std::filesystem::path> linked_blobs() const;
  uint64_t remove_blob(const std::filesystem::path& path) const;

  std::filesystem::path cache_;
  std::filesystem::path folder_;
};

// The size of the file that `path` is or links to; 0 if there is none.
uint64_t size_on_disk(const std::filesystem::path& path);

// Whether `path` is or links to a file of the size that the hub lists, if it lists one.
bool is_whole(const std::filesystem::path& path, const RemoteFile& file);

}  // namespace gemlet::hub
