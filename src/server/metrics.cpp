#include "server/metrics.h"

#include <fmt/format.h>

#include "os/machine.h"

namespace gemlet::server {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP gemlet_{0} {2}\n# TYPE gemlet_{0} {1}\n", name, type, help);
}

std::string single(std::string_view name, double value, std::string_view help) {
  return heading(name, name.ends_with("_total") ? "counter" : "gauge", help) +
         fmt::format("gemlet_{} {}\n", name, value);
}

}  // namespace

void Metrics::Histogram::add(Clock::duration time) {
  const double seconds = std::chrono::duration<double>(time).count();
  for (size_t index = 0; index < kBounds.size(); ++index) within[index] += seconds <= kBounds[index];
  ++count;
  sum += seconds;
}

std::string Metrics::Histogram::report(std::string_view name, std::string_view help) const {
  std::string text = heading(name, "histogram", help);
  for (size_t index = 0; index < kBounds.size(); ++index) {
    text += fmt::format("gemlet_{}_bucket{{le=\"{}\"}} {}\n", name, kBounds[index], within[index]);
  }
  return text + fmt::format("gemlet_{0}_bucket{{le=\"+Inf\"}} {1}\ngemlet_{0}_sum {2}\ngemlet_{0}_count {1}\n", name,
                            count, sum);
}

void Metrics::count_response(std::string_view route, int status) {
  const std::lock_guard lock(mutex_);
  ++responses_[{route, status}];
}

void Metrics::count_answer(const Stats& stats) {
  const std::lock_guard lock(mutex_);
  prompt_tokens_ += stats.prompt_tokens;
  cached_tokens_ += stats.cached_tokens;
  generated_tokens_ += stats.generated_tokens;
  latest_ = stats;
}

void Metrics::count_embeddings(int inputs, int64_t tokens) {
  const std::lock_guard lock(mutex_);
  embeddings_ += inputs;
  prompt_tokens_ += tokens;
}

void Metrics::time_first_token(Clock::duration time) {
  const std::lock_guard lock(mutex_);
  first_token_.add(time);
}

void Metrics::time_request(Clock::duration time) {
  const std::lock_guard lock(mutex_);
  requests_.add(time);
}

std::string Metrics::report(int requests_in_flight, const MemoryLedger::Figures& memory) const {
  const std::lock_guard lock(mutex_);
  std::string text = heading("requests_total", "counter", "Requests by how they ended; 499 if the client left.");
  for (const auto& [key, count] : responses_) {
    text += fmt::format("gemlet_requests_total{{route=\"{}\",status=\"{}\"}} {}\n", key.first, key.second, count);
  }
  text += single("requests_in_flight", requests_in_flight, "Requests being answered or waiting.");
  text += single("prompt_tokens_total", prompt_tokens_, "Tokens of prompts, and of what was embedded.");
  text += single("cached_tokens_total", cached_tokens_, "Tokens of prompts that were found in the cache.");
  text += single("generated_tokens_total", generated_tokens_, "Tokens of answers and reasoning.");
  text += single("embeddings_total", embeddings_, "Inputs that were embedded, for ranking too.");
  text += single("decode_tokens_per_second", latest_.decode_tps, "The speed of the latest answer.");
  text += single("kv_bytes", latest_.kv_bytes, "Cached keys and values, as of the latest answer.");
  text += single("peak_resident_bytes", peak_resident_bytes(), "The most memory that the process has held.");
  text += single("memory_capacity_bytes", memory.capacity, "The memory budget.");
  text += single("memory_fixed_bytes", memory.fixed, "Of the budget, what the program and the weights always take.");
  text += single("memory_model_bytes", memory.model, "Of the budget, what the model's caches and temporaries hold.");
  text += single("memory_requests_bytes", memory.requests, "Of the budget, what requests hold.");
  text += single("memory_request_limit_bytes", memory.request_limit(), "The most that one request can have.");
  text += single("memory_waiting", memory.waiting, "Reservations that wait for memory.");
  if (latest_.gpu_bytes) text += single("gpu_bytes", *latest_.gpu_bytes, "GPU memory, as of the latest answer.");
  text += first_token_.report("first_token_seconds", "From a request to the start of its answer.");
  return text + requests_.report("request_seconds", "From a request to the end of its answer.");
}

}  // namespace gemlet::server
