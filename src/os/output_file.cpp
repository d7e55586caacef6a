#include "os/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "base/fail.h"
#include "base/numbers.h"
#include "os/file.h"

namespace gemlet {

std::filesystem::path make_private_file(const std::filesystem::path& prefix) {
  std::string name = prefix.string() + "XXXXXX";
  const int descriptor = ::mkstemp(name.data());
  if (descriptor < 0) fail(ErrorKind::io, "cannot write {}: {}", prefix.string(), describe_errno(errno));
  ::close(descriptor);
  return name;
}

OutputFile::OutputFile(std::filesystem::path path) : path_(std::move(path)) {
  descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) fail_to_write();
  size_ = std::max<off_t>(::lseek(descriptor_, 0, SEEK_END), 0);
}

OutputFile::~OutputFile() { ::close(descriptor_); }

void OutputFile::append(std::string_view bytes) {
  write_at(size_, bytes);
  size_ += bytes.size();
}

void OutputFile::resize(uint64_t size) {
  if (::ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail_to_write();
  size_ = size;
}

void OutputFile::write_at(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written =
        ::pwrite(descriptor_, bytes.data(), std::min<size_t>(bytes.size(), kGiB), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write();
    bytes.remove_prefix(written);
    offset += written;
  }
}

void OutputFile::flush() const {
  if (::fsync(descriptor_) != 0) fail_to_write();
}

void OutputFile::publish_as(const std::filesystem::path& destination) {
  flush();
  if (std::rename(path_.c_str(), destination.c_str()) != 0) fail_to_write();
}

void OutputFile::fail_to_write() const {
  const std::string cause = describe_errno(errno);
  fail(ErrorKind::io, "cannot write {}: {}; check that its folder exists, can be written to and has room",
       path_.string(), cause);
}

}  // namespace gemlet
