#pragma once

#include <map>
#include <optional>
#include <vector>

#include "checkpoint/stored_array.h"

namespace gemlet {

// A safetensors file, or a folder with a NAME.npy for each stage. Names lose any prefix such as "model.".
class StoredTrace {
 public:
  explicit StoredTrace(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const std::vector<int>& ids() const { return ids_; }              // Empty if it has none.
  const std::vector<int>& positions() const { return positions_; }  // Of its rows; empty if it has all.

  std::vector<std::string> stage_names() const;
  bool has(const std::string& stage) const { return files_.contains(stage) || arrays_.contains(stage); }

  // Refuses an array that is empty, or not of numbers.
  StoredArray array(const std::string& stage) const;

 private:
  std::vector<int> take_integers(const std::string& name);

  std::filesystem::path path_;
  std::map<std::string, std::filesystem::path> files_;  // Opened one at a time, as there may be thousands.
  RawTensors arrays_;
  std::vector<int> ids_;
  std::vector<int> positions_;
};

// The rows that two traces both have of one stage.
class RowPairs {
 public:
  // Unset if their shapes do not fit.
  static std::optional<RowPairs> of(const StoredTrace& a, const StoredTrace& b, const std::string& stage);

  int64_t width() const { return width_; }
  size_t size() const { return pairs_.size(); }
  int position(size_t pair) const { return pairs_[pair].position; }  // For a tower, the row.

  void read(size_t pair, std::vector<float>& a, std::vector<float>& b) const;

 private:
  struct Pair {
    int position;
    int64_t a_row;
    int64_t b_row;
  };

  RowPairs(const StoredArray& a, const StoredArray& b, int64_t width) : width_(width), a_(a, width), b_(b, width) {}

  int64_t width_;
  ArrayRows a_;
  ArrayRows b_;
  std::vector<Pair> pairs_;
};

}  // namespace gemlet
