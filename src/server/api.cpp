#include "server/api.h"

#include <fmt/format.h>

#include <algorithm>

#include "gemlet/limits.h"
#include "server/dialects/history.h"
#include "server/dialects/model_lists.h"
#include "server/encodings.h"
#include "server/model_lease.h"
#include "server/page.h"

namespace gemlet::server {
namespace {

constexpr int kClientLeft = 499;  // For the log and the metrics, as nginx has it.
constexpr auto kProgressInterval = std::chrono::seconds(1);
constexpr size_t kMaxRemembered = 1000;  // Warnings, so that each is logged once.

constexpr std::string_view kHealth = "/health";
constexpr std::string_view kMetrics = "/metrics";
constexpr std::string_view kModels = "/v1/models";
constexpr std::string_view kOneModel = "/v1/models/";
constexpr std::string_view kOneResponse = "/v1/responses/";
constexpr std::string_view kOllamaLoaded = "/api/ps";
constexpr std::string_view kOllamaModels = "/api/tags";
constexpr std::string_view kOllamaVersionRoute = "/api/version";
constexpr std::string_view kPage = "/";
constexpr std::string_view kUnknown = "other";

std::string_view exact_route(std::string_view path) {
  if (const Dialect* dialect = dialect_at(path)) return dialect->path;
  for (const std::string_view route : {kHealth, kMetrics, kModels, kOllamaLoaded, kOllamaModels, kOllamaVersionRoute}) {
    if (path == route) return route;
  }
  for (const std::string_view route : {kOneModel, kOneResponse}) {
    if (path.starts_with(route)) return route;
  }
  return page_at(path) ? kPage : kUnknown;
}

// The fixed name of the route that a path belongs to. As in llama.cpp, each is there both with and without /v1.
std::string_view route_of(std::string_view path) {
  if (const std::string_view route = exact_route(path); route != kUnknown) return route;
  const std::string other = path.starts_with("/v1/") ? std::string(path.substr(3)) : fmt::format("/v1{}", path);
  const std::string_view route = exact_route(other);
  return route == kPage || path.starts_with("/v1/v1/") ? kUnknown : route;
}

// For a path that is no route.
std::string advice_for(std::string_view path) {
  if (path.starts_with("/v1/v1/")) return "Anthropic's clients need a base URL that does not end in /v1";
  if (path.starts_with("/api/")) {
    return "of Ollama's API there are version, tags, show, ps, chat, generate, embed and embeddings; models are "
           "managed on the server, with `gemlet pull` and `gemlet rm`";
  }
  std::string advice = "the chat page is at /, and the API has ";
  for (const Dialect& dialect : dialects()) advice.append(dialect.path).append(", ");
  return advice.append(fmt::format("{}, {} and {}", kModels, kHealth, kMetrics));
}

Vendor vendor_of(const HttpRequest& request) {
  if (request.path.starts_with("/api/") || request.path.starts_with("/v1/api/")) return Vendor::ollama;
  const bool anthropic =
      route_of(request.path).starts_with("/v1/messages") || !request.header("anthropic-version").empty();
  return anthropic ? Vendor::anthropic : Vendor::openai;
}

std::string last_step_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

// A name may have slashes, which some clients send as they are and others encode.
std::string model_name_in(std::string_view path) {
  constexpr std::string_view kStep = "/models/";
  return decode_percents(path.substr(path.find(kStep) + kStep.size()));
}

// Ollama's clients look for its words there. A browser always names HTML among what it takes.
bool probes_for_ollama(const HttpRequest& request) {
  const std::string_view wanted = request.header("accept");
  return request.path == kPage && !wanted.empty() && wanted.find("text/html") == std::string_view::npos;
}

// Under `ignore_eos` the length of the answers is certain, so scores that could never be held need not be worked out.
void check_room_for_scores(const ParsedRequest& parsed, int context) {
  const Request& request = parsed.request;
  if (!request.ignore_eos || !request.top_logprobs || request.max_tokens.value_or(0) > context) return;
  const int64_t answers = parsed.stream ? 1 : parsed.samples * (1 + std::ssize(parsed.more_prompts));
  const uint64_t bytes =
      parsed.writer->least_bytes_for_scores(answers * request.max_tokens.value_or(0), *request.top_logprobs);
  if (bytes > request.account.limit()) Reservation(request.account, "these log-probabilities").resize(bytes);
}

HttpResponse error_response(const HttpRequest& request, const ApiError& error) {
  HttpResponse response{.status = error.status, .body = error.to_json(vendor_of(request)).text()};
  if (error.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (error.status == 429) response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace

// One request to the model, on its own thread.
struct Api::Exchange : std::enable_shared_from_this<Exchange> {
  Exchange(HttpRequest given, std::shared_ptr<Responder> to) : request(std::move(given)), responder(std::move(to)) {}

  // Waits for the memory that the writer needs to take a piece of the answer.
  void expect(const auto& piece) { output.set(parsed.writer->expect(piece) + responder->unsent_bytes()); }

  // Sends what `change` makes the writer say. The sockets' thread does so too, to keep a silent stream alive, so
  // `change` must not wait for memory.
  void write(const std::function<void(Writer&)>& change) {
    const std::lock_guard lock(writing);
    if (!parsed.writer) return;
    change(*parsed.writer);
    std::string events = parsed.writer->take_events();
    if (streaming) responder->write(std::move(events));
  }

  // Frees all but a response of this size and what the client has yet to take, and returns the memory for those.
  std::shared_ptr<Reservation> keep_only(uint64_t response_bytes) {
    {
      const std::lock_guard lock(writing);
      const ParsedRequest done = std::move(parsed);
    }
    lease.reset();
    std::string().swap(request.body);
    request.memory = {};
    input.finish();
    output.set(std::min(output.bytes(), response_bytes + responder->unsent_bytes()));
    return std::make_shared<Reservation>(output.finish());
  }

  MemoryMeter input;   // For `parsed`.
  MemoryMeter output;  // For the writer, the response, and the part of a stream that has not been sent.
  HttpRequest request;
  std::shared_ptr<Responder> responder;
  Clock::time_point arrival = Clock::now();
  Clock::time_point last_progress = arrival;
  std::optional<ModelLease> lease;  // Of a POST. `parsed` refers to its model.
  ParsedRequest parsed;
  bool streaming = false;  // The head has been sent, so a failure can only be told in the stream.
  bool accepted = false;
  bool answering = false;
  std::mutex writing;
  std::vector<std::string> warnings;
  std::string outcome;
};

Api::Api(const ServerSettings& settings) : settings_(settings), access_(settings), store_(settings.max_stored_bytes) {}

void Api::use(Catalog catalog) {
  ModelLease(models_.emplace(std::move(catalog), settings_), Purpose::any, {}, {}).acquire();
}

void Api::screen(const HttpRequest& head) {
  access_.check_source(head);
  if (head.method == "OPTIONS") return;  // A browser asks this before it sends the key.
  const std::string_view route = route_of(head.path);
  if (route != kPage && route != kHealth) access_.check_key(head);
  if (route == kUnknown) {
    throw ApiError(404, fmt::format("there is no route {}; {}", excerpt(head.path), advice_for(head.path)));
  }
  const bool takes_post = dialect_at(route) != nullptr;
  const bool is_lookup =
      head.method == "GET" || head.method == "HEAD" || (head.method == "DELETE" && route == kOneResponse);
  if (takes_post ? head.method != "POST" : !is_lookup) {
    throw ApiError(405, fmt::format("{} takes {}", route, takes_post ? "POST" : "GET"));
  }
  if (const std::string_view encoding = head.header("content-encoding"); !encoding.empty() && encoding != "identity") {
    throw ApiError(415, "compressed requests are not read; send the body without a Content-Encoding");
  }
}

HttpResponse Api::refusal(const HttpRequest& head, const ApiError& error) {
  return finished(head, error_response(head, error));
}

void Api::handle(HttpRequest request, std::shared_ptr<Responder> responder) {
  const HttpRequest head{request.method, request.path, request.headers};
  try {
    // A stored response may be large, so its copy may have to wait for memory.
    const bool is_stored = route_of(head.path) == kOneResponse && (head.method == "GET" || head.method == "HEAD");
    head.method == "POST" || is_stored ? admit(std::move(request), responder)
                                       : responder->send(finished(head, look_up(head)));
  } catch (const std::exception&) {
    responder->send(refusal(head, faults_.explain(std::current_exception()).for_client));
  }
}

HttpResponse Api::finished(const HttpRequest& request, HttpResponse response) {
  metrics_.count_response(route_of(request.path), response.status);
  access_.add_cors_headers(request, response);
  return response;
}

HttpResponse Api::look_up(const HttpRequest& request) {
  const std::string_view route = route_of(request.path);
  if (request.method == "OPTIONS") return {.type = "text/plain"};
  if (route == kHealth) {
    faults_.check_health(*models_);
    return json_response(object({{"status", "ok"}}));
  }
  const Catalog& catalog = models_->catalog();
  if (route == kMetrics)
    return {.type = "text/plain; version=0.0.4", .body = metrics_.report(in_flight_, catalog.memory->figures())};
  if (route == kModels) return json_response(list_models(catalog, vendor_of(request)));
  if (route == kOneModel) {
    const ModelName& named = catalog.choose(model_name_in(request.path), Purpose::any);
    return json_response(describe_model(catalog, named, vendor_of(request)));
  }
  if (route == kOllamaVersionRoute) return json_response(ollama_version());
  if (route == kOllamaModels) return json_response(list_ollama_models(catalog));
  if (route == kOllamaLoaded) return json_response(list_loaded_models(*models_));
  if (probes_for_ollama(request)) return {.type = "text/plain; charset=utf-8", .body = "Ollama is running"};
  if (route == kPage) return *page_at(request.path);

  const std::string id = last_step_of(request.path);
  store_.erase(id);
  return json_response(object({{"id", id}, {"object", "response"}, {"deleted", true}}));
}

void Api::admit(HttpRequest request, const std::shared_ptr<Responder>& responder) {
  if (in_flight_ >= settings_.max_requests) {
    throw ApiError(
        429,
        fmt::format("the server is busy with {} requests; try again shortly, or raise --queue", settings_.max_requests),
        {}, "rate_limit_exceeded");
  }
  const auto exchange = std::make_shared<Exchange>(std::move(request), responder);
  ++in_flight_;
  try {
    threads_.run([this, exchange] { serve(*exchange); });
  } catch (const std::system_error&) {
    --in_flight_;
    throw ApiError(503, "the system will not let the server start another thread");
  }
}

void Api::serve(Exchange& exchange) {
  HttpResponse response;
  try {
    response = answer(exchange);
  } catch (const std::exception&) {
    const Fault fault = faults_.explain(std::current_exception());
    const std::optional<ApiError> stop = reason_to_stop(exchange);
    ApiError error = stop.value_or(fault.for_client);
    if (exchange.lease) error.context = exchange.lease->model().context;
    response = error_response(exchange.request, error);
    exchange.outcome = stop ? stop->what() : fault.for_log;
    if (exchange.streaming) exchange.write([&](Writer& writer) { writer.fail(error); });
  }
  log(exchange, response.status);
  metrics_.time_request(Clock::now() - exchange.arrival);
  response = finished(exchange.request, std::move(response));

  // First, so that the client finds its place free for the next request.
  response.memory = exchange.keep_only(response.body.size());
  --in_flight_;
  if (exchange.streaming) {
    exchange.responder->close_stream(std::move(response.memory));
  } else {
    exchange.responder->send(std::move(response));
  }
}

void Api::read(Exchange& exchange, const StopCheck& should_stop) {
  HttpRequest& request = exchange.request;
  request.memory.resize(request.body.size(), should_stop);  // Its start may have come together with the headers.
  exchange.input = MemoryMeter(request.account, "reading this request", should_stop);
  const Dialect& dialect = *dialect_at(route_of(request.path));
  ModelLease& lease = exchange.lease.emplace(*models_, dialect.purpose, request.account, should_stop);
  Context context{lease.model(),
                  store_,
                  exchange.warnings,
                  exchange.input,
                  settings_.defaults,
                  &models_->catalog(),
                  [&lease](std::string_view name) { lease.choose(name); }};
  exchange.parsed = dialect.read(request, context);
  if (exchange.parsed.keep_alive) lease.keep_alive_for(*exchange.parsed.keep_alive);
  exchange.input.set(exchange.parsed.bytes());
  exchange.parsed.request.should_stop = should_stop;
  exchange.parsed.request.account = request.account;
}

HttpResponse Api::answer(Exchange& exchange) {
  const StopCheck should_stop = [this, &exchange] { return reason_to_stop(exchange).has_value(); };
  exchange.output = MemoryMeter(exchange.request.account, "this response", should_stop);
  if (exchange.request.method != "POST")
    return {.body = store_.get_response(last_step_of(exchange.request.path), exchange.output)};

  read(exchange, should_stop);
  ParsedRequest& parsed = exchange.parsed;
  ModelLease& lease = *exchange.lease;
  if (parsed.needs_model) lease.acquire();

  const auto run = [&] {
    if (parsed.embedding) return embed(exchange, should_stop);
    if (!parsed.respond) check_room_for_scores(parsed, lease.model().context);
    if (parsed.prepare) parsed.prepare(parsed);
    parsed.prepare = nullptr;
    return parsed.respond ? parsed.respond(parsed.request, exchange.output) : generate(exchange);
  };
  const auto run_with_all_memory = [&] {
    try {
      return run();
    } catch (const TooLargeError&) {
      if (exchange.accepted || !lease.acquire_alone()) throw;
    }
    return run();
  };
  try {
    return run_with_all_memory();
  } catch (const Error& error) {
    const bool may_mend = may_be_about_a_file(error) && !exchange.accepted;
    if (!may_mend || !leave_out_unreadable_files(parsed.request, lease.model(), exchange.warnings)) throw;
  }
  return run();
}

HttpResponse Api::generate(Exchange& exchange) {
  ParsedRequest& parsed = exchange.parsed;
  Request& request = parsed.request;
  parsed.writer->write_only(parsed.stream ? Writer::Form::stream : Writer::Form::whole);
  request.on_call_delta = [&](const CallDelta& delta) {
    models_->note_progress();
    note_output(exchange);
    exchange.expect(delta);
    exchange.write([&](Writer& writer) { writer.take(delta); });
  };
  const std::optional<uint64_t> seed = request.sampling.seed;
  for (size_t index = 0; index < (1 + parsed.more_prompts.size()) * parsed.samples; ++index) {
    const size_t sample = index % parsed.samples;
    if (index > 0 && sample == 0) request.prompt = std::move(parsed.more_prompts[index / parsed.samples - 1]);
    if (seed) request.sampling.seed = *seed + sample;

    const auto& run = parsed.generate ? parsed.generate : exchange.lease->model().generate;
    Reply reply = run(request, [&](const Event& event) { relay(exchange, event); });
    const Stats& stats = reply.stats;
    metrics_.count_answer(stats);
    if (reply.finish_reason == FinishReason::cancelled) throw Error(ErrorKind::cancelled, "cancelled");
    exchange.outcome = fmt::format("prompt {} tokens ({} cached), answer {} at {:.1f} tokens/s", stats.prompt_tokens,
                                   stats.cached_tokens, stats.generated_tokens, stats.decode_tps);
    if (parsed.keeps_stop_text && !reply.stop_text.empty()) {
      relay(exchange, TextDelta{reply.stop_text});
      reply.text += reply.stop_text;
    }
    exchange.write([&](Writer& writer) { writer.end(reply); });
  }
  HttpResponse response;
  exchange.write([&](Writer& writer) { response = writer.finish(); });
  return response;
}

HttpResponse Api::embed(Exchange& exchange, const StopCheck& should_stop) {
  ParsedEmbeddings& parsed = *exchange.parsed.embedding;
  exchange.output.set(parsed.bytes);

  std::vector<Embeddings> results;
  int inputs = 0;
  int64_t tokens = 0;
  for (auto& [parameter, request] : parsed.requests) {
    request.should_stop = should_stop;
    request.account = exchange.request.account;
    try {
      results.push_back(exchange.lease->model().embed(request));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::context) throw;
      throw ApiError(400, fmt::format("in `{}`, {}", parameter, error.what()), parameter, ApiError(error).code);
    }
    inputs += static_cast<int>(request.inputs.size());
    for (const int count : results.back().tokens) tokens += count;
  }
  metrics_.count_embeddings(inputs, tokens);
  exchange.outcome = fmt::format("embedded {} input{}, {} tokens", inputs, inputs == 1 ? "" : "s", tokens);
  return {.body = parsed.write(parsed, results, tokens)};
}

std::optional<ApiError> Api::reason_to_stop(const Exchange& exchange) const {
  if (exchange.responder->gone()) return ApiError(kClientLeft, "the client left");
  if (Clock::now() >= cancel_time_.load()) return ApiError(503, "the server is shutting down");
  if (Clock::now() < exchange.arrival + settings_.answer_time) return std::nullopt;
  return ApiError(504, fmt::format("the answer took too long; {}, or raise --timeout",
                                   exchange.parsed.embedding ? "send fewer inputs" : "ask for fewer tokens"));
}

void Api::relay(Exchange& exchange, const Event& event) {
  models_->note_progress();
  if (const auto* warning = std::get_if<Warning>(&event)) exchange.warnings.emplace_back(warning->text);
  if (std::holds_alternative<Progress>(event)) {
    if (Clock::now() < exchange.last_progress + kProgressInterval) return;
    exchange.last_progress = Clock::now();
  }
  if (is_output(event)) note_output(exchange);
  exchange.expect(event);  // First, so that a refusal can still have its status.
  if (std::holds_alternative<Accepted>(event) && !std::exchange(exchange.accepted, true) && exchange.parsed.stream) {
    open_stream(exchange);
  }
  exchange.write([&](Writer& writer) { writer.take(event); });
}

void Api::open_stream(Exchange& exchange) {
  HttpResponse head{.type = std::string(exchange.parsed.writer->stream_type()),
                    .headers = {{"X-Accel-Buffering", "no"}}};
  access_.add_cors_headers(exchange.request, head);
  exchange.streaming = true;
  exchange.responder->open_stream(std::move(head), [weak = exchange.weak_from_this()] {
    if (const std::shared_ptr<Exchange> open = weak.lock()) open->write(&Writer::keep_alive);
  });
}

void Api::note_output(Exchange& exchange) {
  if (!std::exchange(exchange.answering, true)) metrics_.time_first_token(Clock::now() - exchange.arrival);
}

void Api::log(const Exchange& exchange, int status) {
  if (!settings_.log) return;
  const std::lock_guard lock(logging_);
  for (const std::string& warning : exchange.warnings) {
    if (warned_.size() == kMaxRemembered) warned_.clear();
    if (warned_.insert(warning).second) settings_.log("warning: " + warning);
  }
  std::string line = fmt::format("{} {}", status, exchange.request.path);
  if (exchange.lease && exchange.parsed.needs_model && status == 200) line += " by " + exchange.lease->model().name;
  if (!exchange.outcome.empty()) line += ": " + exchange.outcome;
  std::ranges::replace_if(
      line, [](unsigned char byte) { return byte < ' '; }, ' ');
  settings_.log(line);
}

}  // namespace gemlet::server
