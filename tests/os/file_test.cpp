#include "os/file.h"

#include <array>

#include "os/file_lock.h"
#include "os/scratch_folder.h"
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

TEST(FileLock, HasOneHolderAtATime) {
  const TemporaryFolder folder;
  const FileLock second(folder.path() / "lock");
  {
    const FileLock first(folder.path() / "lock");
    EXPECT_TRUE(first.try_lock());
    EXPECT_FALSE(second.try_lock());
  }
  EXPECT_TRUE(second.try_lock());
  EXPECT_THAT([&] { FileLock{folder.path() / "absent/lock"}; }, FailsWith(ErrorKind::io, "cannot lock", "absent"));
}

TEST(ScratchFolder, IsPrivateAndGoesWithItsContents) {
  std::filesystem::path path;
  {
    const ScratchFolder folder("gemlet-test-");
    path = folder.path();
    EXPECT_EQ(std::filesystem::status(path).permissions(), std::filesystem::perms::owner_all);
    EXPECT_TRUE(std::filesystem::create_directory(path / "inner"));
  }
  EXPECT_FALSE(std::filesystem::exists(path));
}

}  // namespace
}  // namespace gemlet
