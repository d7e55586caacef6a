#include "engine/cache/prompt_file.h"

#include <unistd.h>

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
constexpr uint64_t kBlockBytes = kMiB;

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

// Calls work(rows) on the back end's memory that a file holds, a block at a time.
template <class Work>
void for_each_block(const KvCache& cache, int length, int ring_end, Work work) {
  for (const KvCache::Pieces& pieces : {cache.ring_rows(ring_end), cache.full_rows(length)}) {
    for (const std::span<uint8_t> piece : pieces) {
      for (size_t at = 0; at < piece.size(); at += kBlockBytes) {
        work(piece.subspan(at, std::min<size_t>(kBlockBytes, piece.size() - at)));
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

PromptFile::PromptFile(const std::filesystem::path& path, uint64_t fingerprint, const KvCache& like) : file_(path) {
  if (file_.size() < sizeof(Header)) throw DamagedPromptFile("it is cut short");
  file_.read(0, bytes_of(&header_));
  const bool is_sound = header_ == Header{.fingerprint = fingerprint, .length = length(), .ring_end = ring_end()} &&
                        length() > 0 && ring_end() >= length() && length() >= like.earliest_length(ring_end());
  if (!is_sound) throw DamagedPromptFile("its header is damaged");
  if (file_.size() != bytes(like, length(), ring_end()))
    throw DamagedPromptFile("it is not as long as its header says");
}

std::string PromptFile::prefix(uint64_t fingerprint) {
  return fmt::format("v{}-{:016x}-", Header().version, fingerprint);
}

std::string PromptFile::name(uint64_t fingerprint, std::span<const TokenKey> keys) {
  return fmt::format("{}{:016x}{}", prefix(fingerprint), XXH3_64bits(keys.data(), keys.size_bytes()), kExtension);
}

bool PromptFile::is_ours(const std::string& name) { return name.ends_with(kExtension) || is_unfinished(name); }

bool PromptFile::is_unfinished(const std::string& name) {
  return name.find(fmt::format("{}.partial-", kExtension)) != std::string::npos;
}

uint64_t PromptFile::bytes(const KvCache& cache, int length, int ring_end) {
  return sizeof(Header) + sizeof(TokenKey) * length + cache.used_bytes(length, ring_end) + sizeof(uint64_t);
}

void PromptFile::write(const std::filesystem::path& path, uint64_t fingerprint, const Sequence& sequence,
                       Backend& backend) {
  const std::filesystem::path partial = make_private_file(path.string() + ".partial-");
  try {
    OutputFile file(partial);
    Hash hash;
    const auto append = [&](const void* data, size_t size) {
      hash.add(data, size);
      file.append({static_cast<const char*>(data), size});
    };
    const Header header{
        .fingerprint = fingerprint, .length = sequence.length(), .ring_end = sequence.cache().ring_end()};
    append(&header, sizeof header);
    append(sequence.keys().data(), sequence.keys().size_bytes());
    std::vector<uint8_t> block(kBlockBytes);
    for_each_block(sequence.cache(), header.length, header.ring_end, [&](std::span<uint8_t> rows) {
      backend.read(block.data(), rows.data(), rows.size());
      append(block.data(), rows.size());
    });
    const uint64_t checksum = hash.value();
    append(&checksum, sizeof checksum);
    file.publish_as(path);
  } catch (...) {
    ::unlink(partial.c_str());
    throw;
  }
}

int PromptFile::shared_length(std::span<const TokenKey> keys) const {
  const size_t most = std::min<size_t>(keys.size(), length());
  std::array<TokenKey, 512> block{};
  for (size_t first = 0; first < most; first += block.size()) {
    const std::span<TokenKey> stored = std::span(block).first(std::min(block.size(), most - first));
    file_.read(sizeof(Header) + sizeof(TokenKey) * first, bytes_of(stored.data(), stored.size()));
    const auto differs = std::ranges::mismatch(stored, keys.subspan(first)).in1;
    if (differs != stored.end()) return static_cast<int>(first + (differs - stored.begin()));
  }
  return static_cast<int>(most);
}

void PromptFile::read(const KvCache& cache, Backend& backend) const {
  Hash hash;
  uint64_t offset = 0;
  std::vector<uint8_t> block;
  const auto next = [&](size_t size) {
    block.resize(size);
    file_.read(std::exchange(offset, offset + size), block);
    hash.add(block.data(), size);
    return block.data();
  };
  next(sizeof(Header) + sizeof(TokenKey) * length());
  for_each_block(cache, length(), ring_end(),
                 [&](std::span<uint8_t> rows) { backend.write(rows.data(), next(rows.size()), rows.size()); });
  uint64_t checksum = 0;
  file_.read(offset, bytes_of(&checksum));
  if (checksum != hash.value()) throw DamagedPromptFile("its checksum is wrong");
}

}  // namespace gemlet
