#include "os/file_changes.h"

#include <gtest/gtest.h>

#include "support/temporary_folder.h"

namespace gemlet {
namespace {

TEST(FileStamp, FollowsTheOpenFileAndNotItsPath) {
  const TemporaryFolder folder;
  const File file(folder.write("weights", "old"));
  const FileStamp before = stamp_of(file);
  std::filesystem::rename(folder.write("other", "newer"), file.path());

  EXPECT_EQ(stamp_of(file).inode, before.inode);
  EXPECT_EQ(stamp_of(file).size, 3);
  EXPECT_NE(stamp_at(file.path()).value_or(before).inode, before.inode);
  EXPECT_FALSE(stamp_at(folder.path() / "other"));
}

#ifdef __linux__
TEST(WriteWatch, HearsOfAWriteButNotOfARename) {
  const TemporaryFolder folder;
  const File file(folder.write("weights", "old"));
  const WriteWatch watch;
  watch.add(file);
  std::filesystem::rename(file.path(), folder.path() / "moved");
  EXPECT_FALSE(watch.saw_a_write());

  folder.write("moved", "new");
  EXPECT_TRUE(watch.saw_a_write());
  EXPECT_TRUE(watch.saw_a_write());
}
#endif

}  // namespace
}  // namespace gemlet
