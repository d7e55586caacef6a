#include "model/towers/patches.h"

#include <algorithm>

#include "base/fail.h"

namespace gemlet {

Patches::Patches(const Pixels& pixels, const VisionConfig& config) : pixels_(pixels), config_(config) {
  const int cell = config.cell_size();
  if (pixels.width < cell || pixels.height < cell || pixels.width % cell != 0 || pixels.height % cell != 0 ||
      pixels.rgb.size() != size_t{3} * pixels.width * pixels.height) {
    fail(ErrorKind::usage,
         "a picture for the model must be RGB with sides that are multiples of {}, not {}x{} in {} bytes", cell,
         pixels.height, pixels.width, pixels.rgb.size());
  }
  if (std::max(across(), down()) > config.positions || int64_t{across()} * down() > TowerOps::kMaxPatches) {
    fail(ErrorKind::media,
         "a picture of {}x{} is too large for the model, which takes {} pixels a side and {} in all; lower "
         "--image-tokens or --image-size",
         pixels.height, pixels.width, config.positions * config.patch_size,
         TowerOps::kMaxPatches * config.patch_size * config.patch_size);
  }
}

void Patches::cut(int patch, float black, bool channels_first, float* out) const {
  const ptrdiff_t side = config_.patch_size;
  const auto level = [black, step = (1 - black) / 255](uint8_t value) {
    return static_cast<float>(value) * step + black;
  };
  for (ptrdiff_t y = 0; y < side; ++y) {
    const uint8_t* line = &pixels_.rgb[3 * ((patch / across() * side + y) * pixels_.width + patch % across() * side)];
    if (channels_first) {
      for (ptrdiff_t channel = 0; channel < 3; ++channel) {
        for (ptrdiff_t x = 0; x < side; ++x) out[(channel * side + y) * side + x] = level(line[3 * x + channel]);
      }
    } else {
      std::transform(line, line + 3 * side, out + 3 * side * y, level);
    }
  }
}

// A few patches at a time stay in the processor's cache on their way.
Tensor Patches::upload(TowerPass& pass, RowRange tile, float black) const {
  const Tensor out = pass.scratch.tensor(tile.count, config_.patch_values());
  const auto fill = [&](float zero, bool channels_first) {
    std::vector<float> values;
    for (int first = 0; first < out.rows; first += kPatchesAtOnce) {
      const Tensor band = out.slice({first, std::min(kPatchesAtOnce, out.rows - first)});
      values.resize(static_cast<size_t>(band.rows) * band.cols);
      for (int row = 0; row < band.rows; ++row) {
        cut(tile.first + first + row, zero, channels_first, &values[static_cast<size_t>(row) * band.cols]);
      }
      pass.upload(values, band);
    }
  };
  if (const Stage input{"pixel_values"}; pass.tap && pass.tap->wants(input)) {
    fill(0, /*channels_first=*/false);
    pass.tap->record(input, tile.first, out);
  }
  fill(black, config_.channels_first);
  return out;
}

void Patches::add_positions(TowerPass& pass, const std::string& table, Tensor x) const {
  const ScratchScope temporaries(pass.scratch);
  const StoredTensor& stored = pass.weights.stored(table);
  const auto read_axis = [&](int axis, int count) {
    const Tensor out = pass.scratch.tensor(count, x.cols);
    for (int position = 0; position < count; ++position) {
      const int row = config_.axes_first ? axis * config_.positions + position : 2 * position + axis;
      pass.upload(stored.slice_rows(row, 1).read_values(), out.slice({position, 1}));
    }
    return out;
  };
  pass.ops.add_positions({x, across()}, read_axis(0, across()), read_axis(1, down()));
}

}  // namespace gemlet
