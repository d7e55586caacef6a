#include "text/tokenizer.h"

#include <gmock/gmock.h>

#include "support/errors.h"
#include "text/markers.h"
#include "text/small_vocabulary.h"
#include "text/text_stream.h"

namespace gemlet {
namespace {

using ::testing::IsEmpty;

const Tokenizer& small = small_tokenizer();

TEST(Tokenizer, MergesByRankThenFromTheLeft) {
  EXPECT_EQ(small.encode("abc"), ids_of(small, {"a", "bc"}));
  EXPECT_EQ(small.encode("aaaaaaa"), ids_of(small, {"aaaa", "aa", "a"}));
  EXPECT_EQ(small.encode("x abc"), ids_of(small, {"x", "▁abc"}));
  EXPECT_THAT(small.encode(""), IsEmpty());
}

TEST(Tokenizer, TheLastSymbolCanChangeEveryTokenBeforeIt) {
  // Each pair outranks the one on its left, so pairing starts at the far end, many windows away.
  std::vector<std::string> characters;
  for (int index = 0; index < 1501; ++index) {
    characters.push_back({'\xE4', static_cast<char>(0x80 + index / 64), static_cast<char>(0x80 + index % 64)});
  }
  Merges merges;
  for (size_t index = characters.size() - 1; index > 0; --index)
    merges.emplace_back(characters[index - 1], characters[index]);
  const Tokenizer chained(small_vocabulary(merges));

  std::string text = characters[0];
  std::vector<std::string> expected = {characters[0]};
  for (size_t index = 1; index < characters.size(); index += 2) {
    text += expected.emplace_back(characters[index] + characters[index + 1]);
  }
  EXPECT_EQ(chained.encode(text), ids_of(chained, expected));
}

TEST(Tokenizer, EncodesAMegabyteOfOneCharacter) {
  EXPECT_TRUE(small.encode(std::string(1 << 20, 'a')) == Ids(1 << 18, *small.find("aaaa")));
}

TEST(Tokenizer, SpellsUnknownCharactersAndInvalidBytesAsBytePieces) {
  EXPECT_EQ(small.encode("\U0001F999\t"), (Ids{0xF0, 0x9F, 0xA6, 0x99, 0x09}));
  EXPECT_EQ(small.encode("\xC3é\xFF"), (Ids{0xC3, *small.find("é"), 0xFF}));
  EXPECT_EQ(small.decode(small.encode("<0x41>")), "<0x41>");
}

TEST(Tokenizer, DecodesEachStrayByteAsAReplacementCharacter) {
  EXPECT_EQ(small.decode(Ids{0xC3, 0xA9, 0xE5, 0x8F}), "é��");
  EXPECT_EQ(small.decode(Ids{0xC0, 0x80}), "��");                // Overlong.
  EXPECT_EQ(small.decode(Ids{0xED, 0xA0, 0x80}), "���");         // A surrogate.
  EXPECT_EQ(small.decode(Ids{0xF4, 0x90, 0x80, 0x80}), "����");  // Past U+10FFFF.
}

TEST(Tokenizer, MarkersAreMatchedOnlyWhenAsked) {
  EXPECT_EQ(small.encode("a<<bos>a<bos"), ids_of(small, {"a", "<", "<bos>", "a", "<", "b", "o", "s"}));
  EXPECT_EQ(small.encode_plain("<bos>"), ids_of(small, {"<", "b", "o", "s", ">"}));
  EXPECT_TRUE(small.is_marker(*small.find("<bos>")));
  for (const int32_t id : {-1, *small.find("a"), small.size()}) EXPECT_FALSE(small.is_marker(id));
}

TEST(Tokenizer, TheLongestAddedTokenWins) {
  const Tokenizer nested(small_vocabulary({}, {"<a>", "<a><b>"}));
  EXPECT_EQ(nested.encode("<a><b><a>"), ids_of(nested, {"<a><b>", "<a>"}));
}

TEST(Tokenizer, RefusesIdsOutOfRange) {
  EXPECT_THAT([] { small.decode(Ids{-1}); }, FailsWith(ErrorKind::usage, "-1"));
  EXPECT_THAT([] { small.decode(Ids{small.size()}); }, FailsWith(ErrorKind::usage, std::to_string(small.size() - 1)));
}

TEST(Tokenizer, NamesWhatADamagedVocabularyLacks) {
  Vocabulary bad_merge = small_vocabulary();
  bad_merge.merge_lefts.push_back("x");
  bad_merge.merge_rights.push_back("y");
  EXPECT_THAT([&] { Tokenizer{bad_merge}; }, FailsWith(ErrorKind::model, "small.json", "\"x\" and \"y\""));

  Vocabulary bad_marker = small_vocabulary();
  bad_marker.added_tokens.push_back({9999});
  EXPECT_THAT([&] { Tokenizer{bad_marker}; }, FailsWith(ErrorKind::model, "small.json", "9999"));

  const Tokenizer empty(Vocabulary{.source = "empty.json"});
  EXPECT_THAT([&] { empty.encode("A"); }, FailsWith(ErrorKind::model, "empty.json", "<0x41>"));
  EXPECT_THAT([&] { begin_marker(empty); }, FailsWith(ErrorKind::model, "empty.json", "<bos>"));
}

TEST(Markers, AreThoseThatTheVocabularyHas) {
  EXPECT_EQ(stop_markers(small), ids_of(small, {"<eos>", "<turn|>", "<|tool_response>"}));
  EXPECT_EQ(media_markers(small), ids_of(small, {"<|image|>"}));

  const Tokenizer base(small_vocabulary({}, {"<eos>", "<bos>"}));
  EXPECT_EQ(begin_marker(base), base.find("<bos>"));
  EXPECT_EQ(stop_markers(base), ids_of(base, {"<eos>"}));
  EXPECT_THAT(media_markers(base), IsEmpty());
}

TEST(TextStream, HoldsBytesOnlyWhileTheyMayBecomeACharacter) {
  TextStream stream(small);
  for (const int32_t id : {0xF0, 0x9F, 0xA6}) EXPECT_EQ(stream.push(id), "");
  EXPECT_EQ(stream.push(0x99), "\U0001F999");
  EXPECT_EQ(stream.push(0xFF), "�");
  EXPECT_EQ(stream.push(0xE5), "");
  EXPECT_EQ(stream.push(*small.find("▁a")), "� a");
  EXPECT_EQ(stream.push(0xE5), "");
  EXPECT_EQ(stream.finish(), "�");
  EXPECT_EQ(stream.finish(), "");
}

}  // namespace
}  // namespace gemlet
