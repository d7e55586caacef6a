// Reads a request to OpenAI's /v1/responses.
#include <fmt/format.h>

#include "base/prompt_bytes.h"
#include "server/dialects/conversation.h"
#include "server/dialects/history.h"
#include "server/dialects/options.h"
#include "server/dialects/response_writer.h"

namespace gemlet::server {
namespace {

// A vendor's own call, from a conversation that began elsewhere.
bool is_hosted_call(const std::string& type) {
  return type == "web_search_call" || type == "file_search_call" || type == "code_interpreter_call" ||
         type == "image_generation_call" || type.starts_with("mcp_");
}

// The call in an item of a type of its own, if it is one.
std::optional<ToolCall> read_call_item(const Field& item) {
  for (const CallItem& kind : call_items()) {
    const Field held = item[kind.member];
    if (item["type"].text() != kind.type || !held) continue;
    const bool is_one = held.is_array() && held.items().size() == 1;
    const JsonText arguments = is_one            ? held.items().front().json()
                               : held.is_array() ? object({{kind.member, held.json()}})
                                                 : held.json();
    return ToolCall{item["call_id"].text_or_json(), std::string(kind.name), arguments.text()};
  }
  return std::nullopt;
}

class InputReader {
 public:
  InputReader(const Field& body, Chat& chat, Toolbox& toolbox, Context& context)
      : chat_(chat),
        toolbox_(toolbox),
        store_(context.store),
        memory_(context.memory),
        parts_{read_image_tokens(body), context.warnings} {}

  void add_previous(const Field& id) { chat_.messages = store_.get_messages(id.text(), memory_); }

  void add_input(const Field& input) {
    if (input.is_text()) return add_message(chat_.messages, {Role::user, input.text()});
    const std::vector<Field> items = input.items();
    for (size_t index = 0, past = count_past(items); index < items.size(); ++index) {
      parts_.is_past = index < past;
      add_item(items[index], /*is_last=*/index + 1 == items.size());
    }
    if (chat_.messages.empty()) input.refuse("is missing or empty");
  }

 private:
  void add_item(const Field& item, bool is_last) {
    const std::string& type = item["type"].text();
    if (type == "item_reference" || (type.empty() && !item["role"] && item["id"])) return add_stored(item["id"]);
    if (type.empty() || type == "message") return add_turn(item);
    if (type == "reasoning") return add_reasoning(item);
    if (type == "additional_tools" || type == "tool_search_output") {
      for (const Field& tool : item["tools"].items()) toolbox_.add(tool, chat_, parts_.warnings);
      if (type == "additional_tools") return;
    }
    if (is_hosted_call(type) || (type.starts_with("tool_search_") && item["execution"].text() != "client")) {
      return warn_left_out("hosted tool", item["type"], parts_.warnings);
    }
    if (type == "function_call" || type == "custom_tool_call") return add_call(read_call(item["call_id"], item));
    if (const std::optional<ToolCall> call = read_call_item(item)) return add_call(*call);
    if (type.ends_with("_call_output") || type == "tool_search_output") return add_result(item);
    if (type == "current_time_reminder") {
      return add_message(chat_.messages, {Role::system, "The time is " + item["current_time"].text()});
    }
    if (type == "compaction") {  // Only its vendor can decrypt it.
      add_message(chat_.messages,
                  {Role::user, "[A summary of the earlier conversation was here, and cannot be read.]"});
    } else if (type == "configuration_update" || (is_last && !type.ends_with("_output"))) {
      item["type"].refuse(fmt::format("is {}, which is not supported", excerpt(type)));
    }
    warn_left_out("item", item["type"], parts_.warnings);
  }

  void add_stored(const Field& id) {
    const JsonValue item = parse_json(store_.get_item(id.required().text(), memory_), &memory_);
    add_item(Field(item, &memory_), /*is_last=*/false);
  }

  // One turn of the model comes as several items: its reasoning, its text, and each of its calls.
  Message& assistant_turn() {
    std::vector<Message>& messages = chat_.messages;
    if (messages.empty() || messages.back().role != Role::assistant) add_message(messages, {Role::assistant});
    return messages.back();
  }

  void add_call(ToolCall call) { assistant_turn().tool_calls.push_back(std::move(call)); }

  void add_reasoning(const Field& item) {
    Message& turn = assistant_turn();
    const std::vector<Field> content = entries_of(item["content"]);
    for (const Field& part : content.empty() ? entries_of(item["summary"]) : content) {
      turn.reasoning += (part.is_object() ? part["text"] : part).text_or_json();
    }
  }

  void add_turn(const Field& item) {
    Message message{read_role(item["role"])};
    if (message.role == Role::assistant) return parts_.add_openai_content(assistant_turn(), item["content"]);
    if (!parts_.is_past) item["content"].required();
    parts_.add_images(message, item["images"]);
    parts_.add_openai_content(message, item["content"]);
    add_message(chat_.messages, std::move(message));
  }

  void add_result(const Field& item) {
    const std::string& type = item["type"].text();
    Message result{.role = Role::tool, .tool_call_id = item["call_id"].or_else(item["id"]).text_or_json()};
    if (type == "apply_patch_call_output") result.content = item["status"].text() + (item["output"] ? ": " : "");
    if (type == "tool_search_output") result.content = "The tools that were found are now declared.";
    parts_.add_openai_content(result, item["output"]);
    add_message(chat_.messages, std::move(result));
  }

  Chat& chat_;
  Toolbox& toolbox_;
  ResponseStore& store_;
  MemoryMeter& memory_;
  PartReader parts_;
};

// A response repeats the settings that it was made with.
JsonText echo_settings(const Field& body, const Model& model) {
  JsonText settings = object({{"object", "response"},
                              {"created_at", unix_time()},
                              {"model", model.name},
                              {"parallel_tool_calls", body["parallel_tool_calls"].flag(true)},
                              {"tool_choice", body["tool_choice"].json_or("auto")},
                              {"tools", body["tools"].json_or(array())},
                              {"metadata", body["metadata"].json_or(object())},
                              {"text", body["text"].json_or(object({{"format", object({{"type", "text"}})}}))}});
  for (const char* key :
       {"instructions", "max_output_tokens", "previous_response_id", "reasoning", "temperature", "top_p"}) {
    settings.add(key, body[key].json());
  }
  return settings;
}

}  // namespace

ParsedRequest read_response(const Field& body, Context& context) {
  Request request = read_sampling(body);
  Chat chat;
  ResponsePlan plan{.settings = echo_settings(body, context.model)};
  Toolbox toolbox;
  InputReader reader(body, chat, toolbox, context);
  if (const Field previous = body["previous_response_id"]) reader.add_previous(previous);
  reader.add_input(body["input"]);
  toolbox.read(body, chat, context.warnings);
  if (body["store"].flag(true)) plan.store = &context.store;
  if (plan.store != nullptr && plan.store->could_keep(chat.messages)) {
    context.memory.add(held_bytes(chat.messages));
    plan.history = chat.messages;
  }

  Message instructions{Role::system};
  add_text(instructions, body["instructions"].text());
  if (!instructions.content.empty()) chat.messages.insert(chat.messages.begin(), std::move(instructions));
  add_default_system(chat.messages, context.defaults.system);
  add_verbosity(chat.messages, body["text"]["verbosity"]);
  read_thinking(body, chat, request, context.defaults);
  plan.reasoning_as_summary = static_cast<bool>(body["reasoning"]["summary"]);

  request.prompt = std::move(chat);
  request.schema = read_schema(body, body["text"]["format"]);
  const int top_logprobs = body["top_logprobs"].integer(0, kMostTopLogprobs).value_or(0);
  if (top_logprobs > 0) request.top_logprobs = top_logprobs;
  for (const Field& extra : body["include"].items()) {
    if (extra.text() == "message.output_text.logprobs") request.top_logprobs = top_logprobs;
  }
  return {.request = std::move(request), .writer = make_response_writer(std::move(plan), std::move(toolbox))};
}

}  // namespace gemlet::server
