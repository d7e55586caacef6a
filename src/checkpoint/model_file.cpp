#include "checkpoint/model_file.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/encoding/text_decoder.h"
#include "base/units.h"

namespace gemlet {

namespace fs = std::filesystem;

void require_length(const File& file, uint64_t end, std::string_view what) {
  if (end <= file.size()) return;
  refuse(file.path(), "the file is truncated: it has {} bytes, but {} should end at byte {}; download it again",
         file.size(), what, end);
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type() != fs::file_type::not_found;
}

std::shared_ptr<const File> open_model_file(const fs::path& path) {
  std::error_code ignored;
  if (fs::status(path, ignored).type() == fs::file_type::not_found) {
    refuse(path, "the file is missing{}; download it to that folder",
           is_present(path) ? " (it is a link that leads nowhere)" : "");
  }
  auto file = std::make_shared<const File>(path);
  if (file->size() == 0) refuse(path, "the file is empty; download it again");

  std::string head = lower_case(read_string(*file, 0, std::min<uint64_t>(file->size(), 256)));
  head.erase(0, head.find_first_not_of("\xEF\xBB\xBF \t\r\n"));
  if (head.starts_with("version https://git-lfs")) {
    refuse(path, "this is a Git LFS pointer, not the file itself; run `git lfs pull` there, or use `gemlet pull`");
  }
  if (head.starts_with("<!doctype") || head.starts_with("<html") || head.starts_with("<?xml")) {
    refuse(path, "this is a web page (HTML or XML), not the file itself; download it again with `gemlet pull`");
  }
  return file;
}

std::string read_model_text(const fs::path& path, uint64_t limit) {
  const auto file = open_model_file(path);
  if (file->size() > limit) refuse_damaged(path, "a file of its kind may hold {} at most", format_bytes(limit));
  const std::string bytes = read_string(*file, 0, file->size());
  try {
    return decode_text(bytes, path.string());
  } catch (const Error& error) {
    fail(ErrorKind::model, "{}, or download it again", error.what());
  }
}

std::string read_string(const File& file, uint64_t offset, size_t size) {
  std::string bytes(size, '\0');
  file.read(offset, {reinterpret_cast<uint8_t*>(bytes.data()), size});
  return bytes;
}

}  // namespace gemlet
