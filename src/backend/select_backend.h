#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "gemlet/options.h"

namespace gemlet {

// The back end that `options` ask for. If it is not the one that the user might expect, `notes` gets the reason.
// `formats` are those of the weights that it will be given, as far as they are known. `can_spare` tells whether the
// model still fits the host's memory beside so many bytes of a driver. If not, `auto` leaves a GPU that shares it
// unopened.
std::unique_ptr<Backend> select_backend(const Options& options, std::vector<std::string>& notes,
                                        std::span<const WeightFormat> formats = {},
                                        const std::function<bool(uint64_t)>& can_spare = {});

// For a model that was offered to the GPUs first.
std::unique_ptr<Backend> fall_back_to_cpu(const Options& options);

// A device, or one set of the CPU's kernels.
struct BackendStatus {
  std::string name;  // As --device or --isa takes it.
  bool is_usable = false;
  std::string detail;               // What it is, or why it cannot be used.
  bool is_asked_for = false;        // The options allow it.
  std::vector<std::string> gpus{};  // Those that it can choose among, numbered from 1.
};

// Tries every back end, in the order in which they are preferred.
std::vector<BackendStatus> survey_backends(const Options& options);

}  // namespace gemlet
