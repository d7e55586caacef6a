#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

namespace gemlet {

template <class Values>
std::string_view bytes_of(const Values& values) {
  return {reinterpret_cast<const char*>(std::data(values)), std::span(values).size_bytes()};
}

// Makes an empty file that only its owner can open, named `prefix` and six random characters.
std::filesystem::path make_private_file(const std::filesystem::path& prefix);

// A file that is written under a working name, and takes its real name only when it is whole.
class OutputFile {
 public:
  // Creates the file if need be. What it already holds stays.
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  void append(std::string_view bytes);
  void clear() { resize(0); }
  void resize(uint64_t size);

  // Fills in part of what `resize` made room for. Safe to call from several threads.
  void write_at(uint64_t offset, std::string_view bytes) const;

  // Waits until the drive has the contents.
  void flush() const;

  // Flushes the file, then moves it over `destination`.
  void publish_as(const std::filesystem::path& destination);

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

}  // namespace gemlet
