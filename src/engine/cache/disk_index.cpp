#include "engine/cache/disk_index.h"

#include <fmt/format.h>

#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

constexpr int kMarkStep = 16;
constexpr size_t kMostOpened = 4;      // Of the files that the marks cannot tell apart.
constexpr uint64_t kEntryBytes = 192;  // Beside its marks.

// For each length, a hash of so many keys. A match is checked against the file, so it need not be strong.
std::vector<uint32_t> hash_beginnings(TokenKeys keys) {
  std::vector<uint32_t> hashes(keys.size() + 1);
  uint64_t state = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    state = (state ^ state >> 29 ^ (keys[i] + 1)) * 0x9e3779b97f4a7c15;
    hashes[i + 1] = static_cast<uint32_t>(state >> 32);
  }
  return hashes;
}

int mark_position(int first_mark, size_t index, int length) {
  return std::min(first_mark + kMarkStep * static_cast<int>(index), length);
}

}  // namespace

std::vector<std::filesystem::path> list_prompt_files(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator next(folder, error), end; !error && next != end; next.increment(error)) {
    if (PromptFile::is_ours(next->path().filename())) paths.push_back(next->path());
  }
  return paths;
}

// A file that is not damaged may just be out of reach, for want of descriptors, permission or a drive.
void pass_over(const std::filesystem::path& path, const Error& error, const Warn& warn) {
  std::error_code ignored;
  if (dynamic_cast<const DamagedPromptFile*>(&error) != nullptr && std::filesystem::remove(path, ignored)) {
    warn(fmt::format("dropped {} from the prompt cache: {}", path.string(), error.what()));
  } else if (is_present(path)) {
    warn(fmt::format("{} is kept in the prompt cache, but was not used: {}", path.string(), error.what()));
  }
}

DiskIndex::DiskIndex(std::filesystem::path folder, const KvLayout& layout, MemoryLedger& ledger)
    : folder_(std::move(folder)), layout_(layout), memory_(ledger, MemoryLedger::Use::fixed) {}

DiskIndex::Entry DiskIndex::read_entry(const std::filesystem::path& path, uint64_t fingerprint) const {
  const PromptFile file(path, fingerprint, layout_);
  const std::vector<uint32_t> hashes = hash_beginnings(file.read_keys());
  Entry entry{fingerprint, file.length(), std::min(file.length(), std::max(file.earliest_length(), kMaxDecodeRows))};
  entry.marks.resize(divide_up(entry.length - entry.first_mark, kMarkStep) + 1);
  for (size_t i = 0; i < entry.marks.size(); ++i) {
    entry.marks[i] = hashes[mark_position(entry.first_mark, i, entry.length)];
  }
  return entry;
}

void DiskIndex::refresh(std::span<const uint64_t> fingerprints, const Warn& warn) {
  std::vector<std::string> prefixes;
  for (const uint64_t fingerprint : fingerprints) prefixes.push_back(PromptFile::prefix(fingerprint));
  ++listings_;
  uint64_t bytes = 0;
  for (const std::filesystem::path& path : list_prompt_files(folder_)) {
    const std::string name = path.filename();
    auto known = entries_.find(name);
    if (known == entries_.end()) {
      const auto prefix = std::ranges::find_if(prefixes, [&](const std::string& own) { return name.starts_with(own); });
      if (prefix == prefixes.end() || PromptFile::is_unfinished(name)) continue;
      try {
        known = entries_.emplace(name, read_entry(path, fingerprints[prefix - prefixes.begin()])).first;
      } catch (const Error& error) {
        pass_over(path, error, warn);
        continue;
      }
    }
    known->second.seen = listings_;
    bytes += kEntryBytes + sizeof(uint32_t) * known->second.marks.size();
  }
  std::erase_if(entries_, [&](const auto& named) { return named.second.seen != listings_; });
  memory_.resize(bytes);
}

std::vector<StoredPrompt> DiskIndex::find(TokenKeys prompt, std::span<const uint64_t> fingerprints, const Warn& warn) {
  refresh(fingerprints, warn);
  const std::vector<uint32_t> hashes = hash_beginnings(prompt);
  std::vector<StoredPrompt> found;
  for (const uint64_t fingerprint : fingerprints) {
    std::vector<std::pair<int, std::string>> likely;  // With the length that each is known to share.
    for (const auto& [name, entry] : entries_) {
      int length = 0;
      for (size_t i = 0; i < entry.marks.size() && entry.fingerprint == fingerprint; ++i) {
        const int position = mark_position(entry.first_mark, i, entry.length);
        if (position > std::ssize(prompt) || hashes[position] != entry.marks[i]) break;
        length = position;
      }
      if (length > 0) likely.emplace_back(length, name);
    }
    std::ranges::sort(likely, std::greater());
    likely.resize(std::min(likely.size(), kMostOpened));
    for (const auto& [known_length, name] : likely) {
      try {
        const PromptFile file(folder_ / name, fingerprint, layout_);
        const int length = shared_length(file.read_keys(), prompt);
        if (length >= file.earliest_length()) found.push_back({folder_ / name, fingerprint, length});
      } catch (const Error& error) {
        entries_.erase(name);
        pass_over(folder_ / name, error, warn);
      }
    }
  }
  return found;
}

void DiskIndex::exclude(const std::filesystem::path& path) {
  if (const auto entry = entries_.find(path.filename()); entry != entries_.end()) entry->second.marks.clear();
}

}  // namespace gemlet
