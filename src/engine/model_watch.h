#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "os/stored_tensor.h"

namespace gemlet {

// Weights are mapped, or read as they are needed, so a file that is written to changes the running model into a blend
// of two. This notices that. A file that is deleted, moved or replaced by a rename stays open as it was, and is no
// change. Safe to use from several threads.
class ModelWatch {
 public:
  using Tensors = std::map<std::string, StoredTensor, std::less<>>;
  enum class Part { text, towers, drafter, adapters };

  ModelWatch() = default;
  ModelWatch(const ModelWatch&) = delete;
  ModelWatch& operator=(const ModelWatch&) = delete;
  ~ModelWatch();

  void add(Part part, const Tensors& tensors);
  void add(Part part, const std::shared_ptr<const File>& file);

  // Also sees a write that leaves a file's size and time as they were, on Linux. Ending that takes some 10 ms.
  void follow_writes();

  // Throws a `model` error if a file has been written to, now and from then on. What was computed before a call that
  // returns came from the files as they were added.
  void check() const;

  // Throws a `model` error if another file now has the path of one of the text model's, so that what is opened by path
  // from here on would belong to another model.
  void check_paths() const;

  // Differs for any other file, and for the same file after any write. It is the same in every process.
  std::string identity(Part part) const;

 private:
  struct Stamp {
    uint64_t device = 0;
    uint64_t inode = 0;
    uint64_t size = 0;
    int64_t modified = 0;  // In nanoseconds. Anyone can set this time,
    int64_t changed = 0;   // but not this one, which a new name or owner changes too.
  };
  struct Watched {
    Part part;
    std::shared_ptr<const File> file;
    Stamp stamp;
  };

  static Stamp stamp_of(const File& file);
  void follow(const File& file) const;
  bool saw_a_write() const;

  mutable std::mutex mutex_;
  std::vector<Watched> files_;
  int inotify_ = -1;
  mutable std::optional<std::string> changed_path_;
};

}  // namespace gemlet
