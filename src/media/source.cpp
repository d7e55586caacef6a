#include "media/source.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/units.h"
#include "gemlet/limits.h"

namespace gemlet::media {
namespace {

constexpr Format kRawPixels{"raw", Reader::none, {}, /*picture=*/true};
constexpr Format kRawSamples{"raw", Reader::sound, {}, /*picture=*/false, /*sound=*/true};

}  // namespace

std::string printable(std::string message) {
  message.resize(std::min({message.size(), message.find('\n'), size_t{200}}));
  std::erase_if(message, [](unsigned char c) { return c < ' ' || c > '~'; });
  return message.empty() ? "nothing in it can be decoded" : message;
}

Source::Source(const Media& media, StopCheck should_stop, MemoryAccount account)
    : media_(media),
      name_(media.path.empty() ? fmt::format("the {}", noun_for(media.kind)) : media.path.string()),
      should_stop_(std::move(should_stop)),
      account_(std::move(account)),
      bytes_(media.bytes) {
  if (media.pixels || media.samples) {
    if ((media.pixels && media.kind != MediaKind::image) || (media.samples && media.kind != MediaKind::audio))
      fail(ErrorKind::usage, "only a picture can be given as pixels, and only a sound as samples");
    format_ = media.pixels ? &kRawPixels : &kRawSamples;
    return;
  }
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
  if (file_) return file_->descriptor();
  if (!copy_) {
    copy_memory_ = reserve(bytes_.size());
    copy_.emplace(bytes_);
  }
  return copy_->descriptor();
}

Reservation Source::reserve(uint64_t bytes) const {
  Reservation memory(account_, "decoding " + name_);
  off_the_clock([&] { memory.resize(bytes, should_stop_); });
  return memory;
}

void Source::off_the_clock(const std::function<void()>& work) const {
  const auto start = std::chrono::steady_clock::now();
  work();
  deadline_ += std::chrono::steady_clock::now() - start;
}

uint64_t Source::room() const {
  const uint64_t limit = account_.limit();
  return limit - std::min(limit, account_.held());
}

void Source::check_stop() const {
  if (should_stop_ && should_stop_()) fail(ErrorKind::cancelled, "stopped while reading {}", name_);
  if (std::chrono::steady_clock::now() > deadline_)
    refuse(fmt::format("takes over {} minutes to read; give a shorter or smaller file", kFileTime.count()));
}

void Source::refuse(std::string_view predicate) const { fail(ErrorKind::media, "{} {}", name_, predicate); }

void Source::fail_too_large(uint64_t tried_bytes) const {
  throw TooLargeError(
      fmt::format("{} is too large: it takes more than {} of memory to decode; give a smaller or simpler file", name_,
                  format_bytes(tried_bytes)));
}

void Source::fail_damaged(std::string_view why) const {
  refuse(fmt::format("is a damaged {} file: {}", format_->name, why));
}

}  // namespace gemlet::media
