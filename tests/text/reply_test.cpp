#include <gtest/gtest.h>

#include "text/reply_parser.h"
#include "text/small_vocabulary.h"
#include "text/stop_matcher.h"

namespace gemlet {
namespace {

// "REASONING|ANSWER"
std::string parse(std::string_view prompt, std::string_view output, const Tokenizer& tokenizer = small_tokenizer()) {
  ReplyParser parser(tokenizer, tokenizer.encode(prompt));
  ReplyPart whole;
  const auto add = [&](const ReplyPart& part) {
    whole.text += part.text;
    whole.reasoning += part.reasoning;
  };
  for (const int32_t id : tokenizer.encode(output)) add(parser.push(id));
  add(parser.finish());
  return whole.reasoning + "|" + whole.text;
}

TEST(ReplyParser, SplitsReasoningFromTheAnswer) {
  EXPECT_EQ(parse("<|turn>model\n", "<|channel>thought\nHm \U0001F999<channel|>Wet.<turn|>"), "Hm \U0001F999|Wet.");
  EXPECT_EQ(parse("", "a<|channel>thought\nb<channel|>c<|channel>thought\nd<channel|>e"), "bd|ace");
  EXPECT_EQ(parse("", "thought\nis a word"), "|thought\nis a word");
}

TEST(ReplyParser, ContinuesAChannelThatThePromptOpened) {
  EXPECT_EQ(parse("<tool_response|><|channel>thought\n", "fine<channel|>Wet."), "fine|Wet.");
  EXPECT_EQ(parse("<|channel>thought\n", "thought\n<channel|>"), "thought\n|");
  EXPECT_EQ(parse("<|channel>", "thought\nfine<channel|>Wet."), "fine|Wet.");
  EXPECT_EQ(parse("<|channel>thought\n<channel|>", "Wet."), "|Wet.");
}

TEST(ReplyParser, NeverShowsTheLabelOrAMarker) {
  EXPECT_EQ(parse("", "<|channel>thought\n<channel|>Wet."), "|Wet.");
  EXPECT_EQ(parse("", "<|channel>thought<channel|>Wet."), "|Wet.");
  EXPECT_EQ(parse("", "<|channel>thought so<channel|>Wet."), "so|Wet.");
  EXPECT_EQ(parse("", "<|channel>thou"), "|");
  EXPECT_EQ(parse("", "W<channel|>e<|think|>t<eos>"), "|Wet");
}

TEST(ReplyParser, KeepsReasoningThatHasNoLabel) {
  EXPECT_EQ(parse("", "<|channel>thoughtful<channel|>Wet."), "thoughtful|Wet.");
}

TEST(ReplyParser, ABrokenCharacterStaysInItsSection) {
  EXPECT_EQ(parse("<|channel>thought\n", "\xE5<channel|>\x8F\xE5"), "�|��");
}

TEST(ReplyParser, WorksWithoutChannelMarkers) {
  const Tokenizer base(small_vocabulary({}, {"<eos>", "<bos>"}));
  EXPECT_EQ(parse("<bos>One", " two<eos>", base), "| two");
}

TEST(StopMatcher, HoldsBackOnlyWhatMayBeAStop) {
  StopMatcher matcher({"END", ""});
  EXPECT_EQ(matcher.push("an E"), "an ");
  EXPECT_EQ(matcher.push("N"), "");
  EXPECT_EQ(matcher.push("EN"), "EN");
  EXPECT_FALSE(matcher.stopped());
  EXPECT_EQ(matcher.push("D and more"), "");
  EXPECT_TRUE(matcher.stopped());
  EXPECT_EQ(matcher.push("more"), "");
  EXPECT_EQ(matcher.finish(), "");
}

TEST(StopMatcher, GivesBackAnUnfinishedStop) {
  StopMatcher matcher({"éa"});
  EXPECT_EQ(matcher.push("èé"), "è");
  EXPECT_EQ(matcher.finish(), "é");
  EXPECT_FALSE(matcher.stopped());
}

}  // namespace
}  // namespace gemlet
