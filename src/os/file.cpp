#include "os/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/fail.h"
#include "base/numbers.h"
#include "os/pages.h"

namespace gemlet {

File::File(std::filesystem::path path) : path_(std::move(path)) {
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // A named pipe would block here.
  if (descriptor_ < 0) fail(ErrorKind::io, "cannot open {}: {}", path_.string(), describe_errno(errno));
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail(ErrorKind::io, "cannot open {}: it is not a regular file", path_.string());
  }
  size_ = status.st_size;
}

File::File(std::vector<Source> sources, uint64_t size, Compute compute)
    : path_(sources.empty() ? "" : sources.front().file->path()),
      size_(size),
      sources_(std::move(sources)),
      compute_(std::move(compute)) {}

File::File(std::shared_ptr<const File> original, Memory copy, uint64_t size)
    : File({{std::move(original)}}, size, [this](uint64_t offset, std::span<uint8_t> out, Caching /*caching*/) {
        std::copy_n(memory_.get() + offset, out.size(), out.begin());
      }) {
  memory_ = std::move(copy);
}

File::~File() {
  if (!is_computed()) ::close(descriptor_);
}

void File::read(uint64_t offset, std::span<uint8_t> out, Caching caching) const {
  if (is_computed()) return compute_(offset, out, caching);
  if (caching == Caching::drop) advise_random_access();
  for (size_t done = 0; done < out.size();) {
    const size_t wanted = std::min<size_t>(out.size() - done, kGiB);  // macOS refuses more than 2 GiB.
    const ssize_t got = ::pread(descriptor_, out.data() + done, wanted, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) {
      fail(ErrorKind::io, "cannot read {} at byte {}: {}; check the drive", path_.string(), offset + done,
           describe_errno(errno));
    }
    if (got == 0) {
      fail(ErrorKind::io, "{} ends before byte {}: it was cut short or changed while in use; download it again",
           path_.string(), offset + out.size());
    }
    done += got;
  }
#ifdef POSIX_FADV_DONTNEED
  if (caching == Caching::drop) {
    const uint64_t start = round_down(offset, page_size());  // Only whole pages are dropped.
    ::posix_fadvise(descriptor_, static_cast<off_t>(start),
                    static_cast<off_t>(round_up(offset + out.size(), page_size()) - start), POSIX_FADV_DONTNEED);
  }
#endif
}

void File::advise_random_access() const {
#ifdef __APPLE__
  ::fcntl(descriptor_, F_RDAHEAD, 0);
#else
  ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
#endif
}

void File::prefetch(uint64_t offset, uint64_t bytes) const {
  if (is_computed()) return;
#ifdef __APPLE__
  radvisory range{static_cast<off_t>(offset), static_cast<int>(bytes)};
  ::fcntl(descriptor_, F_RDADVISE, &range);
#else
  ::posix_fadvise(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_WILLNEED);
#endif
}

}  // namespace gemlet
