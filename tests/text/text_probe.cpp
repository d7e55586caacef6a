// Lets the Python tests call the text layer: `text_probe VOCABULARY` answers each line of JSON with another.
#include <iostream>
#include <nlohmann/json.hpp>

#include "gemlet/error.h"
#include "text/chat_renderer.h"
#include "text/markers.h"
#include "text/text_stream.h"

namespace gemlet {

NLOHMANN_JSON_SERIALIZE_ENUM(
    Role, {{Role::system, "system"}, {Role::user, "user"}, {Role::assistant, "assistant"}, {Role::tool, "tool"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Tool, name, description, parameters)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ToolCall, id, name, arguments)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Message, role, content, reasoning, tool_calls, tool_call_id)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ChatStyle, think, empty_thought_when_off)

namespace {

using Json = nlohmann::json;

std::vector<std::string> stream_parts(const Tokenizer& tokenizer, const std::vector<int32_t>& ids) {
  TextStream stream(tokenizer);
  std::vector<std::string> parts;
  for (const int32_t id : ids) parts.push_back(stream.push(id));
  parts.push_back(stream.finish());
  return parts;
}

Json answer(const Tokenizer& tokenizer, const std::string& action, const Json& input) {
  if (action == "encode") return tokenizer.encode(input.get<std::string>());
  if (action == "encode_plain") return tokenizer.encode_plain(input.get<std::string>());
  if (action == "decode") return tokenizer.decode(input.get<std::vector<int32_t>>());
  if (action == "stream") return stream_parts(tokenizer, input);
  if (action == "markers") {
    return {{"begin", begin_marker(tokenizer)}, {"stop", stop_markers(tokenizer)}, {"media", media_markers(tokenizer)}};
  }
  return render_chat(tokenizer, input.at("messages").get<std::vector<Message>>(),
                     input.at("tools").get<std::vector<Tool>>(), input.at("style"));
}

}  // namespace
}  // namespace gemlet

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  const gemlet::Tokenizer tokenizer(gemlet::read_vocabulary(argv[1]));
  for (std::string line; std::getline(std::cin, line);) {
    const auto request = nlohmann::json::parse(line);
    std::cout << gemlet::answer(tokenizer, request.at(0), request.at(1)) << std::endl;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
