// What the op tests share: values on the host, their float64 reference arithmetic, and a way to and from a back end.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "backend/backends.h"
#include "gemlet/error.h"
#include "support/random_weights.h"

namespace gemlet {

using Values = std::vector<double>;
using Rows = std::vector<Values>;

constexpr float kEpsilon = 1e-6F;

inline double dot(const Values& a, const Values& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

inline Values normed(Values x, const Values& weight = {}) {
  const double factor = 1 / std::sqrt(dot(x, x) / static_cast<double>(x.size()) + kEpsilon);
  for (size_t i = 0; i < x.size(); ++i) x[i] *= factor * (weight.empty() ? 1 : weight[i]);
  return x;
}

inline Values times(const Rows& weight, const Values& x) {
  Values out;
  for (const Values& row : weight) out.push_back(dot(row, x));
  return out;
}

inline Values gelu_times(Values gate, const Values& factor) {
  for (size_t i = 0; i < gate.size(); ++i) {
    const double x = gate[i];
    gate[i] = 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) * factor[i];
  }
  return gate;
}

inline void add_scaled(Values& sum, const Values& x, double factor) {
  sum.resize(x.size());
  for (size_t i = 0; i < x.size(); ++i) sum[i] += x[i] * factor;
}

template <class Function>
Rows map_rows(const Rows& rows, Function function) {
  Rows out;
  for (const Values& row : rows) out.push_back(function(row));
  return out;
}

inline Rows rows_of(const std::vector<float>& values, int cols, int stride) {
  Rows rows;
  for (size_t first = 0; first < values.size(); first += stride)
    rows.emplace_back(&values[first], &values[first] + cols);
  return rows;
}

inline Rows decoded(const StoredTensor& tensor) { return rows_of(tensor.read_values(), tensor.cols, tensor.cols); }

// Relative RMS error; NaN if any value is.
inline double error_of(const Rows& actual, const Rows& expected) {
  double error = 0;
  double size = 0;
  for (size_t row = 0; row < expected.size(); ++row) {
    Values difference = actual.at(row);
    add_scaled(difference, expected[row], -1);
    error += dot(difference, difference);
    size += dot(expected[row], expected[row]);
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

class OpTest : public ::testing::TestWithParam<BackendCase> {
 protected:
  void SetUp() override {
    try {
      use_threads(3);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::device) throw;
      GTEST_SKIP() << error.what();
    }
  }

  // Starts afresh. Whatever was loaded must be gone.
  void use_threads(int threads) {
    buffers_.clear();
    backend = GetParam().make(threads);
  }

  Rows random_rows(int rows, int cols, float deviation = 1) {
    std::vector<float> values(static_cast<size_t>(rows) * cols);
    std::normal_distribution<float> normal(0, deviation);
    for (float& value : values) value = normal(random);
    return rows_of(values, cols, cols);
  }

  template <class T>
  T* upload(const std::vector<T>& values) {
    uint8_t* data = buffers_.emplace_back(backend->allocate(values.size() * sizeof(T)))->data();
    backend->write(data, values.data(), values.size() * sizeof(T));
    return reinterpret_cast<T*>(data);
  }

  Tensor upload_rows(const Rows& rows) {
    std::vector<float> values;
    for (const Values& row : rows) values.insert(values.end(), row.begin(), row.end());
    const int cols = static_cast<int>(rows.front().size());
    return {upload(values), static_cast<int>(rows.size()), cols, cols};
  }

  Norm upload_norm(const Values& weight) { return {upload_rows({weight}).data, kEpsilon}; }

  // Full of NaNs, which the op has to replace.
  Tensor output(int rows, int cols) { return upload_rows(Rows(rows, Values(cols, NAN))); }

  template <class T>
  std::vector<T> download(const T* data, size_t count) {
    std::vector<T> values(count);
    backend->read(values.data(), data, count * sizeof(T));
    return values;
  }

  Rows download(Tensor tensor) {
    return rows_of(download(tensor.data, tensor.row(tensor.rows - 1) + tensor.cols - tensor.data), tensor.cols,
                   tensor.stride);
  }

  std::unique_ptr<Backend> backend;
  RandomWeights weights;
  std::mt19937 random{2};

 private:
  std::vector<std::unique_ptr<Buffer>> buffers_;
};

#define GEMLET_ON_EVERY_BACKEND(Suite) \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::ValuesIn(backend_cases()), ::testing::PrintToStringParamName())

}  // namespace gemlet
