#pragma once

#include "backend/cpu/products.h"

namespace gemlet::cpu {

// Backend::add_low_rank. The first factor is a matrix like any other; the second is too narrow for their kernels.
class LowRankProducts {
 public:
  LowRankProducts(Workers& workers, Products& products) : workers_(workers), products_(products) {}

  void add(const Input& in, std::span<const LowRankProjection> projections);

 private:
  void shrink(const Input& in, std::span<const LowRankProjection> projections);

  Workers& workers_;
  Products& products_;
  std::vector<Matrix> parts_;
  std::vector<Product> batch_;
};

}  // namespace gemlet::cpu
