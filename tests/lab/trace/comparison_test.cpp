#include "lab/trace/comparison.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <limits>
#include <random>

#include "gemlet/error.h"
#include "os/output_file.h"
#include "support/temporary_folder.h"

namespace gemlet {
namespace {

std::string npy(std::string_view shape, const std::vector<float>& values) {
  const std::string header = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': {}, }}\n", shape);
  return fmt::format("{}{}{}{}{}", std::string_view("\x93NUMPY\x01\x00", 8), static_cast<char>(header.size()), '\0',
                     header, bytes_of(values));
}

TEST(Comparison, ADamagedHeaderGivesAVerdictOrAnError) {
  const TemporaryFolder folder;
  const std::string whole = npy("(2, 3, 32)", std::vector<float>(192, 1));
  folder.write("a/norm.npy", whole);
  std::mt19937 random(1);
  constexpr std::string_view kSymbols = "0123456789(), ':-TL\x02\xff";
  int refusals = 0;
  constexpr int kTrials = 400;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string damaged = whole;
    damaged[6 + random() % 70] = kSymbols[random() % kSymbols.size()];
    if (trial % 8 == 0) damaged.resize(random() % 100);
    folder.write("b/norm.npy", damaged);
    try {
      EXPECT_EQ(compare_traces(folder.path() / "a", folder.path() / "b").stages.size(), 1);
    } catch (const Error&) {
      ++refusals;
    }
  }
  EXPECT_GT(refusals, kTrials / 4);
  EXPECT_LT(refusals, kTrials);
}

TEST(Comparison, OddValuesAgreeWithThemselvesAndWithNothingElse) {
  constexpr float kOdd[] = {
      0, -1, 40, 3e38F, 1e-44F, std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN()};
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    const TemporaryFolder folder;
    for (const char* stage : {"layers.0.self_attn.attention", "layers.0.router.proj", "layers.0.router.top_k_index",
                              "layers.0.router.top_k_weights", "layers.0.experts", "logits"}) {
      for (const char* trace : {"a", "b"}) {
        std::vector<float> values(256);
        for (float& value : values) value = kOdd[random() % (3 + trial % 5)];
        if (random() % 2 == 0 || stage == std::string_view("logits")) {
          folder.write(fmt::format("{}/{}.npy", trace, stage), npy("(4, 64)", values));
        }
      }
    }
    EXPECT_FALSE(compare_traces(folder.path() / "a", folder.path() / "a").first_divergence);
    EXPECT_TRUE(compare_traces(folder.path() / "a", folder.path() / "b").first_divergence);
  }
}

}  // namespace
}  // namespace gemlet
