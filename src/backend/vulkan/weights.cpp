#include "backend/vulkan/weights.h"

#include <algorithm>

#include "base/dequantize.h"
#include "base/grids.h"

namespace gemlet::vulkan {
namespace {

constexpr int kLookupRows = 4096;

struct LookupArgs {
  Tensor result;
  Address matrix;
  const int32_t* ids;
  float scale;
};

std::array<uint64_t, 4> plane_starts(const StoredTensor& stored) {
  std::array<uint64_t, 4> starts{};
  for (size_t i = 0; const StoredTensor::Plane& plane : stored.planes()) {
    starts[i + 1] = round_up(starts[i] + plane.row_bytes * stored.rows, 16);
    ++i;
  }
  return starts;
}

Matrix packed_at(const StoredTensor& stored, Address address) {
  const std::array starts = plane_starts(stored);
  return stored.at(address.as_operand(), (address + starts[1]).as_operand(), (address + starts[2]).as_operand());
}

uint64_t records_bytes(int count) { return round_up(sizeof(MatrixRecord) * count, 256); }

}  // namespace

uint64_t packed_bytes(const StoredTensor& stored) { return plane_starts(stored).back(); }

uint64_t LoadedStack::bytes(const StoredTensor& stored) {
  return records_bytes(stored.count) + packed_bytes(stored) * stored.count + kOverreadBytes;
}

LoadedStack::LoadedStack(Context& context, const StoredTensor& stored)
    : buffer(context, bytes(stored)),
      matrices{buffer.address(), stored.format.encoding, stored.rows, buffer.address() + records_bytes(stored.count)} {
  rows = stored.rows;
  cols = stored.cols;
}

Uploader::Uploader(Context& context) : context_(context) {
  std::vector<float> levels(std::begin(kIq4Levels), std::end(kIq4Levels));
  levels.insert(levels.end(), std::begin(kFp4Levels), std::end(kFp4Levels));
  std::map<Encoding, size_t> starts = {
      {Encoding::iq4_nl, 0}, {Encoding::iq4_xs, 0}, {Encoding::mxfp4, 16}, {Encoding::nvfp4, 16}};
  for (const auto& [encoding, grid] : {std::pair(Encoding::iq2_xxs, &kIq2XxsGrid),
                                       {Encoding::iq2_xs, &kIq2XsGrid},
                                       {Encoding::iq2_s, &kIq2SGrid},
                                       {Encoding::iq3_xxs, &kIq3XxsGrid},
                                       {Encoding::iq3_s, &kIq3SGrid}}) {
    starts[encoding] = levels.size();
    for (int i = 0; i < grid->size * grid->width; ++i) {
      levels.push_back(static_cast<float>(grid->magnitude(i / grid->width, i % grid->width)) /
                       static_cast<float>(grid->divisor));
    }
  }
  const float* sent = tables_.send<float>(levels);
  for (const auto& [encoding, start] : starts) levels_[encoding] = Address(sent + start);
}

MatrixRecord Uploader::describe(const Matrix& matrix) const {
  const WeightFormat& format = matrix.format;
  const auto levels = levels_.find(format.encoding);
  return {Address(matrix.data),
          Address(matrix.scales),
          Address(matrix.biases),
          levels != levels_.end() ? levels->second : Address(),
          matrix.global_scale,
          static_cast<uint32_t>(format.row_bytes(matrix.cols)),
          static_cast<uint32_t>(format.scale_row_bytes(matrix.cols)),
          format.bits,
          format.group,
          static_cast<int32_t>(format.scale_type)};
}

std::unique_ptr<LoadedStack> Uploader::load(const StoredTensor& stored) {
  auto stack = std::make_unique<LoadedStack>(context_, stored);
  uint8_t* const mapped = stack->buffer.mapped();
  std::vector<MatrixRecord> records;
  for (int i = 0; i < stored.count; ++i) {
    const uint64_t offset = records_bytes(stored.count) + packed_bytes(stored) * i;
    records.push_back(
        describe(upload(stored.expert(i), stack->buffer.address() + offset, mapped ? mapped + offset : nullptr)));
  }
  context_.queue.write(stack->buffer.address(), records.data(), sizeof(MatrixRecord) * records.size());
  return stack;
}

Matrix Uploader::upload(const StoredTensor& stored, Address address, uint8_t* mapped) {
  const std::array starts = plane_starts(stored);
  for (size_t i = 0; const auto& [extent, row_bytes] : stored.planes()) {
    const uint64_t start = starts[i++];
    const uint64_t bytes = row_bytes * stored.rows;
    for (uint64_t done = 0; done < bytes; done += Context::kStagingBytes) {
      const uint64_t piece = std::min(Context::kStagingBytes, bytes - done);
      extent.file->read(extent.offset + done, mapped ? std::span(mapped + start + done, piece)
                                                     : context_.queue.stage(address + start + done, piece));
    }
  }
  return packed_at(stored, address);
}

void Uploader::look_up(const Weight& table, std::span<const int32_t> ids, float scale, Tensor out) {
  const auto* on_disk = dynamic_cast<const TableOnDisk*>(&table);
  const int most_rows =
      on_disk ? std::clamp<int>(Context::kStagingBytes / packed_bytes(on_disk->stored.slice_rows(0, 1)), 1, kLookupRows)
              : kLookupRows;
  for (int first = 0; first < out.rows; first += most_rows) {
    const Tensor part = out.slice({first, std::min(most_rows, out.rows - first)});
    if (on_disk) {
      look_up_on_disk(on_disk->stored, ids.subspan(first, part.rows), scale, part);
    } else {
      look_up(static_cast<const LoadedStack&>(table).matrices, ids_.send(ids.subspan(first, part.rows)), scale, part);
    }
  }
}

void Uploader::look_up(const Matrices& matrix, const int32_t* ids, float scale, Tensor out) {
  context_.queue.dispatch({"lookup", {static_cast<int32_t>(matrix.encoding)}}, {divide_up(out.cols, 4 * 64), out.rows},
                          LookupArgs{out, matrix.records, ids, scale});
}

// The leading columns of those rows go to the GPU as they are stored, and make a small matrix there.
void Uploader::look_up_on_disk(const StoredTensor& table, std::span<const int32_t> ids, float scale, Tensor out) {
  StoredTensor small = table.slice_rows(0, out.rows);
  small.cols = round_up(out.cols, table.format.block_values());
  const Address record(rows_.reserve<uint8_t>(LoadedStack::bytes(small)));
  const Address address = record + records_bytes(1);
  const std::array starts = plane_starts(small);
  for (size_t i = 0; i < 3; ++i) {
    const auto [extent, stored_bytes] = table.planes()[i];
    const uint64_t bytes = small.planes()[i].row_bytes;
    if (bytes == 0) continue;
    for (const int32_t id : ids) extent.file->prefetch(extent.offset + stored_bytes * id, bytes);
    const std::span staged = context_.queue.stage(address + starts[i], bytes * ids.size());
    for (size_t row = 0; row < ids.size(); ++row) {
      extent.file->read(extent.offset + stored_bytes * ids[row], staged.subspan(bytes * row, bytes));
    }
  }
  const MatrixRecord described = describe(packed_at(small, address));
  context_.queue.overlap_next();
  context_.queue.write(record, &described, sizeof described);
  look_up({record, table.format.encoding}, nullptr, scale, out);
}

}  // namespace gemlet::vulkan
