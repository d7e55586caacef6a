#include "cli/input.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <utility>

#include "base/encoding/text_decoder.h"
#include "base/fail.h"
#include "base/numbers.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/signals.h"
#include "cli/standard_input.h"
#include "gemlet/markers.h"
#include "os/console.h"
#include "os/file.h"
#include "os/machine.h"
#include "os/process_input.h"

namespace gemlet::cli {
namespace {

constexpr uint64_t kHeldMediaLimit = 32 * kMiB;
constexpr uint64_t kPipedMediaLimit = 512 * kMiB;

// A pipe that the parent process merely left open looks just like one whose writer is slow, so both are waited for.
std::string read_stdin(const Arguments& arguments, bool is_the_prompt) {
  const bool is_media = std::ranges::any_of(
      arguments.media, [](const Media& media) { return media.path == "/dev/stdin" || media.path == "/dev/fd/0"; });
  const bool is_wanted =
      is_the_prompt || arguments.wait_for_stdin || (!is_terminal(StandardStream::input) && !is_media);
  if (arguments.no_stdin || !is_wanted) return {};
  StandardInput input(arguments.raw ? Nul::keep : Nul::refuse);
  const std::string text =
      is_the_prompt ? input.read_all() : input.read_all("Waiting for stdin to end; add --no-stdin to do without it.");
  return arguments.raw ? text : with_line_feeds(text);
}

std::string read_prompt_text(const Arguments& arguments) {
  std::string given = (arguments.raw ? exact_argument : text_argument)(arguments.prompt.value_or("-"), "the prompt");
  if (arguments.prompt == "-" && arguments.no_stdin) fail(ErrorKind::usage, "'-' is stdin, so leave out --no-stdin");
  std::string piped = read_stdin(arguments, arguments.prompt ? given == "-" : arguments.media.empty());
  if (given == "-" || given.empty()) return piped;
  if (trim(piped).empty()) return given;
  return fmt::format("{}{}{}", piped, piped.ends_with('\n') ? "\n" : "\n\n", given);
}

// Files are read before there is an engine to count them. A string that grows is copied, and the decoder gets a copy.
uint64_t room_for_media(const Arguments& arguments) {
  const uint64_t free = free_memory().bytes;
  return (arguments.options.memory > 0 ? std::min(arguments.options.memory, free) : free) / 4;
}

std::string read_media_bytes(const std::filesystem::path& path, uint64_t limit) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  std::array<char, 64 * kKiB> piece;
  while (file) {
    file.read(piece.data(), piece.size());
    bytes.append(piece.data(), file.gcount());
    check_stop();
    if (bytes.size() > limit) {
      fail(ErrorKind::media, "{} gives more than {}{}; save it as a file", path.string(), format_bytes(limit),
           limit < kPipedMediaLimit ? ", which is all that the memory leaves for a pipe" : "");
    }
  }
  if (!file.eof()) fail(ErrorKind::io, "cannot read {}: {}", path.string(), describe_errno(errno));
  if (bytes.empty()) fail(ErrorKind::media, "{} is empty", path.string());
  return bytes;
}

Media read_within(Media media, const Arguments& arguments, uint64_t room) {
  size_picture(media, arguments);
  if (media.path.native().starts_with("http://") || media.path.native().starts_with("https://")) {
    fail(ErrorKind::usage, "{} is an address; download it, and give the file's path", media.path.string());
  }
  std::error_code error;
  if (std::filesystem::is_fifo(media.path, error) || File(media.path).size() <= std::min(kHeldMediaLimit, room / 4)) {
    media.bytes = read_media_bytes(media.path, std::min(kPipedMediaLimit, room));
  }
  return media;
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

std::string exact_argument(std::string_view given, const std::string& name) {
  std::string text;
  TextDecoder decoder(name);
  decoder.decode(given, /*is_last=*/true, text);
  if (decoder.encoding() != "UTF-8") {
    fail(ErrorKind::io,
         "{} is not UTF-8: its encoding is {}, whose zero bytes no argument can hold; save it as UTF-8, or give it on "
         "stdin",
         name, decoder.encoding());
  }
  return text;
}

std::string text_argument(std::string_view given, const std::string& name) {
  std::string text = exact_argument(given, name);
  if (!text.ends_with('\r')) return with_line_feeds(text);

  // "$(cat FILE)" drops the line feeds at the end of a file, and would have dropped these with them.
  text.erase(text.find_last_not_of("\r\n") + 1);
  return with_line_feeds(text);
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

void size_picture(Media& media, const Arguments& arguments) {
  if (media.kind != MediaKind::image) return;
  media.tokens = arguments.image_tokens;
  media.height = arguments.image_height;
  media.width = arguments.image_width;
}

Media read_media(Media media, const Arguments& arguments) {
  return read_within(std::move(media), arguments, room_for_media(arguments));
}

std::vector<Media> read_media(const Arguments& arguments) {
  std::vector<Media> all;
  uint64_t room = arguments.media.empty() ? 0 : room_for_media(arguments);
  for (const Media& media : arguments.media) room -= all.emplace_back(read_within(media, arguments, room)).bytes.size();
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
