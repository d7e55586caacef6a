#include "cli/batch/result_file.h"

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "base/fail.h"
#include "cli/signals.h"

namespace gemlet::cli {

ResultFile::ResultFile(const std::filesystem::path& path, const ResultFormat& format)
    : name_(path.string()), format_(format), is_new_(!std::filesystem::exists(path)) {
  if (path == "-" || (!is_new_ && !std::filesystem::is_regular_file(path))) {
    fail(ErrorKind::usage, "-o takes an ordinary file, from which a batch can resume, and {} is none", name_);
  }
  path_ = std::filesystem::weakly_canonical(path);
  lock(path_);
  for_each_stored([&](const StoredResult& stored, int64_t line) {
    if (stored.kind != StoredResult::Kind::answer) {
      has_leftovers_ = true;
    } else if (!unclaimed_.emplace(stored.request_id, line).second) {
      refuse(line, "repeats an earlier result");
    }
  });
}

ResultFile::~ResultFile() {
  std::error_code ignored;
  if (is_new_ && std::filesystem::file_size(path_, ignored) == 0) std::filesystem::remove(path_, ignored);
}

void ResultFile::check_all_claimed(std::string_view input_name) {
  const auto first = std::ranges::min_element(unclaimed_, {}, [](const auto& entry) { return entry.second; });
  if (first != unclaimed_.end()) {
    refuse(first->second, fmt::format("answers a row that is not in {} as it is now, or came from another model or "
                                      "other flags",
                                      input_name));
  }
  unclaimed_ = decltype(unclaimed_)();
}

void ResultFile::resume() {
  if (has_leftovers_) {
    OutputFile kept(make_private_file(path_.string() + ".partial-"));
    const RemoveOnExit if_unfinished(kept.path());
    lock(kept.path());
    std::filesystem::permissions(kept.path(), std::filesystem::status(path_).permissions());
    kept.append(format_.head());
    for_each_stored([&](const StoredResult& stored, int64_t /*line*/) {
      if (stored.kind == StoredResult::Kind::answer) kept.append(stored.text);
    });
    kept.publish_as(path_);
  }
  if (file_.emplace(path_).size() == 0) file_->append(format_.head());
}

void ResultFile::lock(const std::filesystem::path& path) {
  if (!locks_.emplace_back(path).try_lock()) fail(ErrorKind::io, "another batch is writing to {}", name_);
}

void ResultFile::for_each_stored(const std::function<void(const StoredResult&, int64_t line)>& take) const {
  if (std::filesystem::file_size(path_) == 0) return;
  std::ifstream file(path_, std::ios::binary);
  if (!format_.skip_head(file)) {
    fail(ErrorKind::io, "cannot resume: {} is not from a batch like this one{}; give -o a new file", name_,
         format_.head().empty() ? "" : ", with the same columns");
  }
  int64_t line = 1 + std::ranges::count(format_.head(), '\n');
  while (const std::optional<StoredResult> stored = format_.read(file)) {
    check_stop();
    const bool is_ours =
        stored->kind == StoredResult::Kind::cut_off || stored->request_id.starts_with(kRequestIdPrefix);
    if (!is_ours) refuse(line, "is not from a batch like this one");
    take(*stored, line);
    line += std::ranges::count(stored->text, '\n');
  }
  if (file.bad()) fail(ErrorKind::io, "cannot read {}: {}", name_, describe_errno(errno));
}

void ResultFile::refuse(int64_t line, std::string_view complaint) const {
  fail(ErrorKind::io, "cannot resume: line {} of {} {}; give -o a new file, or delete that line or the file", line,
       name_, complaint);
}

}  // namespace gemlet::cli
