#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/fail.h"
#include "base/numbers.h"
#include "base/units.h"

namespace gemlet {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

}  // namespace

uint64_t page_size() {
  static const auto size = static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
  return size;
}

Pages::Pages(uint64_t bytes, bool huge) : size_(round_up(std::max<uint64_t>(bytes, 1), page_size())), huge_(huge) {
  void* mapped = ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, kAnonymous, -1, 0);
  if (mapped == MAP_FAILED) {
    fail(ErrorKind::memory, "cannot reserve {} of address space: {}; lower --context, or raise `ulimit -v`",
         format_bytes(size_), describe_errno(errno));
  }
  data_ = static_cast<uint8_t*>(mapped);
#ifdef MADV_NOHUGEPAGE
  // Unasked for, a huge page would commit memory that no plan has counted. So would the larger ones of some Arm
  // systems.
  ::madvise(data_, size_, huge && page_size() == 4 * kKiB ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
}

Pages::~Pages() {
  if (data_) ::munmap(data_, size_);
}

void Pages::swap(Pages& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(huge_, other.huge_);
}

void Pages::discard(uint64_t offset) {
  const auto address = reinterpret_cast<uintptr_t>(data_);
  const uint64_t begin = round_up(address + offset, huge_ ? kHugePageBytes : page_size()) - address;
  if (begin >= size_) return;
#ifdef __linux__
  ::madvise(data_ + begin, size_ - begin, MADV_DONTNEED);
#else
  // Elsewhere that advice frees nothing at once; mapping afresh does.
  ::mmap(data_ + begin, size_ - begin, PROT_READ | PROT_WRITE, kAnonymous | MAP_FIXED, -1, 0);
#endif
}

MappedRange::MappedRange(const File& file, uint64_t offset, uint64_t bytes) {
  const uint64_t lead = offset % page_size();
  const uint64_t length = round_up(lead + bytes, page_size());
  address_space_ = Pages(length + page_size());
  data_ = address_space_.data() + lead;

  int flags = MAP_SHARED | MAP_FIXED;
#ifdef MAP_POPULATE
  flags |= MAP_POPULATE;
#endif
  if (::mmap(address_space_.data(), length, PROT_READ, flags, file.descriptor(), static_cast<off_t>(offset - lead)) ==
      MAP_FAILED) {
    fail(ErrorKind::io, "cannot map {} into memory: {}; copy it to a local drive", file.path().string(),
         describe_errno(errno));
  }
#ifndef MAP_POPULATE
  ::madvise(address_space_.data(), length, MADV_WILLNEED);
#endif
}

}  // namespace gemlet
