#include "engine/engine_test.h"

namespace gemlet {
namespace {

class GuidedEngine : public EngineTest {
 protected:
  // The model wants each of `favourites` more than the next.
  static Reply answer(Request request, const std::vector<std::string>& favourites) {
    request.max_tokens = 1000;
    request.sampling.temperature = 0;
    float bias = 1000;
    for (const int32_t id : ids_of(small_tokenizer(), favourites)) request.sampling.logit_bias[id] = bias -= 100;
    return start(exact())->generate(request);
  }
};

TEST_F(GuidedEngine, ALoopIsNotReportedAsAStop) {
  const Reply reply = answer({.prompt = RawText{"a"}, .schema = R"({"type":"string"})"}, {"aa"});
  EXPECT_EQ(reply.finish_reason, FinishReason::repetition);
  EXPECT_EQ(reply.ids.size(), 1 + 512);
}

TEST_F(GuidedEngine, NorIsADeadEnd) {
  const char* schema = R"({"items":{"const":[]},"uniqueItems":true,"minItems":2})";
  EXPECT_EQ(answer({.prompt = RawText{"a"}, .schema = schema}, {"<turn|>"}).finish_reason, FinishReason::repetition);
}

TEST_F(GuidedEngine, AStopStringDoesNotBreakAnAnswer) {
  Request request{.prompt = RawText{"a"}, .schema = R"({"const":"a.b"})"};
  request.stop = {"."};
  EXPECT_EQ(answer(request, {}).text, R"("a.b")");
}

TEST_F(GuidedEngine, AForcedCallFollowsAThoughtThatRanOut) {
  // After a result, the prompt leaves the channel open.
  const Chat chat{.messages = {{Role::user, "Hello"},
                               {.role = Role::assistant, .tool_calls = {{"1", "wx", "{}"}}},
                               {.role = Role::tool, .content = "Which day?", .tool_call_id = "1"}},
                  .think = true,
                  .tools = {{"wx", "", R"({"properties":{"days":{"enum":[2]}},"required":["days"]})"}},
                  .tool_choice = ToolChoice::required};

  const Reply reply = answer({.prompt = chat, .thinking_budget = 5}, {"<turn|>", "x"});
  EXPECT_EQ(reply.reasoning, "xxxxx");
  EXPECT_EQ(reply.reasoning_tokens, 5);
  EXPECT_EQ(reply.finish_reason, FinishReason::tool_calls);
  ASSERT_EQ(reply.tool_calls.size(), 1);
  EXPECT_EQ(reply.tool_calls[0].arguments, R"({"days":2})");
}

TEST_F(GuidedEngine, ContinuesAnAnswerUnderASchema) {
  const Chat chat{.messages = {{Role::user, "Hello"}, {Role::assistant, "[\"a "}}, .continue_last = true};
  const Reply reply = answer({.prompt = chat, .schema = R"({"const":["a b"]})"}, {"]"});
  EXPECT_THAT(small_tokenizer().decode(reply.prompt_ids), ::testing::EndsWith("[\"a "));
  EXPECT_EQ(reply.text, "b\"]");
}

}  // namespace
}  // namespace gemlet
