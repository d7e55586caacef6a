#pragma once

#include <chrono>

#include "engine/runner.h"

namespace gemlet {

// Measures one call: first its prompt, up to the first sampled token, and then its decoding.
class Meter {
 public:
  explicit Meter(const Runner& runner) : runner_(runner), start_(now()), prompt_end_(start_), decode_start_(start_) {}

  void end_prompt(int tokens_read) {
    tokens_read_ = tokens_read;
    prompt_end_ = decode_start_ = now();
  }

  // Leaves out whatever has happened since the prompt.
  void start_decoding() { decode_start_ = now(); }

  Stats finish(int decode_steps, int length) const {
    const Mark end = now();
    Stats stats = runner_.machine_stats(length);
    stats.prefill_tps = per_second(tokens_read_, start_, prompt_end_);
    stats.decode_tps = per_second(decode_steps, decode_start_, end);
    if (!end.experts) return stats;

    stats.disk_read_bytes =
        end.experts->bytes_read + end.experts->bytes_wasted - start_.experts->bytes_read - start_.experts->bytes_wasted;
    stats.decode_read_bytes = end.experts->bytes_read - decode_start_.experts->bytes_read;
    const auto hits = static_cast<double>(end.experts->hits - decode_start_.experts->hits);
    const auto misses = static_cast<double>(end.experts->misses - decode_start_.experts->misses);
    if (decode_steps > 0) stats.expert_hit_rate = hits / (hits + misses);
    if (const uint64_t on_cpu = end.experts->left_out - decode_start_.experts->left_out; on_cpu > 0) {
      stats.expert_cpu_rate = static_cast<double>(on_cpu) / (hits + misses);
    }
    return stats;
  }

 private:
  struct Mark {
    std::chrono::steady_clock::time_point time;
    std::optional<ExpertPool::Counts> experts;
  };

  Mark now() const { return {std::chrono::steady_clock::now(), runner_.expert_counts()}; }

  static double per_second(int tokens, const Mark& from, const Mark& to) {
    return tokens > 0 ? tokens / std::chrono::duration<double>(to.time - from.time).count() : 0;
  }

  const Runner& runner_;
  Mark start_;
  Mark prompt_end_;
  Mark decode_start_;
  int tokens_read_ = 0;
};

}  // namespace gemlet
