// The first byte says what the rest is: text for the tokenizer, ids for the reply parser, or a conversation.
#include <array>
#include <cstdlib>

#include "base/utf8.h"
#include "gemlet/error.h"
#include "text/chat_renderer.h"
#include "text/reply_parser.h"
#include "text/small_vocabulary.h"
#include "text/stop_matcher.h"

namespace gemlet {
namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

bool is_valid(const std::string& text) { return repair_utf8(text) == text; }

void check_round_trip(const Tokenizer& tokenizer, std::string_view text) {
  const Ids ids = tokenizer.encode(text);
  const std::string decoded = tokenizer.decode(ids);
  require(tokenizer.decode(tokenizer.encode_plain(text)) == decoded);
  require(text.find("▁") != std::string_view::npos || decoded == repair_utf8(text));

  const std::string stop(text.substr(text.size() / 2, 5));
  TextStream stream(tokenizer);
  StopMatcher matcher({stop});
  std::string shown;
  for (const int32_t id : ids) shown += matcher.push(stream.push(id));
  shown += matcher.push(stream.finish());
  require(shown + matcher.finish() == decoded.substr(0, decoded.find(stop)));
}

void check_merging(const Tokenizer& tokenizer, std::string_view bytes) {
  std::string text;
  std::vector<std::string> characters;
  for (const uint8_t byte : bytes.substr(0, 500)) text += characters.emplace_back(1, "aabc"[byte % 4]);
  require(tokenizer.encode(text) == ids_of(tokenizer, merge_naively(kSmallMerges, characters)));
}

void check_reply(const Tokenizer& tokenizer, std::string_view bytes) {
  Ids ids;
  for (const uint8_t byte : bytes) ids.push_back(byte < kChatMarkers.size() ? 256 + byte : byte);
  ReplyParser parser(tokenizer, std::span(ids).first(ids.size() / 2));
  for (const int32_t id : ids) {
    const ReplyPart part = parser.push(id);
    require(is_valid(part.text) && is_valid(part.reasoning));
  }
}

void check_chat(const Tokenizer& tokenizer, std::string_view bytes) {
  const std::string text(bytes);
  std::vector<Message> messages;
  for (const uint8_t byte : bytes.substr(0, 3)) messages.push_back({static_cast<Role>(byte % 4), text});
  const std::vector<Message> call = {{.role = Role::assistant, .tool_calls = {{"1", "f", text}}}};
  const std::vector<Tool> tools = {{"f", "", text}};

  const auto check = [&](std::span<const Message> conversation, std::span<const Tool> offered) {
    try {
      require(std::ranges::count(render_chat(tokenizer, conversation, offered, {}), *tokenizer.find("<bos>")) == 1);
    } catch (const Error& error) {
      require(error.kind() == ErrorKind::usage && is_valid(error.what()));
    }
  };
  check(messages, {});
  check(call, tools);
}

}  // namespace
}  // namespace gemlet

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gemlet;
  constexpr std::array kChecks = {check_round_trip, check_merging, check_reply, check_chat};
  if (size == 0) return 0;
  kChecks[data[0] % kChecks.size()](small_tokenizer(), {reinterpret_cast<const char*>(data) + 1, size - 1});
  return 0;
}
