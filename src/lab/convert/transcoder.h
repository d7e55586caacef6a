#pragma once

#include <array>

#include "base/thread_pool.h"
#include "lab/convert/contents.h"
#include "lab/convert/convert.h"
#include "os/output_file.h"

namespace gemlet {

// Where an array goes in a file.
struct ArrayPlace {
  uint64_t offset = 0;
  uint64_t expert_stride = 0;  // Bytes from one expert's first row to the next expert's.
};

// Moves weights from file to file in pieces of a megabyte or so, so that a model of any size takes little memory.
class Transcoder {
 public:
  // `total_bytes` is what all the calls together will write.
  Transcoder(const Conversion& conversion, uint64_t total_bytes);

  // `places` are in the order of TextModule::arrays. The module's format is its source's, F32, or affine.
  void write(const TextModule& module, const OutputFile& file, std::span<const ArrayPlace> places);

  void write(const Extra& extra, const OutputFile& file, uint64_t offset);

 private:
  // Runs write_piece(i) for every i below `count`, on all threads. It returns how many bytes it wrote.
  void write_pieces(int64_t count, const std::function<uint64_t(int64_t)>& write_piece);

  const Conversion& conversion_;
  ThreadPool pool_;
  uint64_t total_bytes_;
  std::atomic<uint64_t> written_bytes_ = 0;
};

}  // namespace gemlet
