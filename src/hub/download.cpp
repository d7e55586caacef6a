#include "hub/download.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "base/numbers.h"
#include "hub/ascii.h"
#include "hub/cache.h"
#include "hub/digest.h"
#include "os/file.h"
#include "os/output_file.h"
#include "os/page_cache.h"

namespace gemlet::hub {
namespace {

// An unfinished blob. The large files have a SHA-256, which is computed as they arrive.
class PartialBlob {
 public:
  PartialBlob(const std::filesystem::path& path, const RemoteFile& file, const Observer& observer)
      : output_(path), file_(file), observer_(observer) {
    if (output_.size() > file.size.value_or(0)) output_.clear();
  }

  uint64_t size() const { return output_.size(); }

  void write(uint64_t position, std::string_view bytes) {
    if (position < output_.size()) start_again();
    if (position + bytes.size() > file_.size.value_or(UINT64_MAX)) {
      discard("the server sent more than the size that it listed");
    }
    if (is_hex(file_.hash, 64)) sha256().add(bytes);
    output_.append(bytes);
    if (observer_.on_progress && file_.size) observer_.on_progress(file_.name, output_.size(), *file_.size);
  }

  void publish_as(const std::filesystem::path& blob) {
    const std::string hash = compute_hash();
    if (hash != file_.hash) discard(fmt::format("its hash is {}, but the hub lists {}", hash, file_.hash));
    output_.publish_as(blob);
    // It was written in small pages, which every start would be slower to map. Loading it reads huge ones.
    drop_from_page_cache(File(blob));
  }

 private:
  Digest& sha256() {
    if (!sha256_) sha256_ = over_contents(Digest::sha256());
    return *sha256_;
  }

  // Of the kind that was listed. A mirror's own tag cannot be checked, so there the size has to do.
  std::string compute_hash() {
    if (is_hex(file_.hash, 64)) return sha256().finish();
    if (!is_hex(file_.hash, 40)) return file_.hash;
    const std::string git_hash = over_contents(Digest::git_blob(size())).finish();
    // A file server's ETag may be the SHA-1 of the contents alone.
    return git_hash != file_.hash && over_contents(Digest::sha1()).finish() == file_.hash ? file_.hash : git_hash;
  }

  Digest over_contents(Digest digest) const {
    const File contents(output_.path());
    std::string piece;
    for (uint64_t offset = 0; offset < output_.size(); offset += piece.size()) {
      observer_.check_stop();
      piece.resize(std::min(kMiB, output_.size() - offset));
      contents.read(offset, {reinterpret_cast<uint8_t*>(piece.data()), piece.size()});
      digest.add(piece);
    }
    return digest;
  }

  void start_again() {
    output_.clear();
    sha256_.reset();
  }

  [[noreturn]] void discard(std::string_view cause) const {
    std::filesystem::remove(output_.path());
    fail(ErrorKind::network, "{} arrived damaged and was discarded: {}; run the command again", file_.name, cause);
  }

  OutputFile output_;
  const RemoteFile& file_;
  const Observer& observer_;
  std::optional<Digest> sha256_;
};

}  // namespace

std::filesystem::path download_blob(Client& client, const std::string& commit, const RemoteFile& file,
                                    uint64_t enough) {
  const RepositoryCache cache(client.settings().cache, client.repository());
  PartialBlob blob(cache.partial_blob(file), file, client.observer());
  const uint64_t size = file.size.value_or(UINT64_MAX);
  const uint64_t goal = std::min(size, enough);
  HubRequest request{.url = client.file_url(commit, file.name), .timeout = client.settings().timeout};
  request.on_body = [&](uint64_t position, std::string_view bytes) {
    blob.write(position, bytes);
    return goal == size || blob.size() < goal;
  };

  bool has_ended = false;  // Only the end of the answer tells the length of a file of unknown size.
  uint64_t furthest = blob.size();
  for (int failures = 0; blob.size() < goal;) {
    request.offset = file.size ? blob.size() : 0;
    HubResponse response = client.send(request);
    has_ended = !file.size && response.succeeded() && blob.size() < goal;
    if (has_ended || blob.size() >= goal) break;
    if (response.succeeded()) response.failure = "the answer ended early";
    failures = blob.size() > furthest ? 1 : failures + 1;
    furthest = std::max(furthest, blob.size());
    if (!client.wait_to_retry(response, failures)) client.give_up("download " + file.name, response);
  }
  if (blob.size() < size && !has_ended) return cache.partial_blob(file);
  blob.publish_as(cache.blob(file));
  return cache.blob(file);
}

}  // namespace gemlet::hub
