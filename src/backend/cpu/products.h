#pragma once

#include <array>
#include <vector>

#include "backend/cpu/workers.h"
#include "backend/operands.h"

namespace gemlet::cpu {

// out = in · weightᵀ; or, given `up`, gelu of that times in · upᵀ.
struct Product {
  Input in;
  const int* picks = nullptr;  // Which row of `in` each row of `out` takes; null for the same one.
  const Matrix* weight = nullptr;
  const Matrix* up = nullptr;
  Tensor out;
  bool of_encoder = false;  // The weights came from Backend::load_encoder_matrix.
};

// Runs any number of independent products as one parallel loop, and prepares an input that they share only once.
class Products {
 public:
  // The most rows that a product may have.
  static constexpr int kMaxRows = kMaxRowsPerCall;

  explicit Products(Workers& workers) : workers_(workers) {}

  void run(std::span<const Product> products);
  void discard_workspace() { workspace_.discard(); }

 private:
  // Some input rows, as one kind of kernel takes them.
  struct Prepared {
    const Product* product;
    decltype(ProductKernel::prepare) prepare;
    size_t offset;  // In the workspace.
    int first_task;
  };

  // Some rows of a weight, with what it is to be multiplied by.
  struct Side {
    const Matrix* weight = nullptr;
    ProductKernel kernel{};
    size_t prepared_offset = 0;
    RowRange outputs;
  };

  // Every task takes some outputs from each side. The sides are equal parts of the weight; in a gated product each part
  // of the gate is followed by the same part of the up.
  struct Job {
    const Product* product;
    std::array<Side, kMaxStreams> sides;
    int side_count;
    bool in_streams;  // Whether one call of a kernel takes all the sides.
    int outputs_per_task;
    int first_task;
  };

  Job plan_job(const Product& product, int first_task, double task_weights);
  Side plan_side(const Product& product, const Matrix& weight);
  void prepare_row(const Prepared& prepared, int row, int thread) const;
  void multiply(const Job& job, int skipped, int thread) const;

  Workers& workers_;
  Workspace workspace_;
  uint8_t* memory_ = nullptr;
  std::vector<Prepared> prepared_;
  size_t prepared_bytes_ = 0;
  int prepared_rows_ = 0;
  std::vector<Job> jobs_;
};

}  // namespace gemlet::cpu
