#include "engine/cache/prompt_store.h"

#include <unistd.h>

#include <optional>
#include <utility>

#include "base/fail.h"
#include "checkpoint/model_file.h"
#include "engine/cache/prompt_file.h"
#include "engine/cache/prompt_sample.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

// A file holds its whole prompt, so one is written only if it adds a thirty-second of that to what is there.
constexpr int kLeastGainDivisor = 32;

// The positions at which an unproven file is compared with what this model computes.
constexpr int kProofRows = 64;

// A file that has not grown for this long was left by a process that was killed.
constexpr std::chrono::minutes kAbandonedAfter(10);

// Other processes may add and delete files at any time, so none of these errors is one.
std::vector<fs::directory_entry> list(const fs::path& folder) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error); !error && next != fs::directory_iterator(); next.increment(error)) {
    if (PromptFile::is_ours(next->path().filename())) entries.push_back(*next);
  }
  return entries;
}

// Only a damaged file is deleted. Another may just be out of reach, for want of descriptors, permission or a drive.
void pass_over(const fs::path& path, const Error& error, const PromptStore::Warn& warn) {
  std::error_code ignored;
  if (dynamic_cast<const DamagedPromptFile*>(&error) != nullptr && fs::remove(path, ignored)) {
    warn(fmt::format("dropped {} from the prompt cache: {}", path.string(), error.what()));
  } else if (is_present(path)) {
    warn(fmt::format("{} is kept in the prompt cache, but was not used: {}", path.string(), error.what()));
  }
}

}  // namespace

void PromptStore::prepare(const fs::path& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) fail(ErrorKind::io, "cannot use {} as --cache-dir: {}", folder.string(), error.message());
}

PromptStore::PromptStore(const Setup& setup)
    : backend_(setup.backend()),
      config_(setup.checkpoint().config),
      plan_(setup.plan()),
      watch_(setup.watch()),
      folder_(setup.options().cache_dir),
      limit_(setup.options().cache_dir_bytes),
      sampled_(sampled_fingerprint(setup.checkpoint(), backend_.traits())) {}

// The towers count only for a prompt with media, for which they have been opened.
uint64_t PromptStore::fingerprint_for(std::span<const TokenKey> keys) const {
  const bool has_media = std::ranges::any_of(keys, [](TokenKey key) { return (key & kMediaBit) != 0; });
  return exact_fingerprint(
      sampled_, watch_.identity(ModelWatch::Part::text) + (has_media ? watch_.identity(ModelWatch::Part::towers) : ""));
}

PromptStore::Offer PromptStore::best_offer(std::span<const TokenKey> prompt, const KvCache& cache, bool with_unproven,
                                           const Warn& warn) const {
  std::vector<uint64_t> fingerprints = {fingerprint_for({})};
  if (const uint64_t own = fingerprint_for(prompt); own != fingerprints.front()) fingerprints.push_back(own);
  if (with_unproven) fingerprints.push_back(sampled_);  // Last, so that it has to be longer.

  Offer best;
  const std::vector<fs::directory_entry> entries = list(folder_);
  for (const uint64_t fingerprint : fingerprints) {
    const std::string prefix = PromptFile::prefix(fingerprint);
    for (const fs::directory_entry& entry : entries) {
      const std::string name = entry.path().filename();
      if (!name.starts_with(prefix) || PromptFile::is_unfinished(name) || disproven_.contains(entry.path())) continue;
      try {
        const PromptFile file(entry.path(), fingerprint, cache);
        if (file.length() <= best.length || file.ring_end() > plan_.context()) continue;
        const int length = file.shared_length(prompt);
        if (length > best.length && length >= cache.earliest_length(file.ring_end())) {
          best = {entry.path(), fingerprint, length};
        }
      } catch (const Error& error) {
        pass_over(entry.path(), error, warn);
      }
    }
  }
  return best;
}

void PromptStore::extend(Sequence& sequence, const EncodedPrompt& text, std::span<const TokenKey> prompt,
                         Runner& runner, const Warn& warn) {
  KvCache& cache = sequence.cache();
  const Offer offer = best_offer(prompt, cache, /*with_unproven=*/true, warn);
  if (offer.length < sequence.length() + kMaxDecodeRows) return;

  RowRange sampled;
  std::optional<PromptSample> proof;
  if (offer.fingerprint == sampled_) {
    sampled = recompute_start(sequence, text, offer.length, runner);
    proof.emplace(cache, config_, sampled, backend_);
    sequence.clear();
  }
  try {
    const PromptFile file(offer.path, offer.fingerprint, cache);
    const int held = cache.high_water();
    if (!runner.make_room(plan_.sequence_bytes(std::max(held, file.ring_end())) - plan_.sequence_bytes(held))) return;
    file.read(cache, backend_);
    sequence.expect(prompt.first(offer.length).subspan(sequence.length()));
    cache.resume(offer.length, file.ring_end());
  } catch (const Error& error) {
    sequence.clear();
    if (error.kind() != ErrorKind::io) throw;
    return pass_over(offer.path, error, warn);
  }
  if (proof && !proof->agrees_with({cache, config_, sampled, backend_})) {
    sequence.clear();
    disproven_.insert(offer.path);
    return extend(sequence, text, prompt, runner, warn);
  }
  std::error_code ignored;
  fs::last_write_time(offer.path, fs::file_time_type::clock::now(), ignored);
}

// Reads the start of a prompt, of which a file holds `most` tokens, and returns the positions to compare. If there is a
// picture or a sound, they are the first one's, which prove its tower too.
RowRange PromptStore::recompute_start(Sequence& sequence, const EncodedPrompt& text, int most, Runner& runner) const {
  const bool has_media = !text.media.empty() && text.media.front().slots.first < most;
  const RowRange wanted = has_media ? text.media.front().slots : RowRange{0, kProofRows};
  const int end = std::min(wanted.end(), most);
  sequence.clear();
  while (sequence.length() < end) {
    Feed feed{&sequence, &text, end - sequence.length()};
    feed.rows = Runner::chunk_rows(feed, plan_.prefill_chunk());
    runner.step({&feed, 1}, 0, {});
  }
  const int count = std::min(end - wanted.first, kProofRows);
  return {end - count, count};
}

// What came from an unproven file is written again, so that it need be proved only once.
void PromptStore::save(const Sequence& sequence, const Warn& warn) {
  const std::span<const TokenKey> keys = sequence.keys();
  const int gain = sequence.length() - best_offer(keys, sequence.cache(), /*with_unproven=*/false, [](auto) {}).length;
  const uint64_t bytes = PromptFile::bytes(sequence.cache(), sequence.length(), sequence.cache().ring_end());
  if (gain < std::max(kMaxDecodeRows, sequence.length() / kLeastGainDivisor)) return;
  if (bytes > limit_) return warn(fmt::format("this prompt is not kept in {}: raise --cache-size", folder_.string()));
  const uint64_t fingerprint = fingerprint_for(keys);
  const fs::path path = folder_ / PromptFile::name(fingerprint, keys);
  std::error_code ignored;
  if (fs::exists(fs::symlink_status(path, ignored)) && ::access(path.c_str(), R_OK) != 0) return;  // Out of reach.
  watch_.check();
  try {
    prepare(folder_);
    PromptFile::write(path, fingerprint, sequence, backend_);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::io) throw;
    warn(fmt::format("this prompt is not kept: {}", error.what()));
  }
  trim();
}

// Nothing is deleted to make way for a file until that is whole.
void PromptStore::trim() const {
  struct Stored {
    fs::path path;
    fs::file_time_type used;
    uint64_t bytes;
  };
  std::vector<Stored> files;
  std::error_code error;
  for (const fs::directory_entry& entry : list(folder_)) {
    const Stored file{entry.path(), entry.last_write_time(error), entry.file_size(error)};
    if (error) continue;
    if (!PromptFile::is_unfinished(file.path.filename())) {
      files.push_back(file);
    } else if (fs::file_time_type::clock::now() - file.used > kAbandonedAfter) {
      fs::remove(file.path, error);
    }
  }
  std::ranges::sort(files, std::greater(), &Stored::used);
  for (uint64_t total = 0; const Stored& file : files) {
    total += file.bytes;
    if (total > limit_) fs::remove(file.path, error);
  }
}

}  // namespace gemlet
