#include "os/direct_reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace gemlet {
namespace {

// A second descriptor for the same file, or -1. Its path may have been given to another file since it was opened.
int reopen_uncached(const File& file) {
  if (file.is_computed()) return -1;
#ifdef __APPLE__
  const int descriptor = ::open(file.path().c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor >= 0) ::fcntl(descriptor, F_NOCACHE, 1);
#else
  const int descriptor = ::open(file.path().c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT);
#endif
  if (descriptor < 0) return -1;
  struct stat first {};
  struct stat second {};
  if (::fstat(file.descriptor(), &first) == 0 && ::fstat(descriptor, &second) == 0 && first.st_dev == second.st_dev &&
      first.st_ino == second.st_ino) {
    return descriptor;
  }
  ::close(descriptor);
  return -1;
}

}  // namespace

DirectReader::DirectReader(const File& file)
    : file_(file), descriptor_(reopen_uncached(file)), direct_(descriptor_ >= 0) {}

DirectReader::~DirectReader() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void DirectReader::read(uint64_t offset, std::span<uint8_t> out, size_t needed) {
  size_t done = 0;
  if (direct_) {
    const ssize_t got = ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (got >= static_cast<ssize_t>(needed)) return;
    if (got < 0 && errno == EINVAL) direct_ = false;  // Some file systems accept the flag and refuse the read.
    if (got > 0) done = got;
  }
  // This also finishes a short read, and finds the words for one that cannot be finished.
  file_.read(offset + done, out.subspan(done, needed - done), Caching::drop);
}

}  // namespace gemlet
