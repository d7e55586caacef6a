#pragma once

#include <cstdio>
#include <span>

#include "os/file.h"
#include "os/output_file.h"

namespace gemlet {

// Bytes that are too many for memory, kept in a file that goes away with the process however that ends.
class Spool {
 public:
  // For a moment the file has a name that starts with `prefix`. Only its owner can open it.
  explicit Spool(const std::filesystem::path& prefix) : writer_(make_private_file(prefix)), reader_(writer_.path()) {
    std::remove(writer_.path().c_str());
  }

  // Returns their offset.
  uint64_t append(std::string_view bytes) {
    const uint64_t offset = writer_.size();
    writer_.append(bytes);
    return offset;
  }

  template <class T>
  void read(uint64_t offset, std::span<T> out) const {
    reader_.read(offset, {reinterpret_cast<uint8_t*>(out.data()), out.size_bytes()});
  }

  void clear() { writer_.clear(); }

 private:
  OutputFile writer_;
  File reader_;
};

}  // namespace gemlet
