#include "base/file.h"

#include <array>

#include "support/errors.h"
#include "support/temporary_folder.h"

namespace gemlet {
namespace {

TEST(File, NamesAFileThatIsMissingOrAFolder) {
  const TemporaryFolder folder;
  EXPECT_THAT([&] { File{folder.path() / "absent"}; }, FailsWith(ErrorKind::io, "absent", "No such file"));
  EXPECT_THAT([&] { File{folder.path()}; }, FailsWith(ErrorKind::io, "not a regular file"));
}

TEST(File, NoticesThatItShrank) {
  const TemporaryFolder folder;
  const File file(folder.write("weights", "12345678"));
  std::filesystem::resize_file(file.path(), 5);
  std::array<uint8_t, 4> bytes{};
  EXPECT_THAT([&] { file.read(4, bytes); }, FailsWith(ErrorKind::io, "weights", "cut short"));
}

TEST(File, TextLosesItsByteOrderMarkAndHasALimit) {
  const TemporaryFolder folder;
  const auto path = folder.write("config.json", "\xEF\xBB\xBF{}");
  EXPECT_EQ(read_text_file(path, 5), "{}");
  EXPECT_THAT([&] { read_text_file(path, 4); }, FailsWith(ErrorKind::io, "config.json", "4 bytes at most"));
}

}  // namespace
}  // namespace gemlet
