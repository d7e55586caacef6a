#include "model/towers/patches.h"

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

std::vector<float> Patches::cut(RowRange tile, float black, bool channels_first) const {
  const ptrdiff_t side = config_.patch_size;
  const ptrdiff_t pixel_step = channels_first ? 1 : 3;
  const ptrdiff_t channel_step = channels_first ? side * side : 1;
  const float step = (1 - black) / 255;
  std::vector<float> values(static_cast<size_t>(tile.count) * config_.patch_values());
  float* out = values.data();
  for (int patch = tile.first; patch < tile.end(); ++patch, out += config_.patch_values()) {
    for (ptrdiff_t y = 0; y < side; ++y) {
      const uint8_t* line = &pixels_.rgb[3 * ((patch / across() * side + y) * pixels_.width + patch % across() * side)];
      for (ptrdiff_t x = 0; x < side; ++x) {
        for (int channel = 0; channel < 3; ++channel) {
          out[(y * side + x) * pixel_step + channel * channel_step] =
              static_cast<float>(line[3 * x + channel]) * step + black;
        }
      }
    }
  }
  return values;
}

Tensor Patches::upload(TowerPass& pass, RowRange tile, float black) const {
  const Tensor out = pass.scratch.tensor(tile.count, config_.patch_values());
  if (const Stage input{"pixel_values"}; pass.tap && pass.tap->wants(input)) {
    pass.upload(cut(tile, 0, /*channels_first=*/false), out);
    pass.tap->record(input, tile.first, out);
  }
  pass.upload(cut(tile, black, config_.channels_first), out);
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
