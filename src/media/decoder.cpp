#include "media/decoder.h"

#include <cstring>
#include <system_error>

#include "base/fail.h"
#include "media/ffmpeg.h"
#include "os/installation.h"

namespace gemlet::media {

bool Decoder::exchange(const Source& source, int input, const Job& job, const Receiver& receive) {
  bool may_have_left = process_.has_value();
  if (!process_) process_.emplace(std::vector{find_installed("libexec/gemlet/gemlet-decode").string()});
  JobMessage message{job};
  *message.descriptor = {.cmsg_len = CMSG_LEN(sizeof input), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(message.descriptor), &input, sizeof input);
  ::sendmsg(process_->output(), &message.header, MSG_NOSIGNAL);  // If it has left, there is no answer.

  const auto read = [&](void* out, size_t size) { return process_->read(out, size, source) == size; };
  for (Record record; read(&record, sizeof record) && record.bytes <= kMostRecordBytes; may_have_left = false) {
    std::vector<uint8_t> bytes(record.bytes);
    if (!read(bytes.data(), bytes.size())) break;
    if (record.kind == Record::done || record.kind == Record::declined) return record.kind == Record::done;
    if (record.kind == Record::damaged) source.fail_damaged(printable({bytes.begin(), bytes.end()}));
    if (record.kind == Record::refused) source.refuse(printable({bytes.begin(), bytes.end()}));
    if (record.kind == Record::picture && std::ssize(bytes) != 3 * record.size.pixels()) break;
    receive(record, std::move(bytes));
  }
  const std::string complaints = process_->complaints();
  process_.reset();
  if (may_have_left) return exchange(source, input, job, receive);
  if (const size_t at = complaints.find("/gemlet-decode: "); at != std::string::npos) {  // The system's loader.
    fail(ErrorKind::io, "install libvips, poppler-glib, libsndfile and soxr, and check LD_LIBRARY_PATH: {}",
         printable(complaints.substr(at + 1)));
  }
  if (const size_t at = complaints.find("Library not loaded: "); at != std::string::npos) {  // That of macOS.
    fail(ErrorKind::io, "run `brew install vips poppler libsndfile libsoxr`, or build gemlet again: {}",
         printable(complaints.substr(at)));
  }
  source.refuse("is damaged, or takes far more memory to decode than a file of its size should");
}

bool Decoder::run(const Source& source, int input, const Job& job, const Receiver& receive) {
  std::unique_lock lock(busy_, std::defer_lock);
  while (!lock.try_lock_until(std::chrono::system_clock::now() + std::chrono::milliseconds(100))) source.check_stop();
  try {
    return exchange(source, input, job, receive);
  } catch (const std::system_error& error) {
    fail(ErrorKind::io, "cannot start libexec/gemlet/gemlet-decode, which is installed with gemlet: {}", error.what());
  } catch (...) {
    process_.reset();  // It may be in the middle of its answer.
    throw;
  }
}

void Decoder::read_pages(const Source& source, const Sizing& sizing, const Receiver& receive) {
  if (source.format().reader != Reader::none) {
    run(source, source.descriptor(), {source.format().reader, sizing}, receive);
  } else {
    run(source, Source({.bytes = convert_to_png(source)}).descriptor(), {Reader::png, sizing}, receive);
  }
}

Survey Decoder::survey(const Source& source, const Sizing& sizing) {
  // A few bytes can state the largest picture, so ffmpeg is allowed for that.
  Survey found{sizing.most_pixels(), kFfmpegBytes + 10 * kMostFramePixels};
  const Job job{source.format().reader, sizing, /*survey_only=*/true};
  const auto keep = [&](const Record& record, const auto&) { found = record.found; };
  if (job.reader != Reader::none) run(source, source.descriptor(), job, keep);
  return {found.length, found.working_bytes + source.copied_bytes()};
}

}  // namespace gemlet::media
