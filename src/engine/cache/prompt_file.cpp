#include "engine/cache/prompt_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <fmt/format.h>

#include <bit>
#include <utility>

#include "base/numbers.h"
#include "os/output_file.h"

namespace gemlet {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kExtension = ".gemlet-kv";
constexpr uint64_t kBufferBytes = 128 * kKiB;

template <class T>
std::span<uint8_t> bytes_of(T* values, size_t count = 1) {
  return {reinterpret_cast<uint8_t*>(values), sizeof(T) * count};
}

class Hash {
 public:
  Hash() { XXH3_64bits_reset(&state_); }

  void add(const void* data, size_t bytes) { XXH3_64bits_update(&state_, data, bytes); }
  void add_text(std::string_view text) { add(text.data(), text.size()); }
  uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

// In a file, a sliding layer is a ring of its window and kMaxDecodeRows more, in which a position has its row modulo
// that size. A full layer has every position.
int ring_rows(const KvLayout::Layer& layer) { return layer.window + kMaxDecodeRows; }

// The rings of a cache that was rewound end past its length, as it has lost the positions that they would begin with.
int ring_end_of(const KvCache& cache) {
  return std::max(cache.length(), cache.earliest_length() > 0 ? cache.earliest_length() + kMaxDecodeRows + 1 : 0);
}

uint64_t file_bytes(const KvLayout& layout, int length, int ring_end) {
  constexpr uint64_t kHeaderAndChecksum = 40;
  uint64_t total = kHeaderAndChecksum + sizeof(TokenKey) * length;
  for (const KvLayout::Layer& layer : layout.layers()) {
    const uint64_t rows = layer.window > 0 ? std::min(ring_end, ring_rows(layer)) : length;
    total += rows * layer.kv_heads * (layer.head.keys + layer.head.values);
  }
  return total;
}

// The positions of a layer's rows, in the order of the file.
std::array<RowRange, 2> stored_positions(const KvLayout::Layer& layer, int length, int ring_end) {
  if (layer.window == 0) return {{{0, length}}};
  const int lap = round_down(ring_end, ring_rows(layer));
  const int oldest = std::max(0, ring_end - ring_rows(layer));
  return {{{lap, ring_end - lap}, {oldest, lap - oldest}}};
}

// Calls work(rows, bytes) for each run of rows of a file, in order. `rows` is the back end's memory, or null if the
// cache does not hold them.
template <class Work>
void for_each_run(const KvLayout& layout, const KvCache& cache, int length, int ring_end, Work work) {
  const auto visit_head = [&](const KvLayout::Layer& layer, uint64_t place, uint64_t row_bytes) {
    for (const RowRange positions : stored_positions(layer, length, ring_end)) {
      for (int first = positions.first, end = 0; first < positions.end(); first = end) {
        end = std::min(round_up(first + 1, kKvBlockTokens), positions.end());
        if (first < cache.length()) end = std::min(end, cache.length());
        uint8_t* block = cache.block_at(kv_kind(layer.window), first);
        work(block ? block + place + row_bytes * (first % kKvBlockTokens) : nullptr, row_bytes * (end - first));
      }
    }
  };
  for (const KvKind kind : {kSlidingKv, kFullKv}) {
    for (const KvLayout::Layer& layer : layout.layers()) {
      for (const auto& [place, row_bytes] : {std::pair<uint64_t, uint64_t>(layer.place.keys, layer.head.keys),
                                             std::pair<uint64_t, uint64_t>(layer.place.values, layer.head.values)}) {
        for (int head = 0; head < layer.kv_heads && row_bytes > 0 && kv_kind(layer.window) == kind; ++head) {
          visit_head(layer, place + row_bytes * kKvBlockTokens * head, row_bytes);
        }
      }
    }
  }
}

}  // namespace

// Hashing all the weights would take longer than many a prompt. Files of gemlet 0.1.0 are found by exactly this value.
uint64_t sampled_fingerprint(const Checkpoint& checkpoint, const BackendTraits& traits) {
  const Config& config = checkpoint.config;
  Hash hash;
  hash.add_text(fmt::format("{} {} {} {} {} {} {}", traits.device, traits.kv_value_bytes, config.heads,
                            config.rms_epsilon, config.value_norm, config.experts_per_token, config.two_way_images));
  for (const LayerConfig& layer : config.layers) {
    const HeadBytes head = kv_head_bytes(layer, traits);
    hash.add_text(fmt::format("/{} {} {} {} {} {} {} {} {}", layer.window, layer.kv_heads, layer.head_dim,
                              layer.rope_base, layer.rotated_pairs, layer.kv_donor, layer.kv_bits, head.keys,
                              head.values));
  }
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (name == "lm_head") continue;  // It has no part in keys and values.
    const File& file = *tensor.data.file;
    std::array<uint8_t, 64> sample{};
    file.read(tensor.data.offset,
              std::span(sample).first(std::min<size_t>(sample.size(), tensor.planes()[0].row_bytes)));
    hash.add(sample.data(), sample.size());
    std::error_code ignored;
    const auto changed = std::filesystem::last_write_time(file.path(), ignored).time_since_epoch().count();
    hash.add_text(fmt::format("/{} {} {} {}", name, tensor.format.name(), file.size(), static_cast<int64_t>(changed)));
  }
  return hash.value();
}

uint64_t exact_fingerprint(uint64_t sampled, std::string_view identity) {
  return XXH3_64bits_withSeed(identity.data(), identity.size(), sampled);
}

PromptFile::PromptFile(const std::filesystem::path& path, uint64_t fingerprint, const KvLayout& layout)
    : layout_(layout), file_(path) {
  if (file_.size() < sizeof(Header)) throw DamagedPromptFile("it is cut short");
  file_.read(0, bytes_of(&header_));
  const bool is_sound =
      header_ == Header{.fingerprint = fingerprint, .length = length(), .ring_end = header_.ring_end} && length() > 0 &&
      header_.ring_end >= length() && length() >= earliest_length();
  if (!is_sound) throw DamagedPromptFile("its header is damaged");
  if (file_.size() != file_bytes(layout, length(), header_.ring_end))
    throw DamagedPromptFile("it is not as long as its header says");
}

std::string PromptFile::prefix(uint64_t fingerprint) {
  return fmt::format("v{}-{:016x}-", Header().version, fingerprint);
}

std::string PromptFile::name(uint64_t fingerprint, TokenKeys keys) {
  return fmt::format("{}{:016x}{}", prefix(fingerprint), XXH3_64bits(keys.data(), keys.size_bytes()), kExtension);
}

bool PromptFile::is_ours(const std::string& name) { return name.ends_with(kExtension) || is_unfinished(name); }

bool PromptFile::is_unfinished(const std::string& name) {
  return name.find(fmt::format("{}.partial-", kExtension)) != std::string::npos;
}

uint64_t PromptFile::bytes(const KvLayout& layout, const KvCache& cache) {
  return file_bytes(layout, cache.length(), ring_end_of(cache));
}

void PromptFile::write(const std::filesystem::path& path, uint64_t fingerprint, TokenKeys keys, const KvCache& cache,
                       const KvLayout& layout, Backend& backend) {
  const std::filesystem::path partial = make_private_file(path.string() + ".partial-");
  try {
    OutputFile file(partial);
    Hash hash;
    const auto append = [&](const void* data, size_t size) {
      hash.add(data, size);
      file.append({static_cast<const char*>(data), size});
    };
    const Header header{.fingerprint = fingerprint, .length = cache.length(), .ring_end = ring_end_of(cache)};
    append(&header, sizeof header);
    append(keys.data(), keys.size_bytes());
    std::vector<uint8_t> buffer;
    const auto flush = [&] {
      append(buffer.data(), buffer.size());
      buffer.clear();
    };
    for_each_run(layout, cache, header.length, header.ring_end, [&](const uint8_t* rows, size_t bytes) {
      if (buffer.size() + bytes > kBufferBytes) flush();
      buffer.resize(buffer.size() + bytes);
      if (rows) backend.read_aside(&buffer[buffer.size() - bytes], rows, bytes);
    });
    flush();
    const uint64_t checksum = hash.value();
    append(&checksum, sizeof checksum);
    file.publish_as(path);
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove(partial, ignored);
    throw;
  }
}

int PromptFile::earliest_length() const {
  const bool has_wrapped = std::ranges::any_of(layout_.layers(), [&](const KvLayout::Layer& layer) {
    return layer.window > 0 && header_.ring_end > ring_rows(layer);
  });
  return has_wrapped ? header_.ring_end - kMaxDecodeRows - 1 : 0;
}

std::vector<TokenKey> PromptFile::read_keys() const {
  std::vector<TokenKey> keys(length());
  file_.read(sizeof(Header), bytes_of(keys.data(), keys.size()));
  return keys;
}

void PromptFile::read(const KvCache& cache, Backend& backend) const {
  Hash hash;
  uint64_t offset = 0;
  std::vector<uint8_t> buffer;
  const auto next = [&](size_t size) {
    buffer.resize(size);
    file_.read(std::exchange(offset, offset + size), buffer);
    hash.add(buffer.data(), size);
    return buffer.data();
  };
  next(sizeof(Header) + sizeof(TokenKey) * length());
  for_each_run(layout_, cache, length(), header_.ring_end, [&](uint8_t* rows, size_t bytes) {
    const uint8_t* stored = next(bytes);
    if (rows) backend.write_aside(rows, stored, bytes);
  });
  uint64_t checksum = 0;
  file_.read(offset, bytes_of(&checksum));
  if (checksum != hash.value()) throw DamagedPromptFile("its checksum is wrong");
}

}  // namespace gemlet
