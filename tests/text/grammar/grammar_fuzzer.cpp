// The input is a schema, for an answer and for a tool, and also the text of a call.
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "gemlet/error.h"
#include "text/grammar/writers.h"
#include "text/small_vocabulary.h"

namespace gemlet {
namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

// Whatever is allowed leads on, and what finishes is JSON.
void check_guide(const Tokenizer& tokenizer, const Request& request, uint32_t seed) try {
  static const TokenIndex index(tokenizer);
  Guide guide(tokenizer, index, request, {}, stop_markers(tokenizer));
  const Written written = write_at_random(guide, tokenizer, seed, 60);
  if (!written.finished) return;
  const Parsed parsed = parse_reply(tokenizer, written.ids);
  require(request.schema.empty() ? parsed.text.empty() && !parsed.calls.empty() : nlohmann::json::accept(parsed.text));
  for (const ToolCall& call : parsed.calls) require(nlohmann::json::accept(call.arguments));
} catch (const Error& error) {
  require(error.kind() == ErrorKind::usage && repair_utf8(error.what()) == error.what());
}

// A call comes out as JSON or as text, the same from byte pieces as from longer tokens.
void check_call(const Tokenizer& tokenizer, const std::string& text) {
  const Ids ids = tokenizer.encode("<|tool_call>call:" + text);
  Ids byte_ids;
  for (const int32_t id : ids) {
    std::string bytes;
    tokenizer.is_marker(id) ? byte_ids.push_back(id) : tokenizer.append_bytes(id, bytes);
    for (const uint8_t byte : bytes) byte_ids.push_back(byte);
  }
  const Parsed whole = parse_reply(tokenizer, ids);
  const Parsed split = parse_reply(tokenizer, byte_ids);
  require(whole.text == split.text && repair_utf8(whole.text) == whole.text);
  require(std::ranges::equal(whole.calls, split.calls, {}, &ToolCall::arguments, &ToolCall::arguments));
  require(!whole.calls.empty() || whole.text.starts_with("<|tool_call>"));
  for (const ToolCall& call : whole.calls) {
    try {
      require(nlohmann::json::parse(call.arguments).is_object());
    } catch (const nlohmann::json::out_of_range&) {  // 1e999 is JSON, though no double.
    }
  }
}

}  // namespace
}  // namespace gemlet

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gemlet;
  const std::string text(reinterpret_cast<const char*>(data), size);
  const auto seed = static_cast<uint32_t>(std::hash<std::string>()(text));
  check_call(small_tokenizer(), text);
  if (!text.starts_with('{')) return 0;
  check_guide(small_tokenizer(), {.schema = text}, seed);
  check_guide(small_tokenizer(), {Chat{.tools = {{"f", "", text}}, .tool_choice = ToolChoice::required}}, seed);
  return 0;
}
