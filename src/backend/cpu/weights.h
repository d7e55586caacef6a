// The CPU back end's weights. It reads them where they lie, in the checkpoint's files, and copies nothing.
#pragma once

#include <vector>

#include "backend/cpu/expert_mixer.h"
#include "os/pages.h"

namespace gemlet::cpu {

// Keeps tensors mapped. Arrays that overlap in their file, as fused or interleaved experts do, share one mapping.
class Mappings {
 public:
  explicit Mappings(std::initializer_list<const StoredTensor*> tensors);

  // One of those tensors, or one expert of it.
  Matrix view(const StoredTensor& tensor) const;

 private:
  struct Mapping {
    const File* file;
    uint64_t offset;
    uint64_t end;
    MappedRange range;
  };

  std::vector<Mapping> mappings_;
};

// A table that stays on disk and is read by row.
struct Table : Weight {
  explicit Table(StoredTensor tensor) : stored(std::move(tensor)) {
    rows = stored.rows;
    cols = stored.cols;
  }

  // Lets the drive fetch many rows at once, rather than one for each `read_row`.
  virtual void prefetch(std::span<const int32_t> ids) const;

  // Decodes at least the first `count` values of a row, and at most the whole row.
  virtual void read_row(int row, int count, float* out) const;

  StoredTensor stored;
};

struct MappedMatrix : Table {
  explicit MappedMatrix(const StoredTensor& tensor)
      : Table(tensor), mappings({&tensor}), matrix(mappings.view(tensor)) {}

  void prefetch(std::span<const int32_t> /*ids*/) const override {}
  void read_row(int row, int count, float* out) const override;

  Mappings mappings;
  Matrix matrix;
  bool of_encoder = false;
};

struct MappedExperts : Weight {
  explicit MappedExperts(const StoredExperts& stored);

  Mappings mappings;
  std::vector<ExpertMatrices> experts;
};

}  // namespace gemlet::cpu
