#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/gtest.h>

#include <numeric>

#include "base/utf8.h"
#include "text/small_vocabulary.h"
#include "text/stop_matcher.h"
#include "text/text_stream.h"

namespace gemlet {
namespace {

using Strings = std::vector<std::string>;

Strings pick(const Strings& alphabet, size_t most) {
  return *rc::gen::container<Strings>(*rc::gen::inRange<size_t>(0, most + 1), rc::gen::elementOf(alphabet));
}

std::string join(const Strings& parts) { return std::accumulate(parts.begin(), parts.end(), std::string()); }

// Distinct merges over `pieces`, in any order: a piece may outrank its own parts, as in Gemma's vocabulary.
Merges pick_merges(Strings pieces) {
  Merges merges;
  for (int count = *rc::gen::inRange(0, 40); count > 0; --count) {
    const std::pair merge{*rc::gen::elementOf(pieces), *rc::gen::elementOf(pieces)};
    if (std::ranges::count(merges, merge) > 0) continue;
    merges.insert(merges.begin() + *rc::gen::inRange<int>(0, static_cast<int>(merges.size()) + 1), merge);
    if (merge.first.size() + merge.second.size() < 6) pieces.push_back(merge.first + merge.second);
  }
  return merges;
}

RC_GTEST_PROP(Tokenizer, EqualsNaiveBytePairEncoding, ()) {
  const Strings alphabet = *rc::gen::element(Strings{"a"}, Strings{"a", "b"}, Strings{"a", "b", "c"});
  const Merges merges = pick_merges(alphabet);
  const Strings characters = pick(alphabet, 1000);
  const Tokenizer tokenizer(small_vocabulary(merges));
  RC_ASSERT(tokenizer.encode(join(characters)) == ids_of(tokenizer, merge_naively(merges, characters)));
}

RC_GTEST_PROP(Tokenizer, TextComesBackAsItWent, ()) {
  const Tokenizer& tokenizer = small_tokenizer();
  const std::string text =
      join(pick({"a", "b", "c", " ", "\n", "\t", {'\0'}, "é", "日", "\U0001F999", "<", "<bos>", "<|turn>"}, 600));
  RC_ASSERT(tokenizer.decode(tokenizer.encode(text)) == text);
  const Ids plain = tokenizer.encode_plain(text);
  RC_ASSERT(tokenizer.decode(plain) == text);
  RC_ASSERT(std::ranges::none_of(plain, [&](int32_t id) { return tokenizer.is_marker(id); }));
}

RC_GTEST_PROP(TextStream, GivesValidPartsThatAddUpToTheDecoding, ()) {
  const Tokenizer& tokenizer = small_tokenizer();
  const auto telling_byte = rc::gen::element(0x80, 0x90, 0xA0, 0xBF, 0xC3, 0xE0, 0xE5, 0xED, 0xF0, 0xF4);
  const Ids ids =
      *rc::gen::container<Ids>(rc::gen::oneOf(telling_byte, telling_byte, rc::gen::inRange(0, tokenizer.size())));
  TextStream stream(tokenizer);
  Strings parts;
  for (const int32_t id : ids) parts.push_back(stream.push(id));
  parts.push_back(stream.finish());
  for (const std::string& part : parts) RC_ASSERT(repair_utf8(part) == part);
  RC_ASSERT(join(parts) == tokenizer.decode(ids));
}

// The text before the stop string that ends first, if there is one.
std::optional<std::string> cut_naively(const std::string& text, Strings stops) {
  std::ranges::sort(stops, std::greater(), &std::string::size);
  for (size_t end = 1; end <= text.size(); ++end) {
    for (const std::string& stop : stops) {
      if (!stop.empty() && text.substr(0, end).ends_with(stop)) return text.substr(0, end - stop.size());
    }
  }
  return std::nullopt;
}

RC_GTEST_PROP(StopMatcher, CutsAtTheSamePlaceHoweverTheTextIsSplit, ()) {
  const Strings stops = {join(pick({"a", "b"}, 8)), join(pick({"a", "ab"}, 8)), join(pick({"aab", "c"}, 4))};
  const Strings parts = pick({"", "a", "b", "c", "aa", "ab", "ba", "abaab"}, 60);
  const std::optional<std::string> expected = cut_naively(join(parts), stops);
  for (const Strings& split : {parts, Strings{join(parts)}}) {
    StopMatcher matcher(stops);
    std::string shown;
    for (const std::string& part : split) shown += matcher.push(part);
    RC_ASSERT(shown + matcher.finish() == expected.value_or(join(parts)));
    RC_ASSERT(matcher.stopped() == expected.has_value());
  }
}

}  // namespace
}  // namespace gemlet
