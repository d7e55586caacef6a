#include "media/decoder.h"

#include <algorithm>
#include <system_error>

#include "base/fail.h"
#include "media/ffmpeg.h"
#include "os/installation.h"
#include "os/output_file.h"

namespace gemlet::media {
namespace {

constexpr std::chrono::seconds kLongestTurn(1);
constexpr std::chrono::milliseconds kBetweenStopChecks(50);
constexpr uint64_t kMostSurveyBytes = 128 * kMiB;  // Beside the file's own size.

void check_libraries(const std::string& complaints) {
  if (const size_t at = complaints.find("/gemlet-decode: "); at != std::string::npos) {  // The system's loader.
    fail(ErrorKind::io, "install libvips, poppler-glib, libsndfile and soxr, and check LD_LIBRARY_PATH: {}",
         printable(complaints.substr(at + 1)));
  }
  if (const size_t at = complaints.find("Library not loaded: "); at != std::string::npos) {  // That of macOS.
    fail(ErrorKind::io, "run `brew install vips poppler libsndfile libsoxr`, or build gemlet again: {}",
         printable(complaints.substr(at)));
  }
}

}  // namespace

// Its process ends with it, since it may be in the middle of an answer, unless `finish` hands that on.
class Decoder::Turn {
 public:
  Turn(Decoder& decoder, const Source& source) : decoder_(decoder) {
    std::unique_lock lock(decoder.mutex_);
    while (std::chrono::steady_clock::now() < decoder.next_turn_) {
      decoder.turn_ended_.wait_until(lock, std::chrono::system_clock::now() + kBetweenStopChecks);
      lock.unlock();
      source.check_stop();
      lock.lock();
    }
    decoder.next_turn_ = std::chrono::steady_clock::now() + kLongestTurn;
    number_ = ++decoder.turns_;
    process = std::move(decoder.idle_);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  ~Turn() {
    const std::lock_guard lock(decoder_.mutex_);
    if (decoder_.turns_ == number_) decoder_.next_turn_ = {};
    decoder_.turn_ended_.notify_one();
  }

  void finish() {
    const std::lock_guard lock(decoder_.mutex_);
    process.swap(decoder_.idle_);
  }

  std::unique_ptr<ChildProcess> process;

 private:
  Decoder& decoder_;
  uint64_t number_ = 0;
};

Decoder::Outcome Decoder::attempt(const Source& source, int input, const DecodeJob& job, const Receiver& receive) try {
  const Reservation memory = source.reserve(job.memory);
  Turn turn(*this, source);
  const auto read = [&](void* out, size_t size) {
    return turn.process->read(out, size, [&] { source.check_stop(); }) == size;
  };
  while (true) {
    bool may_have_left = turn.process != nullptr;
    if (!turn.process) {
      turn.process =
          std::make_unique<ChildProcess>(std::vector{find_installed("libexec/gemlet/gemlet-decode").string()});
    }
    turn.process->send(bytes_of(std::span(&job, 1)), input);

    for (Record record; read(&record, sizeof record) && record.bytes <= kMostRecordBytes; may_have_left = false) {
      std::vector<uint8_t> bytes(record.bytes);
      if (!read(bytes.data(), bytes.size())) break;
      if (record.kind == Record::done || record.kind == Record::declined) {
        turn.finish();
        return record.kind == Record::done ? Outcome::done : Outcome::declined;
      }
      if (record.kind == Record::exhausted) return Outcome::exhausted;
      if (record.kind == Record::damaged) source.fail_damaged(printable({bytes.begin(), bytes.end()}));
      if (record.kind == Record::refused) source.refuse(printable({bytes.begin(), bytes.end()}));
      if (record.kind == Record::picture && std::ssize(bytes) != 3 * record.size.pixels()) break;
      receive(record, std::move(bytes));
    }
    const std::string complaints = turn.process->complaints();
    turn.process.reset();
    if (may_have_left) continue;
    check_libraries(complaints);
    if (says_out_of_memory(complaints)) return Outcome::exhausted;
    source.refuse("made its decoder crash; save it again with another program");
  }
} catch (const std::system_error& error) {
  fail(ErrorKind::io, "cannot start libexec/gemlet/gemlet-decode, which is installed with gemlet: {}", error.what());
}

bool Decoder::run(const Source& source, int input, const DecodeJob& job, const Receiver& receive) {
  const Outcome outcome = attempt(source, input, job, receive);
  if (outcome == Outcome::exhausted) source.fail_too_large(job.memory);
  return outcome == Outcome::done;
}

// Most headers take next to nothing, but a file may be copied to be mended, and a PDF's list of objects is compressed.
Survey Decoder::survey(const Source& source, int input, DecodeJob job, uint64_t file_bytes) {
  Survey found;
  const auto keep = [&](const Record& record, const auto&) { found = record.found; };
  job.survey_only = true;
  job.memory = kDecoderBytes + file_bytes;
  if (attempt(source, input, job, keep) == Outcome::exhausted) {
    job.memory = kMostSurveyBytes + 2 * file_bytes;
    run(source, input, job, keep);
    found.working_bytes += kMostSurveyBytes;
  }
  found.working_bytes = std::max(found.working_bytes, job.memory);
  return found;
}

Survey Decoder::survey(const Source& source, const Sizing& sizing) {
  return survey(source, source.descriptor(), {source.format().reader, sizing}, source.size());
}

void Decoder::read_pages(const Source& source, int input, DecodeJob job, uint64_t file_bytes, const Receiver& receive) {
  const Survey found = survey(source, input, job, file_bytes);
  receive({Record::survey, found}, {});
  job.memory = found.working_bytes;
  run(source, input, job, [&](const Record& record, std::vector<uint8_t> bytes) {
    if (record.kind != Record::survey) receive(record, std::move(bytes));
  });
}

void Decoder::read_pages(const Source& source, const Sizing& sizing, const Receiver& receive) {
  if (const Reader reader = source.format().reader; reader != Reader::none) {
    return read_pages(source, source.descriptor(), {reader, sizing}, source.size(), receive);
  }
  MemoryMeter memory = source.meter();
  const std::string png = convert_to_png(source, memory);
  read_pages(source, NamelessFile(png).descriptor(), {Reader::png, sizing}, /*file_bytes=*/0, receive);
}

}  // namespace gemlet::media
