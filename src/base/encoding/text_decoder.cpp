#include "base/encoding/text_decoder.h"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <new>

#include "base/fail.h"
#include "base/units.h"

namespace gemlet {
namespace {

constexpr size_t kBlockBytes = 4096;
constexpr std::array<std::string_view, 5> kEncodings = {"UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"};

}  // namespace

// Takes the byte order mark, if there is one, off `bytes`.
void TextDecoder::open(std::string_view& bytes) {
  UErrorCode status = U_ZERO_ERROR;
  int32_t mark = 0;
  const char* marked = ucnv_detectUnicodeSignature(
      bytes.empty() ? "" : bytes.data(), static_cast<int32_t>(std::min(bytes.size(), kLongestMark)), &mark, &status);
  // ICU also knows the marks of obsolete encodings, and that of UTF-7 is ordinary text.
  if (marked != nullptr && std::ranges::count(kEncodings, marked) > 0) {
    encoding_ = marked;
    bytes.remove_prefix(mark);
  }
  converter_.reset(ucnv_open(encoding_, &status), ucnv_close);
  ucnv_setToUCallBack(converter_.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);  // No U+FFFD.
  if (U_FAILURE(status)) throw std::bad_alloc();  // These converters need no data files.
}

void TextDecoder::decode(std::string_view bytes, bool is_last, std::string& text) {
  if (!converter_) open(bytes);
  const size_t start = text.size();
  UErrorCode status = U_ZERO_ERROR;
  std::array<UChar, 2 * kBlockBytes> units;  // Room for a block, and for a character that began before it.
  do {
    const std::string_view block = bytes.substr(0, kBlockBytes);
    bytes.remove_prefix(block.size());
    const char* next = block.data();
    UChar* end = units.data();
    ucnv_toUnicode(converter_.get(), &end, units.data() + units.size(), &next, next + block.size(), nullptr,
                   static_cast<UBool>(is_last && bytes.empty()), &status);
    icu::UnicodeString(units.data(), static_cast<int32_t>(end - units.data())).toUTF8String(text);
  } while (!bytes.empty() && U_SUCCESS(status));

  const size_t nul = nul_ == Nul::refuse ? text.find('\0', start) : std::string::npos;
  if (nul != std::string::npos) text.resize(nul);
  line_ += std::count(text.begin() + static_cast<ptrdiff_t>(start), text.end(), '\n');
  if (nul != std::string::npos) {
    fail(ErrorKind::io,
         "line {} of {} holds a NUL byte, so it is not text, or its encoding is UTF-16 without a byte order mark; save "
         "it as UTF-8",
         line_, source_);
  }
  if (U_FAILURE(status)) {
    fail(ErrorKind::io, "line {} of {} is not {}: it has another encoding, or is not text; save it as UTF-8", line_,
         source_, encoding_);
  }
}

std::string decode_text(std::string_view bytes, std::string source, Nul nul) {
  std::string text;
  text.reserve(bytes.size());
  TextDecoder(std::move(source), nul).decode(bytes, /*is_last=*/true, text);
  return text;
}

std::string read_text_file(const std::filesystem::path& path, uint64_t limit, Nul nul) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(ErrorKind::io, "cannot open {}: {}", path.string(), describe_errno(errno));
  std::string bytes;
  for (std::array<char, 16384> piece; file && bytes.size() <= limit;) {
    file.read(piece.data(), piece.size());
    bytes.append(piece.data(), file.gcount());
  }
  if (bytes.size() > limit) {
    fail(ErrorKind::io, "{} is too large: a file of its kind may hold {} at most; check that it is the right file",
         path.string(), format_bytes(limit));
  }
  if (!file.eof()) fail(ErrorKind::io, "cannot read {}: {}", path.string(), describe_errno(errno));
  return decode_text(bytes, path.string(), nul);
}

std::string with_line_feeds(std::string_view text) {
  const char ending = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  std::string result;
  result.reserve(text.size());
  for (const char c : text) {
    while (c == ending && result.ends_with('\r')) result.pop_back();  // A file that was converted twice has two.
    result += c == ending ? '\n' : c;
  }
  return result;
}

}  // namespace gemlet
