#include "base/encoding/text_decoder.h"

#include "support/errors.h"
#include "support/temporary_folder.h"

namespace gemlet {
namespace {

TEST(TextDecoder, AFileLosesItsByteOrderMarkAndHasALimit) {
  const TemporaryFolder folder;
  const auto path = folder.write("config.json", "\xEF\xBB\xBF{}");
  EXPECT_EQ(read_text_file(path, 5), "{}");
  EXPECT_THAT([&] { read_text_file(path, 4); }, FailsWith(ErrorKind::io, "config.json", "4 bytes at most"));
}

TEST(TextDecoder, APieceMayEndAnywhereAfterTheMark) {
  using namespace std::literals;
  for (const std::string_view bytes : {"\xEF\xBB\xBFx\n\xF0\x9F\xA6\x99"sv, "\xFF\xFEx\0\n\0\x3E\xD8\x99\xDD"sv,
                                       "\0\0\xFE\xFF\0\0\0x\0\0\0\n\0\x01\xF9\x99"sv}) {
    for (size_t cut = TextDecoder::kLongestMark; cut <= bytes.size(); ++cut) {
      TextDecoder decoder("the text");
      std::string text;
      decoder.decode(bytes.substr(0, cut), /*is_last=*/false, text);
      decoder.decode(bytes.substr(cut), /*is_last=*/true, text);
      EXPECT_EQ(text, "x\n\U0001F999");
    }
  }
}

}  // namespace
}  // namespace gemlet
