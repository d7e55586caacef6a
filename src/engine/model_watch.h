#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "os/file_changes.h"
#include "os/stored_tensor.h"

namespace gemlet {

// Weights are mapped, or read as they are needed, so a file that is written to changes the running model into a blend
// of two. This notices that. A file that is deleted, moved or replaced by a rename stays open as it was, and is no
// change. Safe to use from several threads.
class ModelWatch {
 public:
  using Tensors = std::map<std::string, StoredTensor, std::less<>>;
  enum class Part { text, towers, drafter, adapters };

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
  struct Watched {
    Part part;
    std::shared_ptr<const File> file;
    FileStamp stamp;
  };

  mutable std::mutex mutex_;
  std::vector<Watched> files_;
  std::optional<WriteWatch> writes_;
  mutable std::optional<std::string> changed_path_;
};

}  // namespace gemlet
