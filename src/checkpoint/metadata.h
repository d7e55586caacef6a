#pragma once

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/limits.h"

namespace gemlet {

// A JSON object or a GGUF's metadata, read through accessors that check type and range and whose refusals name the
// file and the key. A null is the same as an absent key, and a key without a fallback is required.
class Metadata {
 public:
  Metadata(std::filesystem::path file, nlohmann::json&& object);
  static Metadata parse(const std::filesystem::path& file, std::string_view text);
  static Metadata read(const std::filesystem::path& file);

  const std::filesystem::path& file() const { return file_; }
  std::vector<std::string> keys() const;
  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool has_section(std::string_view key) const;
  bool has_list(std::string_view key) const;

  Metadata section(std::string_view key) const;  // Empty if absent.
  std::vector<Metadata> sections(std::string_view key) const;

  int integer(std::string_view key, Range range, std::optional<int> fallback = {}) const;
  uint64_t offset(std::string_view key) const;  // A position or a size in a file.
  double number(std::string_view key, double least, double most, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;

  // A single value is taken as a list of one, and an absent key as a list of none. Booleans count as 0 and 1.
  std::vector<int64_t> integers(std::string_view key, Range range) const;
  std::vector<std::string> texts(std::string_view key) const;

  bool equals(std::string_view key, std::string_view json_value) const;

  // Refuses a setting that is present and equals none of the values that gemlet implements, which are written in JSON.
  void allow_only(std::string_view key, std::initializer_list<std::string_view> values) const;

  // Refuses the file with "KEY is VALUE, but `expectation`".
  [[noreturn]] void reject(std::string_view key, std::string_view expectation) const;

 private:
  const nlohmann::json* find(std::string_view key) const;
  std::vector<const nlohmann::json*> items(std::string_view key) const;
  int64_t to_integer(std::string_view key, const nlohmann::json* value, Range range) const;
  Metadata to_section(std::string_view key, const nlohmann::json* value) const;
  std::string describe(std::string_view key) const;

  std::filesystem::path file_;
  std::string scope_;  // The keys that lead here, as in "text_config.".
  std::shared_ptr<const nlohmann::json> object_;
};

}  // namespace gemlet
