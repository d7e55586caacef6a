#include "engine/cache/disk_cache.h"

#include <fstream>

#include "base/fail.h"
#include "engine/cache/prompt_sample.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

// A file holds its whole prompt, so one is written only if it adds a thirty-second of that to what is there.
constexpr int kLeastGainDivisor = 32;

constexpr int kProofRows = 64;
constexpr size_t kMostFiles = 20'000;  // Each has its entry in the index, and every request lists them.

// A file that has not grown for this long was left by a process that was killed.
constexpr std::chrono::minutes kAbandonedAfter(10);

void make_cache_folder(const fs::path& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) fail(ErrorKind::io, "cannot use {} as --cache-dir: {}", folder.string(), error.message());
}

// If there is a picture or a sound, the positions are the first one's, which prove its tower too.
RowRange proof_of(const EncodedPrompt& text, int length) {
  const bool has_media = !text.media.empty() && text.media.front().slots.first < length;
  const RowRange wanted = has_media ? text.media.front().slots : RowRange{0, kProofRows};
  const int end = std::min(wanted.end(), length);
  const int count = std::min(end - wanted.first, kProofRows);
  return {end - count, count};
}

}  // namespace

DiskCache::DiskCache(const Setup& setup, MemoryLedger& ledger)
    : backend_(setup.backend()),
      layout_(setup.checkpoint().config, backend_.traits()),
      watch_(setup.watch()),
      folder_(setup.options().cache_dir),
      limit_(setup.options().cache_dir_bytes),
      sampled_(sampled_fingerprint(setup.checkpoint(), backend_.traits())),
      index_(folder_, layout_, ledger) {
  make_cache_folder(folder_);
}

// The towers count only for a prompt with media, for which they have been opened.
uint64_t DiskCache::fingerprint_for(TokenKeys keys) const {
  const bool has_media = std::ranges::any_of(keys, [](TokenKey key) { return (key & kMediaBit) != 0; });
  return exact_fingerprint(
      sampled_, watch_.identity(ModelWatch::Part::text) + (has_media ? watch_.identity(ModelWatch::Part::towers) : ""));
}

// The longest first, and among equals those that need no proof.
std::vector<StoredPrompt> DiskCache::look_up(TokenKeys prompt, bool with_unproven, const Warn& warn) {
  std::vector<uint64_t> fingerprints = {fingerprint_for({})};
  if (const uint64_t own = fingerprint_for(prompt); own != fingerprints.front()) fingerprints.push_back(own);
  if (with_unproven) fingerprints.push_back(sampled_);
  const std::lock_guard lock(mutex_);
  std::vector<StoredPrompt> found = index_.find(prompt, fingerprints, warn);
  std::ranges::stable_sort(found, std::greater(), &StoredPrompt::length);
  return found;
}

std::vector<StoredPrompt> DiskCache::find(const EncodedPrompt& text, TokenKeys prompt, const Warn& warn) {
  std::vector<StoredPrompt> found = look_up(prompt, /*with_unproven=*/true, warn);
  for (StoredPrompt& stored : found) {
    if (stored.fingerprint == sampled_) stored.proof = proof_of(text, stored.length);
  }
  std::ranges::reverse(found);
  return found;
}

bool DiskCache::load(const StoredPrompt& stored, KvCache& blank, const KvCache& own, const Warn& warn) {
  try {
    const PromptFile file(stored.path, stored.fingerprint, layout_);
    if (file.earliest_length() > stored.length) return false;  // It has been written again since it was found.
    file.read(blank, backend_);
    blank.forbid_rewind_before(file.earliest_length());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::io) throw;
    pass_over(stored.path, error, warn);
    return false;
  }
  const auto sample = [&](const KvCache& cache) { return PromptSample(cache, layout_, *stored.proof, backend_); };
  if (stored.proof && !sample(own).agrees_with(sample(blank))) {
    const std::lock_guard lock(mutex_);
    index_.exclude(stored.path);
    return false;
  }
  std::error_code ignored;
  fs::last_write_time(stored.path, fs::file_time_type::clock::now(), ignored);
  return true;
}

// What came from an unproven file is written again, so that it need be proved only once.
void DiskCache::save(TokenKeys keys, const KvCache& cache, const Warn& warn) {
  keys = keys.first(cache.length());
  const uint64_t fingerprint = fingerprint_for(keys);
  const fs::path path = folder_ / PromptFile::name(fingerprint, keys);

  // Requests with one prompt all come here at once.
  if (const std::lock_guard lock(mutex_); !being_written_.insert(path).second) return;
  const std::shared_ptr<void> claim(nullptr, [&](void* /*nothing*/) {
    const std::lock_guard lock(mutex_);
    being_written_.erase(path);
  });

  const std::vector<StoredPrompt> found = look_up(keys, /*with_unproven=*/false, [](const std::string&) {});
  const int gain = cache.length() - (found.empty() ? 0 : found.front().length);
  if (gain < std::max(kMaxDecodeRows, cache.length() / kLeastGainDivisor)) return;
  if (PromptFile::bytes(layout_, cache) > limit_) {
    return warn(fmt::format("this prompt is not kept in {}: raise --cache-size", folder_.string()));
  }
  std::error_code ignored;
  if (fs::exists(fs::symlink_status(path, ignored)) && !std::ifstream(path)) return;  // Out of reach.
  watch_.check();
  try {
    make_cache_folder(folder_);
    PromptFile::write(path, fingerprint, keys, cache, layout_, backend_);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::io) throw;
    warn(fmt::format("this prompt is not kept: {}", error.what()));
  }
  trim();
}

// Nothing is deleted to make way for a file until that is whole.
void DiskCache::trim() const {
  struct Stored {
    fs::path path;
    fs::file_time_type used;
    uint64_t bytes;
  };
  std::vector<Stored> files;
  std::error_code error;
  for (const fs::path& path : list_prompt_files(folder_)) {
    const Stored file{path, fs::last_write_time(path, error), fs::file_size(path, error)};
    if (error) continue;
    if (!PromptFile::is_unfinished(path.filename())) {
      files.push_back(file);
    } else if (fs::file_time_type::clock::now() - file.used > kAbandonedAfter) {
      fs::remove(path, error);
    }
  }
  std::ranges::sort(files, std::greater(), &Stored::used);
  uint64_t total = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    total += files[i].bytes;
    if (total > limit_ || i >= kMostFiles) fs::remove(files[i].path, error);
  }
}

}  // namespace gemlet
