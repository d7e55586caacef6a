#include "engine/model_watch.h"

#include <algorithm>

#include "base/fail.h"

namespace gemlet {
namespace {

constexpr int64_t kNanosecondsPerSecond = 1'000'000'000;

}  // namespace

void ModelWatch::add(Part part, const Tensors& tensors) {
  for (const auto& entry : tensors) {
    for (const StoredTensor::Plane& plane : entry.second.planes()) {
      if (plane.extent.file) add(part, plane.extent.file);
    }
  }
}

void ModelWatch::add(Part part, const std::shared_ptr<const File>& file) {
  for (const File::Source& source : file->sources()) add(part, source.file);
  if (file->is_computed()) return;
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(files_, file, &Watched::file) > 0) return;
  if (writes_) writes_->add(*file);
  files_.push_back({part, file, stamp_of(*file)});
}

void ModelWatch::follow_writes() {
  const std::lock_guard lock(mutex_);
  writes_.emplace();
  for (const Watched& watched : files_) writes_->add(*watched.file);
}

void ModelWatch::check() const {
  const std::lock_guard lock(mutex_);
  for (auto watched = files_.begin(); watched != files_.end() && !changed_path_; ++watched) {
    const FileStamp now = stamp_of(*watched->file);
    if (now.size != watched->file->size() || now.modified != watched->stamp.modified ||
        (now.changed != watched->stamp.changed && writes_ && writes_->saw_a_write())) {
      changed_path_ = watched->file->path().string();
    }
  }
  if (!changed_path_) return;
  fail(ErrorKind::model,
       "{} was cut short or changed while in use; load the model again, and if it is damaged, download it again",
       *changed_path_);
}

void ModelWatch::check_paths() const {
  const std::lock_guard lock(mutex_);
  for (const auto& [part, file, stamp] : files_) {
    if (part == Part::text && stamp_at(file->path()).value_or(stamp).inode != stamp.inode) {
      fail(ErrorKind::model, "{} was replaced after it was opened; load the model again to use its towers",
           file->path().string());
    }
  }
}

// A device's number may change with each mount, so it counts only where times are too coarse to tell files apart, as in
// read-only images.
std::string ModelWatch::identity(Part part) const {
  const std::lock_guard lock(mutex_);
  std::string text;
  for (const Watched& watched : files_) {
    if (watched.part != part) continue;
    const FileStamp& stamp = watched.stamp;
    const bool is_coarse = stamp.changed % kNanosecondsPerSecond == 0;
    text += fmt::format("/{} {} {} {} {}", is_coarse ? stamp.device : 0, stamp.inode, stamp.size, stamp.modified,
                        stamp.changed);
  }
  return text;
}

}  // namespace gemlet
