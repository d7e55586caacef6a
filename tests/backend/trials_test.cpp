#include "backend/trials.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/op_test.h"
#include "backend/trial_bench.h"

namespace gemlet {
namespace {

// The trials' limits are for Vulkan's kernels.
class Trials : public OpTest {};
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Trials);

std::vector<BackendCase> checked_cases() {
  std::vector<BackendCase> cases = backend_cases();
  std::erase_if(cases, [](const BackendCase& backend) { return !backend.name.starts_with("vulkan"); });
  return cases;
}
INSTANTIATE_TEST_SUITE_P(On, Trials, ::testing::ValuesIn(checked_cases()), ::testing::PrintToStringParamName());

TEST_P(Trials, AllPass) {
  const bool is_tiled = GetParam().name == "vulkan_matrices";
  std::vector<Trial> trials = common_trials();
  if (is_tiled) trials = {tiled_attention_trial(16), tiled_attention_trial(8), tiled_attention_trial(4)};
  for (int encoding = 0; encoding <= static_cast<int>(Encoding::affine); ++encoding) {
    trials.push_back((is_tiled ? tiled_trial : long_trial)(static_cast<Encoding>(encoding)));
    trials.push_back(short_trial(static_cast<Encoding>(encoding)));
  }
  if (GetParam().name == "vulkan_dots") trials = {integer_trial(Encoding::q4_0), integer_trial(Encoding::q6_k)};
  for (const Trial& trial : trials) EXPECT_TRUE(agrees_with_cpu(*backend, trial)) << trial.name;
}

TEST(Trial, FailsOnAResultThatIsOffOrNotANumber) {
  const std::unique_ptr<Backend> backend = make_cpu_backend("plain", 1);
  for (const auto& [value, agrees] : {std::pair(1.0F, true), {1.00001F, true}, {1.001F, false}, {NAN, false}}) {
    const auto run = [&, its = value](TrialBench& bench) {
      bench.keep({bench.send(std::vector{&bench.backend == backend.get() ? its : 1.0F}), 1, 1, 1});
    };
    EXPECT_EQ(agrees_with_cpu(*backend, {"one value", run}), agrees) << value;
  }
}

}  // namespace
}  // namespace gemlet
