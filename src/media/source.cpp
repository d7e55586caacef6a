#include "media/source.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/fail.h"

namespace gemlet::media {

ByteStream stream_of(std::string_view bytes) {
  return [bytes](std::span<uint8_t> out) mutable {
    const size_t size = std::min(out.size(), bytes.size());
    std::copy_n(reinterpret_cast<const uint8_t*>(bytes.data()), size, out.data());
    bytes.remove_prefix(size);
    return size;
  };
}

Source::Source(const Media& media, StopCheck should_stop)
    : name_(media.path.empty() ? fmt::format("the {}", noun_for(media.kind)) : media.path.string()),
      should_stop_(std::move(should_stop)),
      bytes_(media.bytes) {
  if (bytes_.empty() && !media.path.empty() && file_.emplace(media.path).size() > 0) {
    void* address = ::mmap(nullptr, file_->size(), PROT_READ, MAP_PRIVATE, file_->descriptor(), 0);
    if (address == MAP_FAILED) fail(ErrorKind::io, "cannot read {}: {}", name_, describe_errno(errno));
    mapping_ = {static_cast<char*>(address), Unmap{file_->size()}};
    bytes_ = {mapping_.get(), file_->size()};
  }
  format_ = &recognise(bytes_, media.kind, name_);
}

void Source::Unmap::operator()(char* address) const { ::munmap(address, size); }

void Source::check_stop() const {
  if (should_stop_ && should_stop_()) fail(ErrorKind::cancelled, "stopped while reading {}", name_);
}

void Source::fail_damaged(std::string_view cause) const {
  fail(ErrorKind::media, "{} is a damaged {} file: {}", name_, format_->name, cause);
}

}  // namespace gemlet::media
