#include "media/source.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/fail.h"

namespace gemlet::media {

std::string printable(std::string message) {
  message.resize(std::min({message.size(), message.find('\n'), size_t{200}}));
  std::erase_if(message, [](unsigned char c) { return c < ' ' || c > '~'; });
  return message.empty() ? "nothing in it can be decoded" : message;
}

Source::Source(const Media& media, StopCheck should_stop)
    : name_(media.path.empty() ? fmt::format("the {}", noun_for(media.kind)) : media.path.string()),
      should_stop_(std::move(should_stop)),
      bytes_(media.bytes) {
  constexpr size_t kHeadBytes = 1024;
  head_ = bytes_.substr(0, kHeadBytes);
  if (bytes_.empty() && !media.path.empty()) {
    head_.resize(std::min<uint64_t>(file_.emplace(media.path).size(), kHeadBytes));
    file_->read(0, {reinterpret_cast<uint8_t*>(head_.data()), head_.size()});
  }
  format_ = &recognise(head_, media.kind, name_);
  head_.resize(kHeadBytes);
}

// A pipe would not do: many formats have their index at the end.
int Source::descriptor() const {
  if (file_ || copy_) return file_ ? file_->descriptor() : ::fileno(copy_.get());
#ifdef __linux__
  copy_.reset(::fdopen(::memfd_create("media", MFD_CLOEXEC), "w+"));
#else
  copy_.reset(std::tmpfile());
#endif
  if (!copy_ || std::fwrite(bytes_.data(), 1, size(), copy_.get()) != size() || std::fflush(copy_.get()) != 0)
    fail(ErrorKind::io, "cannot make a temporary file: {}", describe_errno(errno));
  return ::fileno(copy_.get());
}

void Source::check_stop() const {
  if (should_stop_ && should_stop_()) fail(ErrorKind::cancelled, "stopped while reading {}", name_);
  if (std::chrono::steady_clock::now() > deadline_)
    refuse(fmt::format("takes over {} minutes to read; give a shorter or smaller file", kFileTime.count()));
}

void Source::refuse(std::string_view predicate) const { fail(ErrorKind::media, "{} {}", name_, predicate); }

void Source::fail_damaged(std::string_view why) const {
  refuse(fmt::format("is a damaged {} file: {}", format_->name, why));
}

}  // namespace gemlet::media
