#include "engine/prompt_store.h"

#include "base/fail.h"
#include "engine/prompt_file.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

// A file holds its whole prompt, so one is written only if it adds a thirty-second of that to what is there.
constexpr int kLeastGainDivisor = 32;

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

void drop(const fs::path& path, const Error& error, const PromptStore::Warn& warn) {
  std::error_code ignored;
  if (fs::remove(path, ignored)) warn(fmt::format("dropped {} from the prompt cache: {}", path.string(), error.what()));
}

}  // namespace

void PromptStore::prepare(const fs::path& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) fail(ErrorKind::io, "cannot use {} as --cache-dir: {}", folder.string(), error.message());
}

PromptStore::PromptStore(const Setup& setup)
    : backend_(setup.backend()),
      plan_(setup.plan()),
      folder_(setup.options().cache_dir),
      limit_(setup.options().cache_dir_bytes),
      fingerprint_(cache_fingerprint(setup.checkpoint(), backend_.traits())) {}

PromptStore::Offer PromptStore::best_offer(std::span<const TokenKey> prompt, const KvCache& cache,
                                           const Warn& warn) const {
  Offer best;
  const std::string prefix = PromptFile::prefix(fingerprint_);
  for (const fs::directory_entry& entry : list(folder_)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix) || PromptFile::is_unfinished(name)) continue;
    try {
      const PromptFile file(entry.path(), fingerprint_, cache);
      if (file.length() <= best.length || file.ring_end() > plan_.context()) continue;
      const int length = file.shared_length(prompt);
      if (length > best.length && length >= cache.earliest_length(file.ring_end())) best = {entry.path(), length};
    } catch (const Error& error) {
      drop(entry.path(), error, warn);
    }
  }
  return best;
}

void PromptStore::extend(Sequence& sequence, std::span<const TokenKey> prompt, Runner& runner, const Warn& warn) {
  KvCache& cache = sequence.cache();
  const Offer offer = best_offer(prompt, cache, warn);
  if (offer.length < sequence.length() + kMaxDecodeRows) return;
  try {
    const PromptFile file(offer.path, fingerprint_, cache);
    const int held = cache.high_water();
    if (!runner.make_room(plan_.sequence_bytes(std::max(held, file.ring_end())) - plan_.sequence_bytes(held))) return;
    file.read(cache, backend_);
    sequence.expect(prompt.first(offer.length).subspan(sequence.length()));
    cache.resume(offer.length, file.ring_end());
    std::error_code ignored;
    fs::last_write_time(offer.path, fs::file_time_type::clock::now(), ignored);
  } catch (const Error& error) {
    sequence.clear();
    if (error.kind() != ErrorKind::io) throw;
    drop(offer.path, error, warn);
  }
}

void PromptStore::save(const Sequence& sequence, const Warn& warn) {
  const int gain = sequence.length() - best_offer(sequence.keys(), sequence.cache(), warn).length;
  const uint64_t bytes = PromptFile::bytes(sequence.cache(), sequence.length(), sequence.cache().ring_end());
  if (gain < std::max(kMaxDecodeRows, sequence.length() / kLeastGainDivisor)) return;
  if (bytes > limit_) return warn(fmt::format("this prompt is not kept in {}: raise --cache-size", folder_.string()));
  try {
    prepare(folder_);
    PromptFile::write(folder_ / PromptFile::name(fingerprint_, sequence.keys()), fingerprint_, sequence, backend_);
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
