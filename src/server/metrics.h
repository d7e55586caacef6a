#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>

#include "server/settings.h"

namespace gemlet::server {

// What the server has done so far. Any thread may use it.
class Metrics {
 public:
  // `route` must be one of a few fixed names, never a client's text.
  void count_response(std::string_view route, int status);
  void count_answer(const Stats& stats);
  void count_embeddings(int inputs, int64_t tokens);
  void time_first_token(Clock::duration time);
  void time_request(Clock::duration time);

  // In Prometheus's text format.
  std::string report(int requests_in_flight, const MemoryLedger::Figures& memory) const;

 private:
  struct Histogram {
    static constexpr std::array kBounds = {0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0};  // Seconds.

    void add(Clock::duration time);
    std::string report(std::string_view name, std::string_view help) const;

    std::array<uint64_t, kBounds.size()> within{};
    uint64_t count = 0;
    double sum = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::pair<std::string_view, int>, uint64_t> responses_;
  uint64_t prompt_tokens_ = 0;
  uint64_t cached_tokens_ = 0;
  uint64_t generated_tokens_ = 0;
  uint64_t embeddings_ = 0;
  Stats latest_;
  Histogram first_token_;
  Histogram requests_;
};

}  // namespace gemlet::server
