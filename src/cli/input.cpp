#include "cli/input.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/units.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "text/markers.h"
#include "text/utf8.h"

namespace gemlet::cli {
namespace {

constexpr uint64_t kInputLimit = 16 * kMiB;  // 64 bytes for each token of the longest context.
constexpr uint64_t kHeldMediaLimit = 32 * kMiB;
constexpr uint64_t kPipedMediaLimit = 512 * kMiB;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Whether a read would return now or within so many milliseconds.
bool stdin_ready(int milliseconds) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  const bool ready = ::poll(&input, 1, milliseconds) > 0;
  check_stop();
  return ready;
}

std::string read_stdin(bool wanted) {
  if (::isatty(STDIN_FILENO) != 0 && !wanted) return {};

  // A pipe that the parent process merely left open looks just like one whose writer is slow.
  if (wanted || stdin_ready(/*milliseconds=*/1000)) return read_stdin_text();
  report("Nothing came on stdin within a second, so it is left out. Add --stdin to wait for it, or </dev/null not to.");
  return {};
}

std::string read_prompt_text(const Arguments& arguments) {
  std::string given = arguments.prompt.value_or("-");
  const bool needs_text = arguments.prompt ? given == "-" : arguments.media.empty();
  std::string piped = read_stdin(needs_text || arguments.wait_for_stdin);
  if (given == "-" || given.empty()) return piped;
  if (trim(piped).empty()) return given;
  return fmt::format("{}{}{}", piped, piped.ends_with('\n') ? "\n" : "\n\n", given);
}

std::string read_media_bytes(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  std::array<char, 64 * kKiB> piece;
  while (file) {
    file.read(piece.data(), piece.size());
    bytes.append(piece.data(), file.gcount());
    check_stop();
    if (bytes.size() > kPipedMediaLimit) {
      fail(ErrorKind::media, "{} gives more than {}; save it as a file", path.string(), format_bytes(kPipedMediaLimit));
    }
  }
  if (!file.eof()) fail(ErrorKind::io, "cannot read {}: {}", path.string(), describe_errno(errno));
  if (bytes.empty()) fail(ErrorKind::media, "{} is empty", path.string());
  return bytes;
}

// Each of the media takes the place of the next slot marker of its kind, such as "<|image|>", while there is one.
RawText place_media(RawText raw) {
  size_t position = 0;
  for (Media& media : raw.media) {
    const std::string_view slot = markers_of(media.kind).slot;
    if (const size_t found = raw.text.find(slot, position); found != std::string::npos) {
      raw.text.erase(found, slot.size());
      position = found;
    }
    media.position = position;
  }
  return raw;
}

}  // namespace

std::string StandardInput::read_all() {
  while (read_more()) {
  }
  return std::exchange(buffer_, {});
}

std::optional<std::string> StandardInput::read_line() {
  while (buffer_.find('\n') == std::string::npos && read_more()) {
  }
  if (buffer_.empty()) return std::nullopt;
  // A file with no line feed at all may end its lines with carriage returns, as spreadsheets on a Mac can write it.
  if (std::exchange(at_first_line_, false) && buffer_.find('\n') == std::string::npos) {
    std::ranges::replace(buffer_, '\r', '\n');
  }
  std::string line = buffer_.substr(0, buffer_.find('\n'));
  buffer_.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

bool StandardInput::is_ready() const {
  return buffer_.find('\n') != std::string::npos || stdin_ready(/*milliseconds=*/0);
}

bool StandardInput::read_more() {
  while (!stdin_ready(/*milliseconds=*/200)) {
  }
  std::array<char, 64 * kKiB> piece;
  const ssize_t size = ::read(STDIN_FILENO, piece.data(), piece.size());
  if (size < 0 && (errno == EINTR || errno == EAGAIN)) return true;
  if (size == 0 || (size < 0 && errno == EBADF)) return false;  // nohup leaves stdin open for writing alone.
  if (size < 0) fail(ErrorKind::io, "cannot read stdin: {}", describe_errno(errno));
  buffer_.append(piece.data(), size);
  if (buffer_.size() > kInputLimit) {
    fail(ErrorKind::io, "stdin holds more than {}, which no context can hold; give a part of it",
         format_bytes(kInputLimit));
  }
  if (at_start_ && (buffer_.starts_with("\xFF\xFE") || buffer_.starts_with("\xFE\xFF"))) {
    fail(ErrorKind::io, "stdin is in UTF-16; save it as UTF-8, or pipe it through `iconv -f utf-16 -t utf-8`");
  }
  if (at_start_ && (buffer_.size() >= kByteOrderMark.size() || !kByteOrderMark.starts_with(buffer_))) {
    if (buffer_.starts_with(kByteOrderMark)) buffer_.erase(0, kByteOrderMark.size());
    at_start_ = false;
  }
  return true;
}

std::string read_stdin_text() {
  if (::isatty(STDIN_FILENO) != 0) report("Type the text, then Ctrl-D on a line of its own.");
  std::string text = StandardInput().read_all();
  refuse_binary(text);
  return text;
}

void refuse_binary(std::string_view piped) {
  if (piped.find('\0') != std::string_view::npos && repair_utf8(piped) != piped) {
    fail(ErrorKind::usage, "stdin is not text; give a picture, a sound or a film to --image, --audio or --video");
  }
}

TokenIds parse_ids(std::string_view text, std::string_view source) {
  constexpr std::string_view kSeparators = ", \t\r\n[]";
  TokenIds ids;
  for (size_t start = text.find_first_not_of(kSeparators); start != std::string_view::npos;) {
    const std::string_view word = text.substr(start, text.find_first_of(kSeparators, start) - start);
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), ids.emplace_back());
    if (error != std::errc() || end != word.data() + word.size() || ids.back() < 0) {
      fail(ErrorKind::usage, "{} holds '{}', which is not a token id; write ids like 2,9259", source,
           word.substr(0, 40));
    }
    start = text.find_first_not_of(kSeparators, start + word.size());
  }
  return ids;
}

Media read_media(Media media, const Arguments& arguments) {
  if (media.kind == MediaKind::image) {
    media.tokens = arguments.image_tokens;
    media.height = arguments.image_height;
    media.width = arguments.image_width;
  }
  if (media.path.native().starts_with("http://") || media.path.native().starts_with("https://")) {
    fail(ErrorKind::usage, "{} is an address; download it, and give the file's path", media.path.string());
  }
  std::error_code error;
  if (std::filesystem::is_fifo(media.path, error) || File(media.path).size() <= kHeldMediaLimit) {
    media.bytes = read_media_bytes(media.path);
  }
  return media;
}

std::vector<Media> read_media(const Arguments& arguments) {
  std::vector<Media> all;
  for (const Media& media : arguments.media) all.push_back(read_media(media, arguments));
  return all;
}

Prompt read_prompt(const Arguments& arguments) {
  if (arguments.ids) {
    TokenIds ids = parse_ids(*arguments.ids, "--ids");
    if (ids.empty()) fail(ErrorKind::usage, "--ids holds no token; write ids like 2,9259");
    return ids;
  }
  std::vector<Media> media = read_media(arguments);
  std::string text = read_prompt_text(arguments);
  if (arguments.raw && (!text.empty() || arguments.prompt || !media.empty())) {
    return place_media({std::move(text), std::move(media)});
  }
  if (trim(text).empty() && media.empty())
    fail(ErrorKind::usage, "the prompt is empty; give one after the command, or on stdin");

  Chat chat{.think = arguments.think};
  if (arguments.system) chat.messages.push_back({Role::system, *arguments.system});
  chat.messages.push_back({.content = std::move(text), .media = std::move(media)});
  return chat;
}

}  // namespace gemlet::cli
