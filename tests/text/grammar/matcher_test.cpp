#include "text/grammar/matcher.h"

#include <gtest/gtest.h>

#include "support/errors.h"
#include "text/grammar/schema_compiler.h"
#include "text/small_vocabulary.h"

namespace gemlet::grammar {
namespace {

using Texts = std::vector<std::string>;

void expect_texts(const Grammar& grammar, const Texts& good, const Texts& bad) {
  const auto fits = [&](const std::string& text) {
    Matcher matcher(grammar);
    return matcher.push(text) && matcher.is_complete();
  };
  for (const std::string& text : good) EXPECT_TRUE(fits(text)) << text;
  for (const std::string& text : bad) EXPECT_FALSE(fits(text)) << text;
}

void expect_answers(std::string_view schema, const Texts& good, const Texts& bad) {
  SCOPED_TRACE(schema);
  expect_texts(compile_answer(schema), good, bad);
}

// An apostrophe stands for the quote marker.
void expect_arguments(const std::string& schema, Texts good, Texts bad) {
  SCOPED_TRACE(schema);
  for (Texts* texts : {&good, &bad}) {
    for (std::string& text : *texts) std::ranges::replace(text.insert(0, "call:f"), '\'', kQuoteByte);
  }
  const Tool tool{.name = "f", .parameters = schema};
  expect_texts(compile_calls(std::array{&tool}), good, bad);
}

bool may_begin(std::string_view schema, std::string_view text) { return Matcher(compile_answer(schema)).push(text); }

std::string repeated(std::string_view text, int times) {
  std::string whole;
  while (times-- > 0) whole += text;
  return whole;
}

TEST(Matcher, TakesAnyJsonButNothingElse) {
  expect_answers("true", {"null", "-1.5E+3", R"({"a": [1, {}], "b": "\u00e9\/"})", "[\n  1,\n\t2\n]", "[ ]"},
                 {"", "01", "1.", ".5", "+1", "[1,]", "[,1]", "{,}", R"({"a"})", "{a:1}", "'a'", "nul", "1 2", "NaN"});
}

TEST(Matcher, BoundsWhiteSpaceNumbersAndDepth) {
  for (const char* start : {" ", "[\n\n", "[  ", "[\n     ", "[1 ,", "[] ", "100000000000000000000", "1e289"}) {
    EXPECT_FALSE(may_begin("{}", start)) << start;
  }
  EXPECT_FALSE(may_begin("{}", "0." + repeated("0", 19)));
  EXPECT_TRUE(may_begin("{}", repeated("[", kMaxValueDepth)));
  EXPECT_FALSE(may_begin("{}", repeated("[", kMaxValueDepth + 1)));
}

TEST(Matcher, CountsCharactersAndKeepsThemWhole) {
  expect_answers(R"({"type":"string","minLength":2,"maxLength":2})",
                 {"\"é\U0001F999\"", R"("\ud83e\udd99\n")", R"("\ud7ffa")"},
                 {"\"é\"", R"("abc")", R"("\ud83ea")", R"("\udd99a")", "\"a\n\"", "\"a\xC3\"", "\"a\xC0\x80\"",
                  "\"a\xED\xA0\x80\"", "\"a\xF4\x90\x80\x80\"", R"("a\x")"});
}

TEST(Matcher, RefusesAKeyTwiceHoweverItIsSpelled) {
  expect_answers(R"({"properties":{"a":{"type":"null"}},"additionalProperties":{"type":"integer"}})",
                 {R"({"b":1,"a":null,"ab":2,"":3})"},
                 {R"({"a":null,"a":null})", R"({"b":1,"b":1})", R"({"a":1})", R"({"\u0061":1})"});
  expect_arguments(R"({"type":"object"})", {"{a b:1,'c:d':2}"}, {"{a:1,'a':2}", "{a:1, b:2}", "{:1}"});
}

TEST(Matcher, OrdersRequiredPropertiesOnlyInAnAnswer) {
  const std::string schema = R"({"properties":{"why":{},"maybe":{},"answer":{}},"required":["answer","why"]})";
  expect_answers(schema, {R"({"why":1,"answer":2})", R"({"maybe":0,"why":1,"answer":2})"},
                 {R"({"answer":2,"why":1})", R"({"why":1})", R"({"why":1,"answer":2,"undeclared":3})", "7"});
  expect_arguments(schema, {"{answer:2,why:1}", "{why:1,'answer':2}"}, {"{why:1}"});
}

TEST(Matcher, RefusesADigitThatCannotEndInRange) {
  const std::string_view teens = R"({"type":"integer","minimum":13,"exclusiveMaximum":20})";
  EXPECT_TRUE(may_begin(teens, "1"));
  for (const char* start : {"2", "0", "-", "12", "130", "13.", "1e"}) EXPECT_FALSE(may_begin(teens, start)) << start;
  expect_answers(R"({"type":"number","exclusiveMinimum":0,"maximum":1})", {"1", "1.0", "1e-05", "0.000000000000000001"},
                 {"0", "0.0", "1.01", "1e1", "0e1", "-1"});
  expect_answers(R"({"type":"number","maximum":5,"exclusiveMaximum":true})", {"4.999"}, {"5", "4.9999999999999999"});
  expect_answers(R"({"type":"number","multipleOf":0.01})", {"0.07", "-12.5"}, {"0.075", "1e-3"});
  expect_answers(R"({"multipleOf":7,"minimum":9007199254740993})", {"77432156099459162785"},
                 {"77432156099459162785.0"});
  expect_answers(R"({"minimum":9007199254740993})", {"9007199254740994"}, {"9007199254740992"});
  expect_answers(R"({"type":"integer","maximum":9223372036854775807})", {"9000000000000000000"},
                 {"9223372036854775808"});
}

TEST(Matcher, ListedValuesMustFitTheOtherKeywords) {
  expect_answers(R"({"enum":[1,10,2.5,"a","long",null,[1,{"k":"\n"}]],"maximum":5,"maxLength":1})",
                 {"1", "2.5", R"("a")", "null", R"([1, {"k": "\n"}])"}, {"10", R"("long")", "[1]", "[1,{}]"});
  expect_answers(R"({"type":"string","enum":["a",1]})", {R"("a")"}, {"1"});
}

TEST(Matcher, ReadsOlderAndLooserDialects) {
  expect_answers(R"({"items":[{"type":"null"}],"additionalItems":false})", {"[]", "[null]"}, {"[1]", "[null,1]"});
  expect_answers(R"({"type":"STRING","nullable":true})", {"null", R"("")"}, {"1"});
  expect_answers(R"({"$ref":"#/definitions/a~1b%20c/anyOf/1","definitions":{"a/b c":{"anyOf":[{},{"const":1}]}}})",
                 {"1"}, {"2"});
  expect_answers(R"({"type":"object","patternProperties":{".*":{"type":"null"}},"additionalProperties":false})",
                 {R"({"a":null})"}, {R"({"a":1})"});
}

TEST(Matcher, KeepsOutOfWhatCannotBeFinished) {
  const std::string_view schema = R"({"properties":{"never":false,"endless":{"$ref":"#/$defs/e"},"fine":{}},
      "$defs":{"e":{"type":"object","properties":{"e":{"$ref":"#/$defs/e"}},"required":["e"]}}})";
  EXPECT_TRUE(may_begin(schema, "{\"f"));
  for (const char* start : {"{\"n", "{\"e", "{\"fine\":1,"}) EXPECT_FALSE(may_begin(schema, start)) << start;
}

TEST(Matcher, SurvivesEndlessAmbiguity) {
  expect_answers(R"({"anyOf":[{"type":"array","items":{"$ref":"#"}},{"type":"array","items":{"$ref":"#"}}]})",
                 {repeated("[", 40) + repeated("]", 40)}, {repeated("[", 40) + "1" + repeated("]", 40)});
}

TEST(Matcher, StringsInACallHaveNoEscapes) {
  expect_arguments(R"({"properties":{"s":{"type":"string"},"e":{"enum":["a\"\n"]},"x,y":{}}})",
                   {"{s:'f(){a,\"b\"} C:\\tmp\n'}", "{e:'a\"\n'}", "{'x,y':1}"},
                   {"{s:\"a\"}", "{s='a'}", "{s: 'a'}", "{x,y:1}"});
}

TEST(SchemaCompiler, OverlooksFlawsInATool) {
  for (const char* none : {"", "{}", R"({"type":"object","properties":{}})"}) expect_arguments(none, {"{}"}, {"{a:1}"});
  expect_arguments(R"({"properties":{"a":{"$ref":"other.json"},"b":{"type":"any"},"c":7},"required":true})",
                   {"{a:1,b:'',c:[]}"}, {"{d:1}"});
  expect_arguments(R"({"type":"string"})", {"{input:''}"}, {"''"});
}

TEST(SchemaCompiler, RefusesWhatItCannotHonour) {
  const auto expect_refusal = [](const std::string& schema, const char* words) {
    EXPECT_THAT([&] { compile_answer(schema); }, FailsWith(ErrorKind::usage, words));
  };
  expect_refusal("{", "valid JSON");
  expect_refusal("[]", "JSON object");
  expect_refusal("false", "No answer can fit");
  expect_refusal(R"({"type":"integer","minimum":1.2,"maximum":1.8})", "No answer can fit");
  expect_refusal(R"({"type":"object","required":["a"],"additionalProperties":false})", "No answer can fit");
  expect_refusal(R"({"type":"text"})", "unknown type \"text\"");
  expect_refusal(R"({"$ref":"#/$defs/lost"})", "#/$defs/lost");
  expect_refusal(R"({"title":")" + std::string(1 << 20, 'a') + "\"}", "larger than");
  expect_refusal(repeated(R"({"items":)", 200) + "{}" + repeated("}", 200), "levels deep");
  expect_refusal(R"({"allOf":[)" + repeated(R"({"anyOf":[{},{}]},)", 40) + "{}]}", "too complex");

  std::string members;
  for (int index = 0; index < 5000; ++index) members += fmt::format(R"("{}":0,)", index);
  expect_refusal("{" + members + R"("last":0})", "5000 members");
}

TEST(TokenTables, NeedEveryByte) {
  Vocabulary vocabulary{.source = "letters.json"};
  vocabulary.pieces.push_back("a");
  EXPECT_THAT([&] { TokenTables(Tokenizer(vocabulary)); }, FailsWith(ErrorKind::model, "letters.json", "byte pieces"));
}

}  // namespace
}  // namespace gemlet::grammar
