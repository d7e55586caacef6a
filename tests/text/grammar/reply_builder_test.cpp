#include "engine/reply_builder.h"

#include <gtest/gtest.h>

#include "gemlet/limits.h"
#include "text/small_vocabulary.h"

namespace gemlet {
namespace {

// A backquote stands for the quote marker.
std::string with_quotes(std::string_view text) {
  std::string marked;
  for (const char byte : text) marked += byte == '`' ? std::string("<|\"|>") : std::string{byte};
  return marked;
}

struct Built {
  Reply reply;
  std::string events;  // Text as it is, <reasoning> and [a call].
};

Built build(const Tokenizer& tokenizer, const Ids& ids, std::vector<std::string> stops = {}) {
  Built built;
  const Request request{.prompt = Chat{.tools = {{"t"}}}, .stop = std::move(stops)};
  ReplyBuilder builder(tokenizer, request, built.reply, [&](const Event& event) {
    if (const auto* delta = std::get_if<TextDelta>(&event)) built.events += delta->text;
    if (const auto* delta = std::get_if<ReasoningDelta>(&event)) built.events += fmt::format("<{}>", delta->text);
    if (const auto* tool = std::get_if<ToolCalled>(&event)) {
      built.events += fmt::format("[{} {}]", tool->call.name, tool->call.arguments);
    }
  });
  for (const int32_t id : ids) {
    if (!builder.push(id, TokenLogprobs{.chosen = {.id = id}})) break;
  }
  builder.finish();
  return built;
}

Built build(std::string_view output, std::vector<std::string> stops = {}) {
  return build(small_tokenizer(), small_tokenizer().encode(with_quotes(output)), std::move(stops));
}

std::string read_call(const std::string& call) { return build("<|tool_call>" + call + "<tool_call|>").events; }

TEST(ReplyBuilder, TurnsACallIntoJson) {
  EXPECT_EQ(read_call("call:w{s:`f(){a,\"b\"} C:\\tmp`}"), R"([w {"s":"f(){a,\"b\"} C:\\tmp"}])");
  EXPECT_EQ(read_call("call:a.b:c{}"), "[a.b:c {}]");
  EXPECT_EQ(read_call("call:t{xml:lang:`\n\x01`,`a,b`:null,n:1:[-1e-05,12345678901234567890]}"),
            R"([t {"xml:lang":"\n\u0001","a,b":null,"n:1":[-1e-05,12345678901234567890]}])");
  EXPECT_EQ(read_call("call:t{s:`\xFF\xC3`}"), R"([t {"s":"��"}])");
}

TEST(ReplyBuilder, ReadsACallTheSameHoweverItIsSplit) {
  const std::vector<std::string> texts = {"call:t{l:[{s:", "h\U0001F999", "}],ok:true,x:108.2}"};
  Vocabulary vocabulary = small_vocabulary();
  std::set<std::string> pieces;
  for (const std::string& text : texts) {
    for (size_t cut = 2; cut <= text.size(); ++cut)
      pieces.insert({text.substr(0, cut), text.substr(text.size() - cut)});
  }
  for (const std::string& piece : pieces) vocabulary.pieces.push_back(piece);
  const Tokenizer tokenizer(vocabulary);

  for (size_t cut = 0; cut <= texts.back().size(); ++cut) {
    Ids ids;
    for (const std::string& text : texts) {
      ids.push_back(*tokenizer.find(ids.empty() ? "<|tool_call>" : "<|\"|>"));
      for (const std::string& piece : {text.substr(0, cut), text.substr(std::min(cut, text.size()))}) {
        if (!piece.empty()) ids.push_back(piece.size() == 1 ? static_cast<uint8_t>(piece[0]) : *tokenizer.find(piece));
      }
    }
    ids.push_back(*tokenizer.find("<tool_call|>"));
    EXPECT_EQ(build(tokenizer, ids).events, "[t {\"l\":[{\"s\":\"h\U0001F999\"}],\"ok\":true,\"x\":108.2}]") << cut;
  }
}

TEST(ReplyBuilder, GivesAMalformedCallAsText) {
  for (const char* call : {"call:save{name='a.txt'}", "", "call:{}", "call:t", "call:t{a:01}", "call:t{a:`b}",
                           "call:t{a:1,}", "call:t{}}", "t{}"}) {
    EXPECT_EQ(read_call(call), with_quotes(std::string("<|tool_call>") + call + "<tool_call|>"));
  }
  const std::string deep = "call:t{a:" + std::string(200, '[') + std::string(200, ']') + "}";
  EXPECT_EQ(read_call(deep), "<|tool_call>" + deep + "<tool_call|>");
}

TEST(ReplyBuilder, LosesNoCallThatIsCutOff) {
  EXPECT_EQ(build("So.<|tool_call>call:t{s:`Os").reply.text, with_quotes("So.<|tool_call>call:t{s:`Os"));
  EXPECT_EQ(build("<|tool_call>call:t{}").events, "[t {}]");
  EXPECT_EQ(build("<|tool_call>call:t{<|tool_call>call:u{}<tool_call|>").events, "<|tool_call>call:t{[u {}]");
}

TEST(ReplyBuilder, ACallThatIsFollowedComesInPiecesWhereverItIsCutOff) {
  const std::string json = R"({"xml:lang":"é\n\"","n:1":[-1.5e3,{},true],"a,b":null})";
  const Ids ids = small_tokenizer().encode(
      with_quotes("<|tool_call>call:t{xml:lang:`é\n\"`,n:1:[-1.5e3,{},true],`a,b`:null}<tool_call|>"));
  for (size_t size = 1; size <= ids.size(); ++size) {
    std::string name, arguments, broken_text;
    const Request request{.prompt = Chat{.tools = {{"t"}}}, .on_call_delta = [&](const CallDelta& delta) {
                            name += delta.name;
                            arguments += delta.arguments;
                            broken_text += delta.broken_text;
                          }};
    Reply reply;
    ReplyBuilder builder(small_tokenizer(), request, reply, {});
    const Ids written(ids.begin(), ids.begin() + static_cast<ptrdiff_t>(size));
    for (const int32_t id : written) builder.push(id);
    builder.finish();

    const bool is_whole = size + 1 >= ids.size();
    EXPECT_EQ(arguments == json, is_whole) << arguments;
    EXPECT_TRUE(json.starts_with(arguments) || arguments.ends_with("\uFFFD")) << arguments;
    EXPECT_EQ(name, arguments.empty() ? "" : "t");
    EXPECT_EQ(reply.tool_calls.size(), is_whole ? 1 : 0);
    EXPECT_EQ(builder.has_broken_call(), !is_whole && !name.empty());
    EXPECT_EQ(reply.text + broken_text, build(small_tokenizer(), written).reply.text);
  }
}

TEST(ReplyBuilder, ACallEndsAThought) {
  EXPECT_EQ(build("<|channel>thought\nx<|tool_call>call:t{}<tool_call|>y").events, "<x>[t {}]y");
}

TEST(ReplyBuilder, StopStringsApplyOnlyToText) {
  const Built built = build("<|channel>thought\nEND<channel|>xE<|tool_call>call:t{s:`END`}<tool_call|>yENDz", {"END"});
  EXPECT_EQ(built.events, R"(<E><N><D>xE[t {"s":"END"}]y)");
  EXPECT_EQ(built.reply.stop_text, "END");
  EXPECT_EQ(built.reply.tool_calls.size(), 1);
}

TEST(ReplyBuilder, CountsReasoningAndScoresTheAnswer) {
  const Reply reply = build("<|channel>xyz<channel|>OK<|tool_call>call:t{}<tool_call|>").reply;
  EXPECT_EQ(reply.reasoning_tokens, 3);
  Ids scored;
  for (const TokenLogprobs& token : reply.logprobs) scored.push_back(token.chosen.id);
  EXPECT_EQ(scored, small_tokenizer().encode("OK"));
}

TEST(ReplyBuilder, CountsScoresAsTheyComeOrAtOnceIfTheirNumberIsCertain) {
  const auto ledger = MemoryLedger::make(1 << 20, /*share=*/0);
  Request request{.max_tokens = 2000, .top_logprobs = 20};
  Reply reply;
  {
    ReplyBuilder builder(small_tokenizer(), request, reply, {}, ledger->open_account());
    const auto score_all = [&] {
      for (int token = 0; token < 2000; ++token) builder.add_score({.top = std::vector<TokenScore>(20)});
    };
    EXPECT_THROW(score_all(), TooLargeError);
    EXPECT_GT(reply.logprobs.size(), 500);
    EXPECT_GE(ledger->figures().requests, reply.logprobs.size() * 21 * sizeof(TokenScore));
  }
  request.ignore_eos = true;
  EXPECT_THROW(ReplyBuilder(small_tokenizer(), request, reply, {}, ledger->open_account()), TooLargeError);
  EXPECT_EQ(ledger->figures().requests, 0);
}

}  // namespace
}  // namespace gemlet
