#include "checkpoint/safetensors/safetensors_header.h"

#include <nlohmann/json.hpp>

#include "base/numbers.h"

namespace gemlet {

std::string safetensors_header(std::span<const ArraySpec> arrays, std::string_view format) {
  nlohmann::json header = nlohmann::json::object();
  if (!format.empty()) header["__metadata__"]["format"] = format;
  uint64_t end = 0;
  for (const ArraySpec& array : arrays) {
    header[array.name] = {{"dtype", array.type}, {"shape", array.shape}, {"data_offsets", {end, end + array.bytes}}};
    end += array.bytes;
  }
  std::string text = header.dump();
  const uint64_t length = round_up(sizeof(uint64_t) + text.size(), 64) - sizeof(uint64_t);
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

}  // namespace gemlet
