#include "checkpoint/hub/download.h"

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/output_file.h"
#include "base/units.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/digest.h"
#include "checkpoint/hub/http.h"

namespace gemlet::hub {
namespace {

// A connection that brought this much before it broke is worth making again without asking.
constexpr uint64_t kWorthRetrying = 16 * kMiB;

// An unfinished blob, with the hash of what it holds.
class PartialBlob {
 public:
  PartialBlob(const std::filesystem::path& path, const RemoteFile& file, const Observer& observer)
      : output_(path), file_(file), digest_(file), observer_(observer) {
    if (output_.size() > file.size) output_.clear();
    if (output_.size() > 0) observer.note(fmt::format("Resuming {} at {}", file.name, format_bytes(output_.size())));
    hash_earlier_bytes();
  }

  uint64_t size() const { return output_.size(); }

  void write(uint64_t position, std::string_view bytes) {
    if (position < output_.size()) start_again();
    if (bytes.size() > file_.size - position) discard("the server sent more than the size that it listed");
    output_.append(bytes);
    digest_.add(bytes);
    if (observer_.on_progress) observer_.on_progress(file_.name, output_.size(), file_.size);
  }

  void publish_as(const std::filesystem::path& blob) {
    const std::string hash = digest_.finish();
    if (hash != file_.hash) discard(fmt::format("its hash is {}, but the hub lists {}", hash, file_.hash));
    output_.publish_as(blob);
  }

 private:
  void hash_earlier_bytes() {
    const File earlier(output_.path());
    std::string piece;
    for (uint64_t offset = 0; offset < output_.size(); offset += piece.size()) {
      observer_.check_stop();
      piece.resize(std::min(kMiB, output_.size() - offset));
      earlier.read(offset, {reinterpret_cast<uint8_t*>(piece.data()), piece.size()});
      digest_.add(piece);
    }
  }

  void start_again() {
    output_.clear();
    digest_ = Digest(file_);
  }

  [[noreturn]] void discard(std::string_view cause) const {
    std::filesystem::remove(output_.path());
    fail(ErrorKind::network, "{} arrived damaged and was discarded: {}; run the command again", file_.name, cause);
  }

  OutputFile output_;
  const RemoteFile& file_;
  Digest digest_;
  const Observer& observer_;
};

}  // namespace

void download_blob(const Settings& settings, const std::string& repository, const std::string& commit,
                   const RemoteFile& file, const Observer& observer) {
  const RepositoryCache cache(settings.cache, repository);
  const std::string url = fmt::format("{}/{}/resolve/{}/{}", settings.endpoint, repository, commit,  //
                                      percent_encode(file.name));
  PartialBlob blob(cache.partial_blob(file), file, observer);
  const BodyHandler write = [&](uint64_t position, std::string_view bytes) { blob.write(position, bytes); };
  while (blob.size() < file.size) {
    const uint64_t start = blob.size();
    Response response = http_get(settings, url, start, write, observer);
    if (blob.size() == file.size || blob.size() >= start + kWorthRetrying) continue;
    if (response.succeeded()) response.failure = "the answer ended early";
    fail(ErrorKind::network, "cannot download {} of {}: {}", file.name, repository,
         describe_failure(settings, response, repository));
  }
  blob.publish_as(cache.blob(file));
}

}  // namespace gemlet::hub
