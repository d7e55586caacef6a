// Ollama's /api/chat, /api/generate and /api/show, and what all of its routes share.
#include <list>
#include <tuple>

#include "base/ascii.h"
#include "server/dialects/conversation.h"
#include "server/dialects/history.h"
#include "server/dialects/model_lists.h"
#include "server/dialects/ollama_writer.h"
#include "server/dialects/options.h"
#include "server/dialects/unread_options.h"
#include "server/durations.h"

namespace gemlet::server {
namespace {

// How Ollama is to load a model or to cut a prompt. Here the server's flags decide the one, and the other never
// happens.
constexpr std::string_view kRunnerOptions[] = {
    "embedding_only", "f16_kv",     "logits_all", "low_vram",         "main_gpu",  "num_batch", "num_ctx",   "num_gpu",
    "num_keep",       "num_thread", "numa",       "penalize_newline", "use_mlock", "use_mmap",  "vocab_only"};

// Results come with an id, with only the tool's name, or with neither, and some clients drop the ids of the calls.
class CallMatcher {
 public:
  void add(ToolCall& call) {
    if (has_results_) open_.clear();
    has_results_ = false;
    if (call.id.empty()) call.id = new_id("call_");
    open_.push_back({call.id, call.name});
  }

  // The id of the call that a result answers.
  std::string match(const std::string& id, const std::string& name) {
    has_results_ = true;
    auto call = std::ranges::find(open_, id, &ToolCall::id);
    if (call == open_.end()) call = std::ranges::find(open_, name, &ToolCall::name);
    if (call == open_.end()) call = open_.begin();
    if (call == open_.end()) return id;
    std::string matched = std::move(call->id);
    open_.erase(call);
    return matched;
  }

 private:
  std::list<ToolCall> open_;
  bool has_results_ = false;
};

// Ollama takes a role in any case.
Role read_ollama_role(const Field& role) {
  constexpr std::pair<std::string_view, Role> kRoles[] = {
      {"system", Role::system}, {"user", Role::user}, {"assistant", Role::assistant}, {"tool", Role::tool}};
  const std::string& given = role.text();
  for (const auto& [name, meaning] : kRoles) {
    if (given.size() == name.size() && lower_case(given) == name) return meaning;
  }
  return read_role(role);
}

Message read_ollama_message(const Field& item, const PartReader& parts, CallMatcher& calls) {
  Message message{.role = read_ollama_role(item["role"])};
  parts.add_images(message, item["images"]);
  parts.add_openai_content(message, item["content"]);
  message.reasoning = item["thinking"].text_or_json();
  for (const Field& call : entries_of(item["tool_calls"])) {
    calls.add(message.tool_calls.emplace_back(read_call(call["id"], call["function"].or_else(call))));
  }
  if (message.role == Role::tool) {
    message.tool_call_id =
        calls.match(item["tool_call_id"].text_or_json(), item["tool_name"].or_else(item["name"]).text_or_json());
  }
  return message;
}

// All but the prompt.
Request read_ollama_request(const Field& body, Warnings& warnings) {
  const Field options = body["options"];
  Request request = read_sampling(options);
  if (const Field limit = options["num_predict"]) {
    request.max_tokens = limit.number(-1e300, 1e300) > 0 ? limit.count() : std::numeric_limits<int>::max();
  }
  for (const std::string_view name : kRunnerOptions) std::ignore = options[name];
  check_unread_options(options, warnings);

  request.schema = read_schema(body, {});
  const int top_logprobs = body["top_logprobs"].integer(0, kMostTopLogprobs).value_or(0);
  if (body["logprobs"].flag() || top_logprobs > 0) request.top_logprobs = top_logprobs;
  return request;
}

void start_with_system(Chat& chat, const Field& body, const Context& context) {
  Message own{Role::system};
  add_text(own, body["system"].text());
  add_default_system(chat.messages, own.content.empty() ? context.defaults.system : own.content);
}

// A request without a prompt loads the model, or with a `keep_alive` of 0 unloads it.
ParsedRequest load_only(OllamaRoute route, const Field& body, const Model& model) {
  const bool unloads = read_keep_alive(body) == Duration::zero();
  return {.respond =
              [route, unloads, &model](const Request& /*request*/, MemoryMeter& /*memory*/) {
                return json_response(empty_ollama_answer(route, model.name, unloads ? "unload" : "load"));
              },
          .needs_model = !unloads};
}

}  // namespace

std::optional<Duration> read_keep_alive(const Field& body) {
  const Field field = body["keep_alive"];
  if (!field) return std::nullopt;
  const std::optional<Duration> time = parse_keep_alive(field.text_or_json());
  if (!time) field.refuse(R"(must be seconds, or a time such as "5m"; or negative, for no end)");
  return time;
}

ParsedRequest read_ollama_chat(const Field& body, Context& context) {
  Request request = read_ollama_request(body, context.warnings);
  Chat chat;
  PartReader parts{read_image_tokens(body), context.warnings};
  CallMatcher calls;
  const std::vector<Field> items = body["messages"].items();
  for (size_t index = 0, past = count_past(items); index < items.size(); ++index) {
    parts.is_past = index < past;
    add_message(chat.messages, read_ollama_message(items[index], parts, calls));
  }
  if (!chat.messages.empty()) {
    Message& last = chat.messages.back();
    chat.continue_last = last.role == Role::assistant && last.tool_calls.empty();
    if (chat.continue_last) restore_trailing_space(last, items.back()["content"]);
  } else if (!items.empty()) {
    body["messages"].refuse("has nothing to answer");
  }
  start_with_system(chat, body, context);
  read_thinking(body, chat, request, context.defaults);
  Toolbox toolbox;
  toolbox.read(body, chat, context.warnings);
  if (items.empty()) return load_only(OllamaRoute::chat, body, context.model);

  request.prompt = std::move(chat);
  return {.request = std::move(request),
          .writer = make_ollama_writer(OllamaRoute::chat, context.model.name, std::move(toolbox))};
}

ParsedRequest read_ollama_generate(const Field& body, Context& context) {
  Request request = read_ollama_request(body, context.warnings);
  if (!is_neutral(body["context"])) body["context"].refuse("is not supported; send the conversation to /api/chat");
  if (!is_neutral(body["template"])) body["template"].refuse("is not supported; fill it in yourself, and set `raw`");

  const std::string& prompt = body["prompt"].text();
  const PartReader parts{read_image_tokens(body), context.warnings};
  Chat chat{.messages = {{Role::user}}};
  parts.add_images(chat.messages.front(), body["images"]);
  const bool is_empty = prompt.empty() && chat.messages.front().media.empty();
  if (body["raw"].flag()) {
    for (const Field& option : {body["system"], body["think"]}) {
      if (!is_neutral(option)) option.refuse("does not go with `raw`; write it into the prompt");
    }
    request.prompt = RawText{prompt, std::move(chat.messages.front().media)};
  } else {
    add_text(chat.messages.front(), prompt);
    start_with_system(chat, body, context);
    read_thinking(body, chat, request, context.defaults);
    request.prompt = std::move(chat);
  }
  if (is_empty) return load_only(OllamaRoute::generate, body, context.model);
  return {.request = std::move(request), .writer = make_ollama_writer(OllamaRoute::generate, context.model.name)};
}

ParsedRequest read_ollama_show(HttpRequest& request, Context& context) {
  const JsonValue root = parse_json(std::move(request.body), &context.memory, std::move(request.memory));
  const Field body(root, &context.memory);
  const Field name = body["model"].text().empty() ? body["name"] : body["model"];
  const Catalog& catalog = *context.catalog;
  const JsonText shown = show_ollama_model(catalog, catalog.choose(name.text(), Purpose::any), context.defaults);
  return {.respond = [shown](const Request& /*request*/, MemoryMeter& /*memory*/) { return json_response(shown); },
          .needs_model = false};
}

}  // namespace gemlet::server
