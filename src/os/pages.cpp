#include "os/pages.h"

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

// Reading in huge pages may bring a few of them past the range into memory, which is too much beside a short one.
constexpr uint64_t kLeastHugeRange = 2 * kHugePageBytes;

// What is not in the page cache yet is read into huge pages, if the file system has them. False before Linux 5.14.
[[maybe_unused]] bool populate_with_huge_pages([[maybe_unused]] uint8_t* mapped, [[maybe_unused]] uint64_t length) {
#ifdef MADV_POPULATE_READ
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  uint8_t* first = mapped + (round_up(address, kHugePageBytes) - address);
  const uint64_t whole_bytes = round_down(address + length, kHugePageBytes) - round_up(address, kHugePageBytes);
  ::madvise(first, whole_bytes, MADV_HUGEPAGE);
  // These go first. From the small pages before them, the system would read ahead in small pages to the end.
  ::madvise(first, whole_bytes, MADV_POPULATE_READ);
  return ::madvise(mapped, length, MADV_POPULATE_READ) == 0;
#else
  return false;
#endif
}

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

MappedRange::MappedRange(const File& file, uint64_t offset, uint64_t bytes) : copy_(file.memory()) {
  if (copy_) {
    data_ = copy_.get() + offset;
    return;
  }
  if (file.is_computed()) {
    address_space_ = Pages(bytes + page_size(), /*huge=*/bytes >= kLeastHugeRange);
    file.read(offset, {address_space_.data(), bytes});
    data_ = address_space_.data();
    return;
  }
  const uint64_t start = round_down(offset, page_size());
  const uint64_t length = round_up(offset + bytes, page_size()) - start;

  // A huge page of the file can be mapped as one only at an address that is aligned like its offset.
  const uint64_t alignment = length >= kLeastHugeRange ? kHugePageBytes : page_size();
  address_space_ = Pages(length + alignment);
  uint8_t* place = address_space_.data() + (start - reinterpret_cast<uintptr_t>(address_space_.data())) % alignment;
  data_ = place + (offset - start);

  const auto map = [&](int flags) {
    if (::mmap(place, length, PROT_READ, MAP_SHARED | MAP_FIXED | flags, file.descriptor(),
               static_cast<off_t>(start)) == MAP_FAILED) {
      fail(ErrorKind::io, "cannot map {} into memory: {}; copy it to a local drive", file.path().string(),
           describe_errno(errno));
    }
  };
#ifdef MAP_POPULATE
  if (alignment > page_size() && page_size() == 4 * kKiB) {
    map(0);
    if (populate_with_huge_pages(place, length)) return;
  }
  map(MAP_POPULATE);
#else
  map(0);
  ::madvise(place, length, MADV_WILLNEED);
#endif
}

}  // namespace gemlet
