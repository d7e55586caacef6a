#include "model/probe.h"

#include <cmath>
#include <numbers>

namespace gemlet {
namespace {

// A tensor in memory of its own. Whoever gives it to an op must read a result before it goes away.
struct Spare {
  Spare(Backend& backend, int rows, int cols)
      : buffer(backend.allocate(sizeof(float) * rows * cols)),
        tensor{reinterpret_cast<float*>(buffer->data()), rows, cols, cols} {}

  Spare(Backend& backend, const std::vector<float>& values, int cols)
      : Spare(backend, static_cast<int>(values.size() / cols), cols) {
    backend.write(tensor.data, values.data(), sizeof(float) * values.size());
  }

  std::unique_ptr<Buffer> buffer;
  Tensor tensor;
};

float gelu(float x) {
  constexpr float kRootOfTwoOverPi = std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return 0.5F * x * (1 + std::tanh(kRootOfTwoOverPi * (x + 0.044715F * x * x * x)));
}

void turn(std::span<float> heads, int position, const LayerConfig& layer) {
  for (int n = 0; n < layer.rotated_pairs; ++n) {
    const float exponent = static_cast<float>(2 * n) / static_cast<float>(layer.head_dim);
    const float angle = static_cast<float>(position) * (1 / std::pow(layer.rope_base, exponent));
    const float cosine = std::cos(angle);
    const float sine = std::sin(angle);
    for (size_t first = n; first < heads.size(); first += layer.head_dim) {
      const size_t second = first + layer.head_dim / 2;
      const float u = heads[first];
      const float w = heads[second];
      heads[first] = u * cosine - w * sine;
      heads[second] = w * cosine + u * sine;
    }
  }
}

}  // namespace

void Probe::show(std::string_view name, Tensor x) const { offer(pass_.step.tap, stage(name), first_row_, x); }

void Probe::show_normed(std::string_view name, Tensor x, Norm norm, int width) const {
  if (x.rows > 0 && wanted(name)) record(name, normed(x, norm, width > 0 ? width : x.cols));
}

void Probe::show_turned(std::string_view name, Tensor heads, Norm norm, const LayerConfig& layer) const {
  if (!wanted(name)) return;
  Rows rows = normed(heads, norm, layer.head_dim);
  for (int row = 0; row < heads.rows; ++row) {
    turn(std::span(rows.values).subspan(static_cast<size_t>(row) * rows.cols, rows.cols), position_of(first_row_ + row),
         layer);
  }
  record(name, rows);
}

void Probe::show_product(std::string_view name, const Input& in, const Weight& weight) const {
  if (wanted(name)) record(name, product(in, weight));
}

void Probe::show_gelu_of_product(std::string_view name, const Input& in, const Weight& weight) const {
  if (!wanted(name)) return;
  Rows rows = product(in, weight);
  for (float& value : rows.values) value = gelu(value);
  record(name, rows);
}

void Probe::show_unscaled_rows(std::string_view name, const Weight& table) const {
  if (!wanted(name)) return;
  const Spare out(pass_.backend, pass_.x.rows, table.cols);
  pass_.backend.lookup(table, pass_.step.tokens, 1, out.tensor);
  record(name, read(out.tensor));
}

void Probe::show_integers(std::string_view name, const int32_t* values, int rows, int cols) const {
  if (!wanted(name)) return;
  std::vector<int32_t> integers(static_cast<size_t>(rows) * cols);
  pass_.backend.read(integers.data(), values, sizeof(int32_t) * integers.size());
  record(name, {{integers.begin(), integers.end()}, cols});
}

int Probe::position_of(int row) const {
  const SequenceRows* sequence = pass_.step.sequences.data();
  for (; row >= sequence->span.rows; ++sequence) row -= sequence->span.rows;
  return sequence->span.first_position + row;
}

Probe::Rows Probe::read(Tensor x) const {
  assert(x.stride == x.cols);
  Rows rows{std::vector<float>(static_cast<size_t>(x.rows) * x.cols), x.cols};
  pass_.backend.read(rows.values.data(), x.data, sizeof(float) * rows.values.size());
  return rows;
}

Probe::Rows Probe::normed(Tensor x, Norm norm, int width) const {
  const Spare copy(pass_.backend, read(x).values, x.cols);
  pass_.backend.normalize(copy.tensor.split_rows(width), norm);
  return read(copy.tensor);
}

Probe::Rows Probe::product(const Input& in, const Weight& weight) const {
  const Spare out(pass_.backend, in.x.rows, weight.rows);
  pass_.project(in, first_row_, weight, out.tensor);
  return read(out.tensor);
}

void Probe::record(std::string_view name, const Rows& rows) const {
  const Spare copy(pass_.backend, rows.values, rows.cols);
  pass_.backend.synchronize();
  show(name, copy.tensor);
}

}  // namespace gemlet
