#include "hub/hub.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace gemlet::hub {
namespace {

namespace fs = std::filesystem;

class Cache : public ::testing::Test {
 protected:
  // Puts a file in a snapshot of a/b. Its contents serve as its hash.
  fs::path add(const std::string& commit, const std::string& name, const std::string& contents) const {
    folder.write("models--a--b/blobs/" + contents, contents);
    fs::path link = folder.path() / "models--a--b/snapshots" / commit / name;
    fs::create_directories(link.parent_path());
    fs::create_symlink("../../blobs/" + contents, link);
    return link;
  }

  TemporaryFolder folder;
  HubSettings settings{.cache = folder.path(), .offline = true};
};

TEST_F(Cache, PrefersMainThenItsEarlierCommitsButNoOtherBranch) {
  const fs::path current = add("new", "m-Q4_0.gguf", "one");
  add("old", "m-Q4_0.gguf", "two");
  const fs::path earlier = add("old", "m-Q8_0.gguf", "three");
  add("side", "m-Q6_K.gguf", "four");
  folder.write("models--a--b/refs/main", "new");
  folder.write("models--a--b/refs/experiment", "side");
  EXPECT_EQ(locate("a/b:Q4_0", settings), current);
  EXPECT_EQ(locate("a/b:Q8_0", settings), earlier);
  EXPECT_THAT([&] { locate("a/b:Q6_K", settings); }, FailsWith(ErrorKind::network, "a/b", "HF_HUB_OFFLINE"));
}

TEST_F(Cache, ALinkWhoseBlobIsGoneIsNotAModel) {
  add("new", "m-Q4_0.gguf", "one");
  fs::remove(folder.path() / "models--a--b/blobs/one");
  EXPECT_TRUE(list(settings).empty());
}

TEST_F(Cache, RemovingAQuantSparesBlobsThatOthersUse) {
  add("new", "m-Q4_0.gguf", "shared");
  add("old", "m-Q4_0.gguf", "own");
  const fs::path other = add("new", "m-Q8_0.gguf", "shared");
  EXPECT_EQ(remove("a/b:q4_0", settings).freed_bytes, 3);
  EXPECT_EQ(fs::file_size(other), 6);
  EXPECT_THAT([&] { remove("a/b:q4_0", settings); }, FailsWith(ErrorKind::io, "a/b:q4_0", "gemlet list"));
}

TEST_F(Cache, RemovingNeverFollowsALinkOutOfTheCache) {
  const TemporaryFolder elsewhere;
  const fs::path file = elsewhere.write("mine.gguf", "weights");
  const fs::path snapshot = add("new", "m-Q4_0.gguf", "one").parent_path();
  fs::create_symlink(file, snapshot / "m-Q8_0.gguf");
  fs::create_symlink(file, folder.path() / "models--a--b/blobs/two");
  fs::create_directory_symlink(elsewhere.path(), snapshot / "folder");
  EXPECT_EQ(remove("a/b:Q8_0", settings).freed_bytes, 0);
  EXPECT_EQ(remove("a/b", settings).freed_bytes, 3);
  EXPECT_TRUE(fs::exists(file));
}

}  // namespace
}  // namespace gemlet::hub
