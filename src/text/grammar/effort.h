#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/memory_meter.h"
#include "base/numbers.h"

namespace gemlet::grammar {

// Of time, in steps of a few nanoseconds, and of memory for the grammar. The schemas of a request share one.
struct Allowance {
  size_t steps = 100'000'000;
  size_t bytes = 32 * kMiB;
};

// What the compiling of one schema has cost. Unions within intersections multiply, and so do the states of patterns.
// Going past a limit is a usage error.
class Effort {
 public:
  // Counts one level of recursion for as long as it lives.
  class Level {
   public:
    explicit Level(Effort& effort) : effort_(effort) {
      if (effort.depth_ == kMaxDepth) effort.give_up();
      ++effort.depth_;
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --effort_.depth_; }

   private:
    Effort& effort_;
  };

  // For as long as it lives, the work is on these patterns, and a refusal names them.
  class Patterns {
   public:
    Patterns(Effort& effort, std::vector<std::string_view> sources)
        : effort_(effort), outer_(std::exchange(effort.patterns_, std::move(sources))) {}
    Patterns(const Patterns&) = delete;
    Patterns& operator=(const Patterns&) = delete;
    ~Patterns() { effort_.patterns_ = std::move(outer_); }

   private:
    Effort& effort_;
    std::vector<std::string_view> outer_;
  };

  // `subject` starts each message about the schema. What stays in the grammar stays in `memory`, which may be null.
  Effort(std::string subject, Allowance allowance, MemoryMeter* memory)
      : subject_(std::move(subject)), allowance_(allowance), scratch_(memory), kept_(memory) {}

  const std::string& subject() const { return subject_; }
  Allowance spent() const {
    return {std::min(spent_.steps, allowance_.steps), std::min(spent_.bytes, allowance_.bytes)};
  }

  // `scratch_bytes` are freed once the schema is compiled.
  void spend(size_t steps, size_t scratch_bytes = 0) {
    spent_.steps += steps;
    scratch_bytes_ += scratch_bytes;
    if (spent_.steps > allowance_.steps || scratch_bytes_ > kMaxScratchBytes) give_up();
    if (scratch_bytes > 0) scratch_.add(kOverhead * scratch_bytes);
  }

  // For the schema's own tree, which has its own limits.
  void hold(uint64_t scratch_bytes) { scratch_.add(scratch_bytes); }

  // Call it once the schema has been compiled into a grammar that will be used.
  void finish() { kept_.keep(); }

  // Such as `the pattern "a"`; empty if the work is on none.
  std::string describe_patterns() const;

  // For what stays in the grammar.
  void keep(size_t bytes) {
    spent_.bytes += bytes;
    if (spent_.bytes > allowance_.bytes) give_up();
    kept_.add(kOverhead * bytes);
  }

 private:
  static constexpr size_t kMaxScratchBytes = 32 * kMiB;
  // The sizes that are spent leave out the allocator's headers, and the copying of containers that grow.
  static constexpr uint64_t kOverhead = 2;
  static constexpr int kMaxDepth = 256;

  [[noreturn]] void give_up() const;

  std::string subject_;
  Allowance allowance_;
  Allowance spent_{0, 0};
  MemoryMeter::Part scratch_;
  MemoryMeter::Part kept_;
  size_t scratch_bytes_ = 0;
  int depth_ = 0;
  std::vector<std::string_view> patterns_;
};

}  // namespace gemlet::grammar
