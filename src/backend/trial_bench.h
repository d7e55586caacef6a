#pragma once

#include <random>
#include <vector>

#include "backend/backend.h"

namespace gemlet {

// Gives a trial the same inputs on any back end, and gathers its results.
class TrialBench {
 public:
  explicit TrialBench(Backend& its_backend) : backend(its_backend) {}

  template <class T>
  T* send(const std::vector<T>& values) {
    uint8_t* data = buffers_.emplace_back(backend.allocate(sizeof(T) * values.size()))->data();
    backend.write(data, values.data(), sizeof(T) * values.size());
    return reinterpret_cast<T*>(data);
  }

  Tensor draw(int rows, int cols, float size = 1);  // Between -size and size.
  Tensor blank(int rows, int cols);                 // NaNs, for an op to replace.
  Norm draw_norm(int cols, float size = 1) { return {draw(1, cols, size).data, 1e-6F}; }

  // Blocks of random bytes, of those whose values are moderate. Some have very small scales, as trained ones do.
  StoredTensor draw_weights(const WeightFormat& format, int rows, int cols, int count = 1);

  // As one result; or with a `width`, as one for each run of so many values.
  void keep(Tensor tensor, int width = 0);
  void keep(const int32_t* ids, int count);

  Backend& backend;
  std::vector<std::vector<float>> results;

 private:
  std::mt19937 random_{1};
  std::vector<std::unique_ptr<Buffer>> buffers_;
};

}  // namespace gemlet
