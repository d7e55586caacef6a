#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <optional>
#include <unordered_map>

#include "cli/batch/result_format.h"
#include "os/file_lock.h"

namespace gemlet::cli {

// The output of a batch, which is also its only record of what has been done. Results are appended whole lines at a
// time, so a process that is killed leaves at most the last one cut off.
class ResultFile {
 public:
  // Locks the file and reads what earlier runs wrote. Throws, with nothing changed, if it holds anything else.
  ResultFile(const std::filesystem::path& path, const ResultFormat& format);
  ~ResultFile();  // Removes the file if it was made here and is still empty.

  const std::filesystem::path& path() const { return path_; }

  // Whether the file has an answer to this request. Each request of the input is to be asked about once.
  bool claim_answer(const std::string& request_id) { return unclaimed_.erase(request_id) > 0; }

  // Throws if an answer in the file belongs to none of those requests.
  void check_all_claimed(std::string_view input_name);

  // Drops the failures, whose rows are about to be tried again, and a result that was cut off.
  void resume();

  void append(const PendingRow& row, const RowResult& result) { format_.write(row, result, *file_); }
  void flush() const { file_->flush(); }

 private:
  void lock(const std::filesystem::path& path);
  void for_each_stored(const std::function<void(const StoredResult&, int64_t line)>& take) const;
  [[noreturn]] void refuse(int64_t line, std::string_view complaint) const;

  std::string name_;  // As it was given.
  std::filesystem::path path_;
  const ResultFormat& format_;
  bool is_new_;
  std::list<FileLock> locks_;                           // On the file, and on the one that has replaced it.
  std::unordered_map<std::string, int64_t> unclaimed_;  // Each with its line.
  bool has_leftovers_ = false;
  std::optional<OutputFile> file_;
};

}  // namespace gemlet::cli
