#include "gemlet/tensor_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/stop.h"
#include "base/tally.h"
#include "checkpoint/limits.h"
#include "checkpoint/listed_tensors.h"
#include "checkpoint/model_file.h"
#include "checkpoint/quantizers/quantizers.h"

namespace gemlet {
namespace {

constexpr int kPieceValues = 1 << 18;

struct Found {
  std::string name;
  StoredTensor stored;
  Shape shape;
};

Found of_text_model(const std::string& name, const StoredTensor& stored) {
  Shape shape{stored.cols};
  if (stored.rows > 1) shape.insert(shape.begin(), stored.rows);
  if (stored.count > 1) shape.insert(shape.begin(), stored.count);
  return {name, stored, shape};
}

std::string short_name(std::string_view name) {
  name = without_model_prefix(name);
  if (name.ends_with(".weight")) name.remove_suffix(std::string_view(".weight").size());
  return std::string(name);
}

// A matrix that MLX quantised outside the text model. Only the config gives the width of its rows.
Found of_mlx_module(const Checkpoint& checkpoint, const RawTensors& listed, const std::string& module) {
  const Metadata quantization = read_quantization(Metadata::read(checkpoint.path / "config.json"));
  const Metadata own = quantization.has_section(module) ? quantization.section(module) : quantization;
  Shape shape = listed.at(module + ".weight").shape;
  shape.back() = shape.back() * 32 / own.integer("bits", {2, 8});
  TensorSource source(checkpoint.path, listed, "");
  return {module, take_mlx_module(source, quantization, module, shape), shape};
}

Found of_listed(const Checkpoint& checkpoint, const RawTensors& listed, const std::string& name) {
  const RawTensor& raw = listed.at(name);
  const int64_t cols = raw.shape.empty() ? 1 : raw.shape.back();
  const auto values = static_cast<int64_t>(count_values(name, raw));
  if (values == 0 || cols > 1 << 24 || values / cols > 1 << 30) {
    refuse(raw.extent.file->path(), "tensor {} has the shape {}, which no weight has", printable(name),
           describe_shape(raw.shape));
  }
  if (raw.encoding && cols % WeightFormat{*raw.encoding}.block_values() == 0) {
    return {name, {{*raw.encoding}, 1, static_cast<int>(values / cols), static_cast<int>(cols), raw.extent}, raw.shape};
  }
  if (const auto* user = find_user(checkpoint, raw)) return of_text_model(user->first, user->second);
  if (raw.type == "U32" && raw.shape.size() == 2 && name.ends_with(".weight")) {
    return of_mlx_module(checkpoint, listed, name.substr(0, name.rfind('.')));
  }
  refuse(raw.extent.file->path(), "tensor {} has type {}, which gemlet does not read", printable(name),
         printable(raw.type));
}

[[noreturn]] void refuse_name(const Checkpoint& checkpoint, const RawTensors& listed, const std::string& wanted) {
  constexpr size_t kMostHints = 8;
  std::vector<std::string> hints;
  const auto consider = [&](const std::string& name) {
    if (hints.size() < kMostHints && name.find(wanted) != name.npos) hints.push_back(printable(name));
  };
  for (const auto& entry : checkpoint.tensors) consider(entry.first);
  if (hints.empty()) {
    for (const auto& entry : listed) consider(entry.first);
  }
  if (hints.empty()) hints = {"embed_tokens", "layers.0.self_attn.q_proj"};
  fail(ErrorKind::usage, "{} has no tensor '{}'; give a name such as {}", checkpoint.path.string(), printable(wanted),
       fmt::join(hints, ", "));
}

Found find_tensor(const Checkpoint& checkpoint, const std::string& name) {
  const std::string wanted = short_name(name);
  if (checkpoint.tensors.contains(wanted)) return of_text_model(wanted, checkpoint.tensor(wanted));
  const RawTensors listed = list_tensors(checkpoint);
  for (const auto& entry : listed) {
    if (short_name(entry.first) == wanted) return of_listed(checkpoint, listed, entry.first);
  }
  refuse_name(checkpoint, listed, wanted);
}

}  // namespace

TensorReport inspect_tensor(const std::filesystem::path& model, const std::string& name, const RowChoice& choose_rows,
                            const StopCheck& should_stop) {
  const Found found = find_tensor(open_checkpoint(model), name);
  const StoredTensor& stored = found.stored;
  TensorReport report{found.name, stored.format.name(), found.shape, stored.bytes()};
  for (const int index : choose_rows(stored.count * stored.rows)) {
    if (index < 0 || index >= stored.count * stored.rows) fail(ErrorKind::usage, "{} has no row {}", name, index);
    report.rows.push_back({index, stored.expert(index / stored.rows).slice_rows(index % stored.rows, 1).read_values()});
  }

  Tally tally;
  const int piece_rows = std::max(1, kPieceValues / stored.cols);
  for (int expert = 0; expert < stored.count; ++expert) {
    for (int first = 0; first < stored.rows; first += piece_rows) {
      throw_if_stopped(should_stop);
      tally.add(stored.expert(expert).slice_rows(first, std::min(piece_rows, stored.rows - first)).read_values());
    }
  }
  report.statistics = tally.statistics();
  return report;
}

}  // namespace gemlet
