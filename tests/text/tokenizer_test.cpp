#include "text/tokenizer.h"

#include <gmock/gmock.h>

#include "support/errors.h"
#include "text/markers.h"
#include "text/small_vocabulary.h"
#include "text/text_stream.h"

namespace gemlet {
namespace {

using ::testing::IsEmpty;

const Tokenizer& tokenizer = small_tokenizer();

TEST(Tokenizer, MergesByRankThenFromTheLeft) {
  EXPECT_EQ(tokenizer.encode("abc"), ids_of(tokenizer, {"a", "bc"}));
  EXPECT_EQ(tokenizer.encode("aaaaaaa"), ids_of(tokenizer, {"aaaa", "aa", "a"}));
  EXPECT_EQ(tokenizer.encode("x abc"), ids_of(tokenizer, {"x", "▁abc"}));
  EXPECT_THAT(tokenizer.encode(""), IsEmpty());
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
  EXPECT_TRUE(tokenizer.encode(std::string(1 << 20, 'a')) == Ids(1 << 18, *tokenizer.find("aaaa")));
}

TEST(Tokenizer, SpellsUnknownCharactersAndInvalidBytesAsBytePieces) {
  EXPECT_EQ(tokenizer.encode("\U0001F999\t"), (Ids{0xF0, 0x9F, 0xA6, 0x99, 0x09}));
  EXPECT_EQ(tokenizer.encode("\xC3é\xFF"), (Ids{0xC3, *tokenizer.find("é"), 0xFF}));
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("<0x41>")), "<0x41>");
}

TEST(Tokenizer, DecodesEachStrayByteAsAReplacementCharacter) {
  EXPECT_EQ(tokenizer.decode(Ids{0xC3, 0xA9, 0xE5, 0x8F}), "é��");
  EXPECT_EQ(tokenizer.decode(Ids{0xC0, 0x80}), "��");                // Overlong.
  EXPECT_EQ(tokenizer.decode(Ids{0xED, 0xA0, 0x80}), "���");         // A surrogate.
  EXPECT_EQ(tokenizer.decode(Ids{0xF4, 0x90, 0x80, 0x80}), "����");  // Past U+10FFFF.
}

TEST(Tokenizer, MarkersAreMatchedOnlyWhenAsked) {
  EXPECT_EQ(tokenizer.encode("a<<bos>a<bos"), ids_of(tokenizer, {"a", "<", "<bos>", "a", "<", "b", "o", "s"}));
  EXPECT_EQ(tokenizer.encode_plain("<bos>"), ids_of(tokenizer, {"<", "b", "o", "s", ">"}));
  EXPECT_TRUE(tokenizer.is_marker(*tokenizer.find("<bos>")));
  for (const int32_t id : {-1, *tokenizer.find("a"), tokenizer.size()}) EXPECT_FALSE(tokenizer.is_marker(id));
}

TEST(Tokenizer, TheLongestMarkerWins) {
  const Tokenizer nested(small_vocabulary({}, {"<a>", "<a><b>"}));
  EXPECT_EQ(nested.encode("<a><b><a>"), ids_of(nested, {"<a><b>", "<a>"}));
}

TEST(Tokenizer, RefusesIdsOutOfRange) {
  EXPECT_THAT([] { tokenizer.decode(Ids{-1}); }, FailsWith(ErrorKind::usage, "-1"));
  EXPECT_THAT([] { tokenizer.decode(Ids{tokenizer.size()}); },
              FailsWith(ErrorKind::usage, std::to_string(tokenizer.size() - 1)));
}

TEST(Tokenizer, NamesWhatADamagedVocabularyLacks) {
  Vocabulary bad_merge = small_vocabulary();
  bad_merge.merge_lefts.push_back("x");
  bad_merge.merge_rights.push_back("y");
  EXPECT_THAT([&] { Tokenizer{bad_merge}; }, FailsWith(ErrorKind::model, "small.json", "\"x\" and \"y\""));

  Vocabulary bad_marker = small_vocabulary();
  bad_marker.marker_ids.push_back(9999);
  EXPECT_THAT([&] { Tokenizer{bad_marker}; }, FailsWith(ErrorKind::model, "small.json", "9999"));

  const Tokenizer empty(Vocabulary{.source = "empty.json"});
  EXPECT_THAT([&] { empty.encode("A"); }, FailsWith(ErrorKind::model, "empty.json", "<0x41>"));
  EXPECT_THAT([&] { begin_marker(empty); }, FailsWith(ErrorKind::model, "empty.json", "<bos>"));
}

TEST(Markers, AreThoseThatTheVocabularyHas) {
  EXPECT_EQ(stop_markers(tokenizer), ids_of(tokenizer, {"<eos>", "<turn|>", "<|tool_response>"}));
  EXPECT_EQ(media_markers(tokenizer), ids_of(tokenizer, {"<|image|>"}));

  const Tokenizer base(small_vocabulary({}, {"<eos>", "<bos>"}));
  EXPECT_EQ(begin_marker(base), base.find("<bos>"));
  EXPECT_EQ(stop_markers(base), ids_of(base, {"<eos>"}));
  EXPECT_THAT(media_markers(base), IsEmpty());
}

TEST(TextStream, HoldsBytesOnlyWhileTheyMayBecomeACharacter) {
  TextStream stream(tokenizer);
  for (const int32_t id : {0xF0, 0x9F, 0xA6}) EXPECT_EQ(stream.push(id), "");
  EXPECT_EQ(stream.push(0x99), "\U0001F999");
  EXPECT_EQ(stream.push(0xFF), "�");
  EXPECT_EQ(stream.push(0xE5), "");
  EXPECT_EQ(stream.push(*tokenizer.find("▁a")), "� a");
  EXPECT_EQ(stream.push(0xE5), "");
  EXPECT_EQ(stream.finish(), "�");
  EXPECT_EQ(stream.finish(), "");
}

}  // namespace
}  // namespace gemlet
