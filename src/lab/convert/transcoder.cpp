#include "lab/convert/transcoder.h"

#include "base/numbers.h"
#include "base/stop.h"
#include "checkpoint/model_file.h"
#include "lab/convert/affine.h"
#include "os/machine.h"

namespace gemlet {
namespace {

constexpr int kPieceValues = 1 << 17;
constexpr int kPiecesPerThread = 32;  // Between two reports of progress.

// Some rows of a matrix in a format: their values or codes, then any scales and biases. Each thread keeps its own.
class EncodedRows {
 public:
  void load(const StoredTensor& rows, const TextModule& module) {
    const StoredTensor result{module.format, 1, rows.rows, rows.cols};
    for (int i = 0; const StoredTensor::Plane& plane : result.planes())
      planes_[i++].resize(plane.row_bytes * rows.rows);

    if (module.format == rows.format) {
      for (int i = 0; const StoredTensor::Plane& plane : rows.planes()) {
        if (plane.row_bytes > 0) plane.extent.file->read(plane.extent.offset, planes_[i++]);
      }
    } else if (module.format.encoding == Encoding::f32) {
      rows.read_values(plane_as<float>(0));
    } else {
      values_.resize(static_cast<size_t>(rows.rows) * rows.cols);
      rows.read_values(values_.data());
      if (!quantize_affine(values_, module.format, planes_[0].data(), plane_as<uint16_t>(1), plane_as<uint16_t>(2))) {
        refuse_damaged(rows.data.file->path(), "tensor {} holds an infinity or a NaN", module.name);
      }
    }
  }

  std::string_view plane(size_t index) const { return bytes_of(planes_[index]); }

 private:
  template <class T>
  T* plane_as(int index) {
    return reinterpret_cast<T*>(planes_[index].data());
  }

  std::vector<float> values_;
  std::array<std::vector<uint8_t>, 3> planes_;
};

// [channels, taps] to [taps, channels]
std::string with_channels_last(std::string_view kernel, size_t channels, size_t value_bytes) {
  const size_t taps = kernel.size() / value_bytes / channels;
  std::string moved;
  for (size_t tap = 0; tap < taps; ++tap) {
    for (size_t channel = 0; channel < channels; ++channel) {
      moved += kernel.substr((channel * taps + tap) * value_bytes, value_bytes);
    }
  }
  return moved;
}

}  // namespace

Transcoder::Transcoder(const Conversion& conversion, uint64_t total_bytes)
    : conversion_(conversion),
      pool_(conversion.threads > 0 ? conversion.threads : usable_cores()),
      total_bytes_(total_bytes) {}

void Transcoder::write(const TextModule& module, const OutputFile& file, std::span<const ArrayPlace> places) {
  const StoredTensor& source = module.source;
  const int piece_rows = std::max(1, kPieceValues / source.cols);
  const int64_t pieces_per_matrix = divide_up(source.rows, piece_rows);
  write_pieces(pieces_per_matrix * source.count, [&](int64_t index) {
    const auto expert = static_cast<int>(index / pieces_per_matrix);
    const int first = static_cast<int>(index % pieces_per_matrix) * piece_rows;
    const int rows = std::min(piece_rows, source.rows - first);
    thread_local EncodedRows piece;
    piece.load(source.expert(expert).slice_rows(first, rows), module);

    uint64_t written = 0;
    for (size_t i = 0; i < places.size(); ++i) {
      const std::string_view bytes = piece.plane(i);
      file.write_at(places[i].offset + places[i].expert_stride * expert + bytes.size() / rows * first, bytes);
      written += bytes.size();
    }
    return written;
  });
}

void Transcoder::write(const Extra& extra, const OutputFile& file, uint64_t offset) {
  const RawTensor& source = extra.source;
  const uint64_t piece_bytes = extra.moves_channels ? source.bytes / source.shape[0] : kMiB;
  write_pieces(static_cast<int64_t>(divide_up(source.bytes, piece_bytes)), [&](int64_t index) {
    const uint64_t start = index * piece_bytes;
    std::string bytes =
        read_string(*source.extent.file, source.extent.offset + start, std::min(piece_bytes, source.bytes - start));
    if (extra.moves_channels) {
      bytes = with_channels_last(bytes, source.shape[1], WeightFormat{*source.encoding}.row_bytes(1));
    }
    file.write_at(offset + start, bytes);
    return bytes.size();
  });
}

void Transcoder::write_pieces(int64_t count, const std::function<uint64_t(int64_t)>& write_piece) {
  const int64_t batch = int64_t{kPiecesPerThread} * pool_.size();
  std::vector<std::exception_ptr> errors(pool_.size());
  for (int64_t first = 0; first < count; first += batch) {
    throw_if_stopped(conversion_.should_stop);
    pool_.for_each(static_cast<int>(std::min(batch, count - first)), [&](int task, int thread) {
      try {
        written_bytes_ += write_piece(first + task);
      } catch (...) {
        errors[thread] = std::current_exception();
      }
    });
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
    if (conversion_.on_progress) conversion_.on_progress(written_bytes_, total_bytes_);
  }
}

}  // namespace gemlet
