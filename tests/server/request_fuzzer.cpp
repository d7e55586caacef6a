// The first byte picks a route, and the rest is the body. It is refused with an ApiError, or else its writer turns an
// answer into valid JSON.
#include <algorithm>
#include <cstdlib>

#include "server/dialects/dialects.h"
#include "server/encodings.h"

namespace gemlet::server {
namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

// Put in front of the input, so that it does not take the fuzzer long to get inside a request.
constexpr std::string_view kOpenings[] = {
    "",
    R"({"messages":[{"role":"user","content":"a"}],"input":"a","max_tokens":1,)",
    R"({"messages":[{"role":"user","content":[{"type":)",
    R"({"messages":[{"role":"assistant",)",
    R"({"input":[{"type":)",
    R"({"messages":[{"role":"user","content":"a"}],"input":"a","tools":[{)",
    R"({"prompt":"a",)",
    "--b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\na\r\n--b\r\nContent-Disposition: form-data; name=",
    R"({"query":"a","documents":["a"],"input":[)",
    R"({"query":"a","documents":["a",{"text":"b"}],"input":"a",)",
};
constexpr std::string_view kClosings[] = {"", "}", "}]}]}", "}]}", "}]}", "}]}", "}", "\r\n--b--", "]}", "}"};

void write_answer(ParsedRequest& parsed, const std::string& noise) {
  Reply reply{.text = noise, .reasoning = noise, .logprobs = {{{1, noise, -1}, {{2, noise, -2}}}}};
  if (const auto* chat = std::get_if<Chat>(&parsed.request.prompt); chat != nullptr && !chat->tools.empty()) {
    reply.tool_calls.push_back({"", chat->tools.back().name, object({{"input", noise}}).text()});
  }
  Writer& writer = *parsed.writer;
  for (const Event& event : std::initializer_list<Event>{Accepted{}, Progress{}, ReasoningDelta{noise},
                                                         TokenScored{reply.logprobs.front()}, TextDelta{noise}}) {
    writer.take(event);
  }
  for (const ToolCall& call : reply.tool_calls) {
    writer.take(CallDelta{call.name, call.arguments});
    writer.take(ToolCalled{call});
  }
  writer.keep_alive();
  writer.end(reply);
  if (const HttpResponse whole = writer.finish(); whole.type == "application/json") parse_json(whole.body);

  const std::string events = writer.take_events();
  if (writer.stream_type() == "application/x-ndjson") {
    for (size_t at = 0; at < events.size(); at = events.find('\n', at) + 1) {
      parse_json(events.substr(at, events.find('\n', at) - at));
    }
  }
  for (size_t at = events.find("\ndata: {"); at != std::string::npos; at = events.find("\ndata: {", at + 1)) {
    const size_t start = events.find('{', at);
    parse_json(events.substr(start, events.find('\n', start) - start));
  }
}

void write_embeddings(const ParsedEmbeddings& parsed) {
  std::vector<Embeddings> results;
  for (const auto& [parameter, request] : parsed.requests) {
    require(!request.inputs.empty());
    results.push_back({.vectors = std::vector(request.inputs.size(), std::vector{0.6F, -0.8F})});
  }
  parse_json(parsed.write(parsed, results, 1));
}

void check(uint8_t selector, const std::string& text) {
  require(decode_base64(encode_base64(text)) == text);

  const size_t frame = selector % std::size(kOpenings);
  HttpRequest request{.headers = {{"content-type", "multipart/form-data; boundary=b"}},
                      .body = std::string(kOpenings[frame]) + text + std::string(kClosings[frame])};
  const Model model{.embedding_size = 2,
                    .tokenize = [](std::string_view piece) { return TokenIds(piece.begin(), piece.end()); },
                    .detokenize = [](const TokenIds& ids) { return std::string(ids.begin(), ids.end()); },
                    .token_bytes = [](int32_t id) { return std::string(1, static_cast<char>(id)); }};
  ResponseStore store(1000);
  Warnings warnings;
  MemoryMeter memory;
  const Catalog catalog(model);
  Context context{model, store, warnings, memory, kNoDefaults, &catalog};
  ParsedRequest parsed;
  try {
    parsed = dialects()[selector / std::size(kOpenings) % dialects().size()].read(request, context);
  } catch (const ApiError& error) {
    require(error.status >= 400 && error.status < 500);
    for (const Vendor vendor : {Vendor::openai, Vendor::anthropic, Vendor::ollama})
      parse_json(error.to_json(vendor).text());
    return;
  }
  if (parsed.embedding) return write_embeddings(*parsed.embedding);
  // A response repeats parts of its request a little deeper, which could pass the reader's limit.
  const bool is_shallow = std::ranges::count(text, '[') + std::ranges::count(text, '{') < 90;
  if (parsed.writer && is_shallow) write_answer(parsed, text.substr(0, 16));
}

}  // namespace
}  // namespace gemlet::server

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size > 0) gemlet::server::check(data[0], std::string(data + 1, data + size));
  return 0;
}
