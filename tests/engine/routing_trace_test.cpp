#include "engine/probing/routing_trace.h"

#include "model/expert_pool.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace gemlet {
namespace {

const Config kConfig = {.max_context = 100, .experts = 10, .experts_per_token = 2, .layers = {{}, {}}};

constexpr std::string_view kHeader = "phase,step,layer,slot,expert,weight\n";
constexpr std::string_view kAllButOne =
    "0,0,0,0,1,.5\n0,0,0,1,2,.5\n0,0,1,0,3,.5\n0,0,1,1,4,.5\n1,1,1,1,8,.5\n1,1,1,0,7,.5\n1,1,0,1,6,.5\n";

RoutingTrace read(const std::string& last_record, std::string_view header = kHeader) {
  const TemporaryFolder folder;
  return {folder.write("trace.csv",
                       "\xEF\xBB\xBF# comment\r\n" + std::string(header) + std::string(kAllButOne) + last_record),
          kConfig};
}

TEST(RoutingTrace, SortsRecordsIntoLayersAndPositions) {
  const RoutingTrace trace = read("1; 1; 0; 0; \"5\"; .5\r\n\r\n");
  EXPECT_EQ(trace.prompt_tokens(), 1);
  EXPECT_EQ(trace.tokens(), 2);
  EXPECT_EQ(trace.choices({0, 2}), (std::vector{1, 2, 5, 6, 3, 4, 7, 8}));
  EXPECT_EQ(trace.choices({1, 1}), (std::vector{5, 6, 7, 8}));
}

TEST(RoutingTrace, NamesWhatIsWrong) {
  EXPECT_THAT([] { read(""); }, FailsWith(ErrorKind::io, "trace.csv", "layer 0 of step 1"));
  EXPECT_THAT([] { read("1,1,0,0,6"); }, FailsWith(ErrorKind::io, "2 different experts"));
  EXPECT_THAT([] { read("1,1,0,0,5\n1,1,1,1,9"); }, FailsWith(ErrorKind::io, "2 different experts"));
  EXPECT_THAT([] { read("1,1,0,0,5\n1,2,1,0,9"); }, FailsWith(ErrorKind::io, "different experts"));
  EXPECT_THAT([] { read("1,1,0,0,10"); }, FailsWith(ErrorKind::io, "2 of 10 experts"));
  EXPECT_THAT([] { read("1,1,0,0,five"); }, FailsWith(ErrorKind::io, "'expert' of record 8"));
  EXPECT_THAT([] { read("", "a,b\n"); }, FailsWith(ErrorKind::io, "no column 'layer'"));
}

class InstantSlots : public ExpertSlots {
 public:
  void fill(int /*slot*/, int /*layer*/, int /*expert*/) override {}
  bool ready(int /*slot*/) override { return true; }
  void wait(int /*slot*/) override {}
  void discard(int /*first_slot*/) override {}
};

TEST(RoutingTrace, OfTheTrained26BHitsAsOftenAsPromised) {
  const std::filesystem::path path = GEMLET_SHARED "/routing/gemma4-26b-a4b-top6.route.csv.gz";
  if (!std::filesystem::exists(path)) GTEST_SKIP() << "needs the folder ../shared";
  constexpr int kLayers = 30;
  const RoutingTrace trace(
      path, {.max_context = 1000, .experts = 128, .experts_per_token = 8, .layers = std::vector<LayerConfig>(kLayers)});

  for (const auto& [slots, least] : {std::pair(461, 0.58), std::pair(960, 0.79)}) {
    ExpertPool pool(std::make_unique<InstantSlots>(), slots, std::vector<StoredExperts>(kLayers, {{.count = 128}}));
    const auto step = [&](RowRange positions) {
      const std::vector<int32_t> choices = trace.choices(positions);
      const size_t per_layer = choices.size() / kLayers;
      pool.begin_step(positions.count);
      for (int layer = 0; layer < kLayers; ++layer) {
        pool.request(layer, std::span(choices).subspan(layer * per_layer, per_layer), 6);
        while (!pool.next().empty()) {
        }
      }
    };
    step({0, trace.prompt_tokens()});
    const uint64_t prompt_hits = pool.counts().hits;
    for (int position = trace.prompt_tokens(); position < trace.tokens(); ++position) step({position, 1});
    EXPECT_GE(static_cast<double>(pool.counts().hits - prompt_hits) / (128 * kLayers * 6), least) << slots;
  }
}

}  // namespace
}  // namespace gemlet
