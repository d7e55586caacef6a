#pragma once

#include "backend/backend.h"

namespace gemlet {

// A back end that passes everything on to another. One that changes only a few ops derives from it.
class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(Backend& inner) : inner_(inner) {}

  const BackendTraits& traits() const override { return inner_.traits(); }

  std::unique_ptr<Buffer> allocate(uint64_t bytes) override { return inner_.allocate(bytes); }
  void write(void* destination, const void* host, size_t bytes) override { inner_.write(destination, host, bytes); }
  void read(void* host, const void* source, size_t bytes) override { inner_.read(host, source, bytes); }
  void copy(void* destination, const void* source, size_t bytes) override { inner_.copy(destination, source, bytes); }
  void flush() override { inner_.flush(); }
  void synchronize() override { inner_.synchronize(); }
  void read_aside(void* host, const void* source, size_t bytes) override { inner_.read_aside(host, source, bytes); }
  void write_aside(void* to, const void* host, size_t bytes) override { inner_.write_aside(to, host, bytes); }
  std::optional<uint64_t> device_bytes() const override { return inner_.device_bytes(); }

  std::unique_ptr<Weight> load_matrix(const StoredTensor& stored) override { return inner_.load_matrix(stored); }
  std::unique_ptr<Weight> load_table(const StoredTensor& stored) override { return inner_.load_table(stored); }
  std::unique_ptr<Weight> load_experts(const StoredExperts& stored) override { return inner_.load_experts(stored); }
  std::unique_ptr<ExpertSlots> make_slots(std::vector<StoredExperts> layers, int count) override {
    return inner_.make_slots(std::move(layers), count);
  }
  std::unique_ptr<Weight> load_encoder_matrix(const StoredTensor& stored) override {
    return inner_.load_encoder_matrix(stored);
  }
  void forget(const StoredTensor& stored) override { inner_.forget(stored); }

  std::shared_ptr<void> pin(const File& copy) override { return inner_.pin(copy); }
  std::vector<std::unique_ptr<Weight>> stream_matrices(std::span<const StoredTensor> copies) override {
    return inner_.stream_matrices(copies);
  }

  uint64_t loaded_bytes(const StoredTensor& stored) const override { return inner_.loaded_bytes(stored); }
  uint64_t slot_bytes(const StoredExperts& stored) const override { return inner_.slot_bytes(stored); }
  uint64_t streamed_bytes(std::span<const StoredTensor> stored) const override { return inner_.streamed_bytes(stored); }
  uint64_t workspace_bytes(const StepSize& step) const override { return inner_.workspace_bytes(step); }
  void discard_workspace() override { inner_.discard_workspace(); }

  void begin_step(std::span<const Span> spans) override { inner_.begin_step(spans); }
  void lookup(const Weight& table, std::span<const int32_t> ids, float scale, Tensor out) override {
    inner_.lookup(table, ids, scale, out);
  }
  void lookup_chosen(const Weight& table, const int32_t* ids, float scale, Tensor out) override {
    inner_.lookup_chosen(table, ids, scale, out);
  }
  void normalize(Tensor x, Norm norm) override { inner_.normalize(x, norm); }
  void add_normed(Tensor x, Tensor branch, Norm norm, float scale) override {
    inner_.add_normed(x, branch, norm, scale);
  }
  void project(const Input& in, std::span<const Projection> projections) override { inner_.project(in, projections); }
  void project_clusters(Tensor x, const Weight& weight, const Clusters& clusters, Tensor out) override {
    inner_.project_clusters(x, weight, clusters, out);
  }
  void project_gated(const Input& in, const Weight& gate, const Weight& up, Tensor out) override {
    inner_.project_gated(in, gate, up, out);
  }
  void project_gated(const Input& in, const Weight& gate, Tensor factor, Tensor out) override {
    inner_.project_gated(in, gate, factor, out);
  }
  void add_low_rank(const Input& in, std::span<const LowRankProjection> projections) override {
    inner_.add_low_rank(in, projections);
  }
  void stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                  std::optional<Norm> value_norm) override {
    inner_.stage_keys(layer, first_row, keys, key_norm, values, value_norm);
  }
  void attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out) override {
    inner_.attend(layer, first_row, queries, query_norm, out);
  }
  void commit_keys(const AttentionLayer& layer) override { inner_.commit_keys(layer); }
  void route(Tensor scores, const float* expert_scales, Routing out) override {
    inner_.route(scores, expert_scales, out);
  }
  void mix_experts(const Mixture& mixture, const Weight& experts) override { inner_.mix_experts(mixture, experts); }
  void mix_experts(const Mixture& mixture, ExpertSlots& slots, ExpertFeed& feed) override {
    inner_.mix_experts(mixture, slots, feed);
  }
  void rank(Tensor logits, std::span<Ranking> rankings) override { inner_.rank(logits, rankings); }
  void choose_tokens(Tensor logits, int32_t* ids) override { inner_.choose_tokens(logits, ids); }

  TowerOps& tower_ops() override { return inner_.tower_ops(); }

 protected:
  Backend& inner_;
};

}  // namespace gemlet
