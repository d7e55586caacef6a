#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/assistant.h"
#include "gemlet/options.h"

namespace gemlet {

// The drafter that the options name, checked against its target. No weights have been read.
struct DraftSource {
  bool off = true;  // Setting this is all it takes to do without.
  bool chosen_by_user = false;
  int fixed_depth = 0;                           // Drafts in every round; 0 to follow what pays.
  std::optional<AssistantCheckpoint> assistant;  // Without one, drafts come from lookup.
  int parallel = 0;                              // As in the options.

  // The most that have drafts in one step.
  int sequences(const Backend& backend) const;

  // What the drafter will take of the back end's memory.
  uint64_t bytes(const Backend& backend) const;

  std::string name() const;  // For people: "off", "lookup" or a path.
};

// Under "auto", an assistant that was merely found and cannot be used gets a line in `notes`, and lookup takes over.
DraftSource find_drafter(const Checkpoint& target, const Options& options, std::vector<std::string>& notes);

}  // namespace gemlet
