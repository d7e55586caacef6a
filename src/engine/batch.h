#pragma once

#include <deque>

#include "engine/cache/prompt_store.h"
#include "engine/drafting/speculator.h"
#include "engine/sampling/token_picker.h"
#include "engine/setup.h"

namespace gemlet {

// The requests that share the model. Each turn either reads a chunk's worth of prompts or decodes for all the others.
// It is for one thread at a time.
class Batch {
 public:
  // After Finished, the batch has no more to do with the job.
  using Post = std::function<void(Job&, Output)>;

  // `turn_marker` is the token that opens a turn, if there is one.
  Batch(const Setup& setup, Runner& runner, std::optional<int32_t> turn_marker, Post post);

  void add(Job& job) { waiting_.push_back(&job); }
  void turn() noexcept;

 private:
  void drop_stopped();
  void admit();
  bool fits(const Job* newcomer) const;
  void begin(Job& job);
  void plan_waypoints(Job& job, int shared) const;
  void read_prompts(std::span<Job* const> jobs);
  void read_chunk(Job& job, int most_rows);
  void score_chunk(Job& job, RowRange positions);
  void pass_waypoint(Job& job);
  void decode_alone(Job& job);
  void decode_together(std::span<Job* const> jobs);
  std::optional<FinishReason> advance(Job& job, int row);
  void finish(Job& job, FinishReason reason, std::exception_ptr error = nullptr);
  void fail_with_current_error(Job& job);
  PromptStore::Warn warn(Job& job);

  const Setup& setup_;
  const MemoryPlan& plan_;
  Runner& runner_;
  std::optional<int32_t> turn_marker_;
  Post post_;
  TokenPicker picker_;
  Speculator speculator_;
  std::optional<PromptStore> store_;

  std::deque<Job*> waiting_;
  std::vector<Job*> running_;  // Oldest first.
  size_t chunks_read_ = 0;
  double owed_to_decoding_ = 0;  // Seconds.

  // The speculator's state is that of this job, if this is still the runner's latest step.
  const Job* drafting_for_ = nullptr;
  uint64_t drafting_step_ = 0;
};

}  // namespace gemlet
