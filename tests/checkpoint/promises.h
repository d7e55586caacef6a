// What the engine relies on, whatever the file held. The property tests and the fuzzers share these checks.
#pragma once

#include <cmath>
#include <stdexcept>
#include <string_view>

#include "checkpoint/checkpoint.h"
#include "checkpoint/towers/towers.h"
#include "checkpoint/vocabulary.h"
#include "gemlet/error.h"

#define GEMLET_PROMISE(condition) ((condition) ? void() : throw std::logic_error("broken promise: " #condition))

namespace gemlet {

inline void check_promises(const Config& config) {
  GEMLET_PROMISE(config.vocabulary_size > 0 && config.hidden_size > 0 && config.max_context > 0);
  GEMLET_PROMISE(config.heads > 0 && config.rms_epsilon > 0 && config.logit_cap >= 0 && !config.layers.empty());
  GEMLET_PROMISE(config.experts_per_token <= std::min(config.experts, 16));
  GEMLET_PROMISE((config.experts > 0) == (config.experts_per_token > 0 && config.expert_width > 0));
  for (int index = 0; const LayerConfig& layer : config.layers) {
    GEMLET_PROMISE(layer.head_dim > 0 && layer.head_dim <= 512 && layer.head_dim % 32 == 0);
    GEMLET_PROMISE(layer.kv_heads > 0 && config.heads % layer.kv_heads == 0 && layer.window >= 0);
    GEMLET_PROMISE(layer.rotated_pairs > 0 && layer.rotated_pairs <= layer.head_dim / 2);
    GEMLET_PROMISE(layer.rope_base >= 1 && std::isfinite(layer.rope_base));
    GEMLET_PROMISE((layer.kv_donor == index) == (index < config.kv_owner_count()));
    const LayerConfig& donor = config.layers.at(layer.kv_donor);
    GEMLET_PROMISE(donor.kv_donor == layer.kv_donor && donor.window == layer.window);
    GEMLET_PROMISE(donor.head_dim == layer.head_dim && donor.kv_heads == layer.kv_heads);
    ++index;
  }
}

inline void check_promises(const decltype(Checkpoint::tensors)& tensors) {
  for (const auto& [name, tensor] : tensors) {
    GEMLET_PROMISE(tensor.count > 0 && tensor.rows > 0 && tensor.cols > 0);
    GEMLET_PROMISE(tensor.cols % tensor.format.block_values() == 0);
    const StoredTensor last = tensor.expert(tensor.count - 1);
    for (const StoredTensor::Plane& plane : last.planes()) {
      if (plane.row_bytes == 0) continue;
      GEMLET_PROMISE(plane.extent.offset + plane.row_bytes * tensor.rows <= plane.extent.file->size());
      GEMLET_PROMISE(tensor.count == 1 || plane.extent.expert_stride >= plane.row_bytes * tensor.rows);
    }
  }
}

inline void check_promises(const Checkpoint& checkpoint) {
  check_promises(checkpoint.config);
  for (const auto& ids : {checkpoint.generation.stop_ids, checkpoint.generation.suppressed_ids}) {
    for (const int32_t id : ids) GEMLET_PROMISE(id >= 0 && id < checkpoint.config.vocabulary_size);
  }
  check_promises(checkpoint.tensors);
}

inline void check_promises(const Adapter& adapter) {
  for (const auto& [name, factors] : adapter.matrices) {
    GEMLET_PROMISE(factors.rank() > 0 && factors.rank() <= 1024 && std::isfinite(factors.scale));
    GEMLET_PROMISE(factors.rank() * factors.outputs() == factors.b.rows * factors.b.cols);
    check_promises(decltype(Checkpoint::tensors){{"a", factors.a}, {"b", factors.b}});
  }
}

inline void check_promises(const Towers& towers) {
  if (towers.vision) {
    const VisionConfig& config = towers.vision->config;
    GEMLET_PROMISE(config.width > 0 && config.positions > 0 && config.cell_size() > 0 && config.rms_epsilon > 0);
    GEMLET_PROMISE(config.layers == 0 || (config.heads > 0 && config.head_dim % 8 == 0 && config.head_dim <= 256));
    check_promises(towers.vision->tensors);
  }
  if (towers.audio) {
    const AudioConfig& config = towers.audio->config;
    GEMLET_PROMISE(config.frame_values > 0 && config.logit_cap > 0 && config.rms_epsilon > 0);
    GEMLET_PROMISE(config.layers == 0 || (config.heads > 0 && config.width % (8 * config.heads) == 0));
    check_promises(towers.audio->tensors);
  }
}

inline void check_promises(const Vocabulary& vocabulary) {
  GEMLET_PROMISE(vocabulary.pieces.size() > 0 && vocabulary.merge_lefts.size() == vocabulary.merge_rights.size());
  for (size_t rank = 0; rank < vocabulary.merge_lefts.size(); ++rank) {
    GEMLET_PROMISE(!vocabulary.merge_lefts[rank].empty() && !vocabulary.merge_rights[rank].empty());
  }
  for (const AddedToken& token : vocabulary.added_tokens) {
    const size_t id = token.id;
    GEMLET_PROMISE(id < vocabulary.pieces.size() && !vocabulary.pieces[id].empty());
  }
}

// `read` must give a sound result, or refuse with one line that names a file in `folder`. Returns whether it read.
template <class Read>
bool reads_soundly(Read read, const std::filesystem::path& folder) {
  try {
    check_promises(read(folder));
    return true;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    GEMLET_PROMISE(message.find(folder.string()) != message.npos && message.find('\n') == message.npos);
    return false;
  }
}

}  // namespace gemlet
