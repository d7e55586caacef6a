// Weights on the GPU keep the layout of their files, so that a drive can read experts straight into its memory.
#pragma once

#include <map>

#include "backend/gpu/table_on_disk.h"
#include "backend/vulkan/memory.h"

namespace gemlet::vulkan {

// Shaders read a few words past a matrix, or to the end of a run of 32 floats.
constexpr uint64_t kOverreadBytes = 256;

// A matrix as shaders find it.
struct MatrixRecord {
  Address data;  // Null for an expert that is not there.
  Address scales;
  Address biases;
  Address levels;  // What its codes stand for, in the formats that have a table.
  float global_scale = 1;
  uint32_t row_bytes = 0;
  uint32_t scale_row_bytes = 0;
  int32_t bits = 0;
  int32_t group = 0;
  int32_t scale_type = 0;
};

// One matrix, or one for each expert, all of one format and shape.
struct Matrices {
  Address records;  // A MatrixRecord for each.
  Encoding encoding = Encoding::f32;
  int rows = 0;
  Address first{};         // The data of the first, if it is always there.
  bool is_aligned = true;  // Each begins on a word.
};

struct LoadedStack : Weight {
  LoadedStack(Context& context, const StoredTensor& stored);

  // The records come first, and each matrix has `packed_bytes`.
  static uint64_t bytes(const StoredTensor& stored);

  DeviceBuffer buffer;
  Matrices matrices;
};

struct LoadedExperts : Weight {
  std::array<std::unique_ptr<LoadedStack>, 3> stacks;  // Gate, up and down.
  int count = 0;
};

// The planes of one matrix of a tensor, one after another.
uint64_t packed_bytes(const StoredTensor& stored);

// Brings stored weights to the GPU, and looks up their rows.
class Uploader {
 public:
  static constexpr uint64_t kWorkspaceBytes = 3 * Context::kStagingBytes;

  explicit Uploader(Context& context);

  // `matrix` has addresses of the GPU.
  MatrixRecord describe(const Matrix& matrix) const;

  std::unique_ptr<LoadedStack> load(const StoredTensor& stored);

  // Puts one matrix at `address`, behind the commands so far; or at once, if `mapped` gives the host's view of it.
  Matrix upload(const StoredTensor& stored, Address address, uint8_t* mapped = nullptr);

  void look_up(const Weight& table, std::span<const int32_t> ids, float scale, Tensor out);
  void look_up(const Matrices& matrix, const int32_t* ids, float scale, Tensor out);

 private:
  void look_up_on_disk(const StoredTensor& table, std::span<const int32_t> ids, float scale, Tensor out);

  Context& context_;
  Workspace tables_{context_};
  std::map<Encoding, Address> levels_;
  Workspace ids_{context_};
  Workspace rows_{context_};
};

}  // namespace gemlet::vulkan
