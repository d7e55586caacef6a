#include "hub/listing.h"

#include <fmt/format.h>

#include "hub/digest.h"
#include "support/errors.h"

namespace gemlet::hub {
namespace {

constexpr std::string_view kSha1 =
    "ce013625030ba8dba906f756967f9e9ca394464a";  // `echo hello | git hash-object --stdin`
constexpr std::string_view kSha256 = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03";

Listing parse(std::string_view files, std::string_view commit = kSha1) {
  return parse_listing(fmt::format(R"({{"sha": "{}", "siblings": [{}]}})", commit, files), "URL");
}

TEST(Listing, NamesBlobsByTheHashThatTheirContentsGive) {
  const Listing listing = parse(fmt::format(R"({{"rfilename": "small", "size": 6, "blobId": "{0}"}},
      {{"rfilename": "a/large", "size": 6, "blobId": "{0}", "lfs": {{"size": 6, "sha256": "{1}"}}}})",
                                            kSha1, kSha256));
  EXPECT_EQ(listing.files.at("small").hash, kSha1);
  EXPECT_EQ(listing.files.at("a/large").hash, kSha256);
  for (const auto& [name, file] : listing.files) {
    Digest digest = name == "small" ? Digest::git_blob(6) : Digest::sha256();
    digest.add("hel");
    digest.add("lo\n");
    EXPECT_EQ(digest.finish(), file.hash) << name;
  }
}

TEST(Listing, NothingInItCanNameAPlaceOutsideTheCache) {
  for (const char* name : {"../x", "a/../../x", "/x", "a//x", "", ".", "a\\u0000b"}) {
    EXPECT_THAT([&] { parse(fmt::format(R"({{"rfilename": "{}", "size": 1}})", name)); },
                FailsWith(ErrorKind::network, "URL", "no repository can hold"));
  }
  EXPECT_EQ(parse(R"({"rfilename": "x", "size": 1, "blobId": "../../x"})").files.at("x").hash, "");
  EXPECT_THAT([] { parse("", "../x"); }, FailsWith(ErrorKind::network, "URL"));
}

TEST(Listing, AnETagNamesABlobOnlyIfItIsAPlainName) {
  const auto described = [](const std::string& tag) {
    RemoteFile file;
    describe_from_headers(file, {.status = 200, .headers = {{"etag", tag}, {"content-length", "6"}}});
    EXPECT_EQ(file.size, 6);
    return file.hash;
  };
  EXPECT_EQ(described(R"(W/"5e-1a")"), "5e-1a");
  for (const char* tag : {"../x", "a/b", "..", "a b", ""}) EXPECT_EQ(described(tag), "") << tag;
}

TEST(Listing, RefusesWhatIsNotOne) {
  for (const std::string& text : {std::string("<html>Sign in</html>"), std::string("[]"), std::string(100'000, '[')}) {
    EXPECT_THAT([&] { parse_listing(text, "URL"); }, FailsWith(ErrorKind::network, "URL", "list of files"));
  }
  EXPECT_THAT([] { parse(R"({"rfilename": "x", "size": -1})"); }, FailsWith(ErrorKind::network, "URL"));
}

}  // namespace
}  // namespace gemlet::hub
