#include "gemlet/error.h"

#include <gmock/gmock.h>

namespace gemlet {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::string bracketed(std::string_view message) {
  return respell_options(message, [](std::string_view name, std::string_view value) {
    return std::string("[").append(name).append("|").append(value).append("]");
  });
}

TEST(Error, ListsEachOptionOnceInOrder) {
  EXPECT_THAT(Error(ErrorKind::memory, "raise --gpu-memory, or lower --context; --gpu-memory is 2G").options(),
              ElementsAre("gpu_memory", "context"));
  EXPECT_THAT(Error(ErrorKind::io, "cannot open a file").options(), IsEmpty());
}

TEST(RespellOptions, TakesAValueWithItsOption) {
  EXPECT_EQ(bracketed("it needs 1 GiB (--memory 1024M)"), "it needs 1 GiB ([memory|1024M])");
  EXPECT_EQ(bracketed("use the model's own, or --draft lookup."), "use the model's own, or [draft|lookup].");
  EXPECT_EQ(bracketed("--draft-depth takes 1 to 7"), "[draft_depth|] takes 1 to 7");
  EXPECT_EQ(bracketed("lower --context, 8 at least, or --kv"), "lower [context|], 8 at least, or [kv|]");
}

TEST(RespellOptions, LeavesPathsQuotationsAndOtherFlags) {
  for (const char* message : {"cannot open /models/--context", "cannot open --context/config.json", "--context.gguf",
                              "there is no instruction set '--kv'", "\"a --memory b\" is none of these",
                              "run `gemlet run --context 8`", "give --bits", "--contexts", "--", "'", ""}) {
    EXPECT_EQ(bracketed(message), message);
  }
}

}  // namespace
}  // namespace gemlet
