#include "base/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/fail.h"
#include "base/file.h"
#include "base/numbers.h"

namespace gemlet {

OutputFile::OutputFile(std::filesystem::path path) : path_(std::move(path)) {
  descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) fail_to_write();
  size_ = std::max<off_t>(::lseek(descriptor_, 0, SEEK_END), 0);
}

OutputFile::~OutputFile() { ::close(descriptor_); }

void OutputFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), std::min<size_t>(bytes.size(), kGiB));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write();
    bytes.remove_prefix(written);
    size_ += written;
  }
}

void OutputFile::clear() {
  if (::ftruncate(descriptor_, 0) != 0) fail_to_write();
  size_ = 0;
}

void OutputFile::publish_as(const std::filesystem::path& destination) {
  if (::fsync(descriptor_) != 0 || std::rename(path_.c_str(), destination.c_str()) != 0) fail_to_write();
}

void OutputFile::fail_to_write() const {
  const std::string cause = describe_errno(errno);
  fail(ErrorKind::io, "cannot write {}: {}; check that its folder exists, can be written to and has room",
       path_.string(), cause);
}

}  // namespace gemlet
