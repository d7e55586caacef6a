#include "text/guide.h"

#include <gtest/gtest.h>

#include "support/errors.h"
#include "text/grammar/writers.h"
#include "text/small_vocabulary.h"

namespace gemlet {
namespace {

const std::vector<Tool> kTools = {
    {"wx", "", R"({"properties":{"days":{"type":"integer","minimum":1,"maximum":7}},"required":["days"]})"},
    {"wx2", "", R"({"properties":{"note":{"type":"string"}}})"}};
const std::string kWeather = "<|tool_call>call:wx{days:2}<tool_call|>";
const std::string kOther = "<|tool_call>call:wx2{}<tool_call|>";
const std::string kNeedsA = R"({"type":"object","required":["a"]})";
const std::string kThought = "<|channel>thought\nAny {text<channel|>";

Guide guide_for(const Request& request, std::string_view prompt = "") {
  const Tokenizer& tokenizer = small_tokenizer();
  static const TokenIndex index(tokenizer);
  return {tokenizer, index, request, tokenizer.encode(prompt), stop_markers(tokenizer)};
}

bool allows(const Request& request, const std::string& output, std::string_view prompt = "") {
  Guide guide = guide_for(request, prompt);
  return write_all(guide, small_tokenizer().encode(output));
}

// After how many tokens of `start` and then `phrase` over and over a loop is reported, if within 5,000.
std::optional<int> loop_after(const Request& request, std::string_view start, std::string_view phrase) {
  Guide guide = guide_for(request);
  EXPECT_TRUE(write_all(guide, small_tokenizer().encode(start)));
  const Ids ids = small_tokenizer().encode(phrase);
  for (int count = 0; count < 5000; ++count) {
    if (guide.looping()) return count;
    guide.push(ids[count % ids.size()]);
  }
  return std::nullopt;
}

TEST(Guide, LeavesAPlainRequestAlone) {
  Guide guide = guide_for({});
  for (const int32_t id : small_tokenizer().encode(kThought + "a" + kWeather)) {
    EXPECT_TRUE(guide.allowed().bits.empty() && guide.allowed().banned.empty());
    guide.push(id);
  }
  EXPECT_EQ(loop_after({}, "", "again "), std::nullopt);
}

TEST(Guide, HoldsTheAnswerButNotTheThought) {
  const Request thinking{.prompt = Chat{.think = true}, .schema = kNeedsA};
  EXPECT_TRUE(allows(thinking, kThought + R"({"a":1}<turn|>)"));
  EXPECT_TRUE(allows(thinking, R"({"a":1}<eos>)"));
  EXPECT_TRUE(allows(thinking, R"(so<channel|>{"a":1}<turn|>)", "<|channel>thought\n"));
  for (const std::string& wrong : {kThought + "Sure", kThought + "<turn|>", kThought + "<|channel>"}) {
    EXPECT_FALSE(allows(thinking, wrong)) << wrong;
  }
  for (const char* wrong : {"<|channel>thought<turn|>", "{}", R"({"a":1<turn|>)", "{\"a\":1}\n", "{\"<|\"|>"}) {
    EXPECT_FALSE(allows(thinking, wrong)) << wrong;
  }
  EXPECT_FALSE(allows({.schema = kNeedsA}, "<|channel>"));
  EXPECT_TRUE(allows({.prompt = RawText{}, .schema = kNeedsA}, kThought, "<|think|>"));
}

TEST(Guide, LetsANumberEndOrGoOn) {
  const Request request{.schema = R"({"type":"integer","minimum":5})"};
  EXPECT_TRUE(allows(request, "5<turn|>") && allows(request, "55<turn|>") && allows(request, "45<turn|>"));
  EXPECT_FALSE(allows(request, "4<turn|>"));
}

TEST(Guide, ShutsTheChannelWhenTheBudgetIsSpent) {
  const Request request{.prompt = Chat{.think = true}, .thinking_budget = 3};
  EXPECT_TRUE(allows(request, "<|channel>xyz<channel|>free"));
  EXPECT_FALSE(allows(request, "<|channel>xyzw"));
  EXPECT_FALSE(allows(request, "<|channel>xyz<channel|><|channel>"));
  EXPECT_FALSE(allows({.thinking_budget = 0}, "<|channel>"));
  EXPECT_FALSE(allows({.thinking_budget = 0}, "x", "<|channel>thought\n"));
}

TEST(Guide, LetsTheModelChooseWhetherToCall) {
  const Request request{Chat{.think = true, .tools = kTools}};
  EXPECT_TRUE(allows(request, "Hello<turn|>"));
  EXPECT_TRUE(allows(request, kThought + "Checking." + kWeather + kOther + "<|tool_response>"));
  EXPECT_TRUE(allows(request, "<|channel>thought\nUnclosed" + kWeather + "<|tool_response>"));
  for (const char* wrong : {"call:save", "call:wx{days=", "call:wx{days:8", "call:wx{}", "call:wx{days:2}<turn|>"}) {
    EXPECT_FALSE(allows(request, std::string("<|tool_call>") + wrong)) << wrong;
  }
  EXPECT_FALSE(allows(request, kWeather + "It rains"));
  EXPECT_FALSE(allows(request, "<|tool_response>"));
}

TEST(Guide, HonoursEachChoiceOfTool) {
  const Request none{Chat{.tools = kTools, .tool_choice = ToolChoice::none}};
  EXPECT_TRUE(allows(none, "Hello<turn|>"));
  EXPECT_FALSE(allows(none, "<|tool_call>") || allows(none, "<|channel>thought\n<|tool_call>"));

  const Request required{Chat{.think = true, .tools = kTools, .tool_choice = ToolChoice::required}};
  EXPECT_TRUE(allows(required, kThought + kOther + "<|tool_response>"));
  EXPECT_FALSE(allows(required, "H") || allows(required, "<turn|>") || allows(required, kThought + "<turn|>"));

  const Request one{Chat{.tools = kTools, .allowed_tools = {"wx"}, .parallel_tool_calls = false}};
  EXPECT_TRUE(allows(one, kWeather + "<|tool_response>"));
  EXPECT_FALSE(allows(one, kOther) || allows(one, kWeather + "<|tool_call>"));
}

TEST(Guide, TakesToolsAndASchemaTogether) {
  Request request{.prompt = Chat{.tools = kTools}, .schema = kNeedsA};
  EXPECT_TRUE(allows(request, kWeather + "<|tool_response>") && allows(request, R"({"a":1}<turn|>)"));
  EXPECT_FALSE(allows(request, "H") || allows(request, R"({"a":1}<|tool_call>)"));
  std::get<Chat>(request.prompt).tool_choice = ToolChoice::required;
  EXPECT_FALSE(allows(request, "{"));
}

TEST(Guide, ContinuesAnAnswer) {
  const auto continuing = [](const std::string& start) {
    return Request{.prompt = Chat{.messages = {{Role::assistant, start}}, .continue_last = true}, .schema = kNeedsA};
  };
  EXPECT_TRUE(allows(continuing("\n{\"a\": \"b "), "c\"}<turn|>"));
  EXPECT_FALSE(allows(continuing("{"), "{"));
  EXPECT_THAT([&] { guide_for(continuing("Sure")); }, FailsWith(ErrorKind::usage, "does not fit"));
}

TEST(Guide, RefusesImpossibleDemands) {
  const auto expect_refusal = [](const Request& request, const char* words) {
    EXPECT_THAT([&] { guide_for(request); }, FailsWith(ErrorKind::usage, words));
  };
  expect_refusal({Chat{.tool_choice = ToolChoice::required}}, "no tools");
  expect_refusal({Chat{.tools = kTools, .allowed_tools = {"lost"}}}, "\"lost\"");
  expect_refusal({Chat{.tools = {{"a{b"}}}}, "\"a{b\"");
  expect_refusal({Chat{.tools = {{"f", "", "{"}}}}, "tool \"f\"");
  expect_refusal({.thinking_budget = -1}, "negative");
}

TEST(Guide, FinishesThoughANewLineIsAlwaysFavoured) {
  const Tokenizer& tokenizer = small_tokenizer();
  const Ids favourites = ids_of(tokenizer, {"\n\n", "\n", "▁▁", "▁", "}", "{", "\"", "a", ":", ",", "<turn|>"});
  Guide guide = guide_for({.schema = R"({"properties":{"a":{"type":"object"}},"required":["a"]})"});
  Ids ids;
  while (ids.size() < 100 && (ids.empty() || ids.back() != favourites.back())) {
    ids.push_back(*std::ranges::find_if(favourites, [&](int32_t id) { return is_allowed(guide.allowed(), id); }));
    guide.push(ids.back());
  }
  EXPECT_EQ(ids.back(), favourites.back());
}

TEST(Guide, ReportsALoop) {
  EXPECT_EQ(loop_after({.schema = "{}"}, "\"", "so on, "), 512);
  EXPECT_NEAR(loop_after({.schema = R"({"items":{"items":{"const":"word"},"minItems":2}})"}, "[", R"(["word","word"],)")
                  .value(),
              512, 2);
  EXPECT_EQ(loop_after({Chat{.tools = kTools}}, "<|tool_call>call:wx2{note:<|\"|>", "so on, "), 2048);
  EXPECT_TRUE(loop_after({Chat{.tools = kTools}}, "", kWeather));
}

TEST(Guide, WhatTheSchemaDemandsIsNoLoop) {
  EXPECT_EQ(loop_after({.schema = R"({"type":"array","minItems":3000})"}, "[", "\"x\","), std::nullopt);
  EXPECT_EQ(loop_after({.schema = R"({"minLength":6000})"}, "\"", "x"), std::nullopt);
  EXPECT_EQ(loop_after({.schema = R"({"const":")" + std::string(6000, 'x') + "\"}"}, "\"", "x"), std::nullopt);
  EXPECT_NEAR(loop_after({.schema = R"({"minLength":1000})"}, "\"", "x").value(), 1512, 2);
}

TEST(Guide, HoldsLittleForSmallToolsAndNeverEnforcesLessForWantOfMemory) {
  const Tokenizer& tokenizer = small_tokenizer();
  const TokenIndex index(tokenizer);
  const auto ledger = MemoryLedger::make(256 << 10, /*share=*/0);
  const auto held_for = [&](std::vector<Tool> tools) {
    const Guide guide(tokenizer, index, {Chat{.tools = std::move(tools)}}, {}, stop_markers(tokenizer),
                      ledger->open_account());
    return ledger->figures().requests;
  };
  EXPECT_THAT(held_for(kTools), ::testing::AllOf(::testing::Gt(0), ::testing::Lt(64 << 10)));
  EXPECT_THAT(
      [&] {
        held_for({{"f", "", R"({"properties":{"a":{"pattern":"^[ab]*a[ab]{10}$"}}})"}});
      },
      FailsWith(ErrorKind::memory, "schemas"));
  EXPECT_EQ(ledger->figures().requests, 0);
}

}  // namespace
}  // namespace gemlet
