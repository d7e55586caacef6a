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

TEST(Matcher, ComparesLargeListedIntegersExactly) {
  const std::string listed = R"({"enum":[1,9007199254740992,9007199254740993,-9007199254740993],)";
  for (const char* limit :
       {R"("maximum":9007199254740992)", R"("maximum":9007199254740992.0)", R"("exclusiveMaximum":9007199254740993)",
        R"("not":{"const":9007199254740993})", R"("not":{"minimum":9007199254740993})"}) {
    expect_answers(listed + limit + "}", {"1", "9007199254740992", "-9007199254740993"}, {"9007199254740993"});
  }
  expect_answers(listed + R"("multipleOf":2})", {"9007199254740992"}, {"9007199254740993", "-9007199254740993"});
  expect_answers(listed + R"("minimum":9007199254740993})", {"9007199254740993"}, {"9007199254740992"});
}

TEST(Matcher, TakesAnyNumberOfDependencies) {
  std::string properties;
  std::string dependencies;
  for (int index = 0; index < 40; ++index) {
    properties += fmt::format(R"("a{0}":{{}},"b{0}":{{}},)", index);
    dependencies += fmt::format(R"("a{0}":["b{0}"],)", index);
  }
  const std::string schema = R"({"properties":{)" + properties + R"("never":false},"dependentRequired":{)" +
                             dependencies + R"("b7":["a8"],"b9":["never"]},"maxProperties":4})";
  expect_answers(schema,
                 {"{}", R"({"a0":1,"b0":1})", R"({"b39":1,"a39":1,"b0":1})", R"({"a7":1,"b7":1,"b8":1,"a8":1})"},
                 {R"({"a0":1})", R"({"a39":1,"b0":1})", R"({"a7":1,"b7":1})"});
  for (const char* dead_end : {R"({"a9")", R"({"b1":1,"a7")", R"({"a0":1,"a1":1,"b2")"}) {
    EXPECT_FALSE(may_begin(schema, dead_end)) << dead_end;
  }
}

TEST(Matcher, ReadsOlderAndLooserDialects) {
  expect_answers(R"({"items":[{"type":"null"}],"additionalItems":false})", {"[]", "[null]"}, {"[1]", "[null,1]"});
  expect_answers(R"({"type":"STRING","nullable":true})", {"null", R"("")"}, {"1"});
  expect_answers(R"({"type":"string","nullable":true})", {R"("")"}, {"null"});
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

TEST(Matcher, OverlappingAlternativesDoNotCrowdOutLaterOnes) {
  const Grammar grammar = compile_answer(
      R"({"anyOf":[{"items":{"anyOf":[{"type":"string"},{"maxLength":5}]}},{"items":{"type":["string","null"]}}]})");
  expect_texts(grammar, {"[" + repeated(R"("a",)", 40) + "null]"}, {"[1]"});
}

TEST(Matcher, StringsInACallHaveNoEscapes) {
  expect_arguments(R"({"properties":{"s":{"type":"string"},"e":{"enum":["a\"\n"]},"x,y":{}}})",
                   {"{s:'f(){a,\"b\"} C:\\tmp\n'}", "{e:'a\"\n'}", "{'x,y':1}"},
                   {"{s:\"a\"}", "{s='a'}", "{s: 'a'}", "{x,y:1}"});
}

TEST(Matcher, ComparesUniqueItemsByValue) {
  expect_answers(R"({"type":"array","uniqueItems":true})",
                 {R"([1,"1",true,[1],{"1":1},1.5,[],{}])", "[[1,2],[2,1]]", R"([{"a":1,"b":2},{"a":2,"b":1}])"},
                 {"[1,1.0]", "[0.1,0.10]", R"(["a","a"])", R"(["a","\u0061"])", "[[1],[1]]", "[null,0,null]",
                  R"([{"a":1,"b":[2]},{"b":[2],"a":1}])"});
  expect_answers(R"({"items":{"anyOf":[{"enum":["a\n",2]},{"type":["string","number"]}]},"uniqueItems":true})",
                 {R"(["a\n",2])"}, {R"(["a\n","a\n"])", "[2,2.0]"});
}

TEST(Matcher, TakesExactlyOneOfOneOf) {
  expect_answers(R"({"oneOf":[{"type":"integer"},{"type":"number","minimum":2}]})", {"1", "2.5"},
                 {"3", "3.0", "1.5", "2.000000000000000001"});
  expect_answers(R"({"properties":{"a":{},"b":{}},"oneOf":[{"required":["a"]},{"required":["b"]}]})",
                 {R"({"a":1})", R"({"b":1})"}, {"{}", R"({"a":1,"b":1})"});
  expect_answers(R"({"type":"string","oneOf":[{"format":"ipv4"},{"format":"ipv6"}]})", {R"("1.2.3.4")", R"("::1")"},
                 {R"("host")"});
  expect_answers(R"({"oneOf":[{"additionalProperties":{"type":"null"}},{"additionalProperties":{"type":"integer"}}]})",
                 {R"({"a":null})", R"({"a":1,"b":2})"}, {"{}", R"({"a":1,"b":null})"});

  std::string labelled;
  for (int index = 0; index < 2000; ++index) labelled += fmt::format(R"({{"const":{},"title":"A name"}},)", index);
  expect_answers(R"({"oneOf":[)" + labelled + R"({"enum":[7,-1]}]})", {"0", "1999", "-1"}, {"7", "2000"});
}

TEST(Matcher, FollowsEveryFormOfLocalReference) {
  for (const char* reference : {"#one", "#/$defs/a/$defs/b", "a/b.json", "https://example.org/x/a/b.json#",
                                "../x/a/b.json#inner", "urn:c", "root.json#one"}) {
    expect_answers(fmt::format(R"({{"$id":"https://example.org/x/root.json","$ref":"{}","$defs":{{
        "o":{{"$anchor":"one","const":1}}, "c":{{"$id":"urn:c","$ref":"#/$defs/d","$defs":{{"d":{{"const":1}}}}}},
        "a":{{"$id":"a/","$defs":{{"b":{{"$id":"b.json","$anchor":"inner","const":1}}}}}}, "d":{{"const":2}}}}}})",
                               reference),
                   {"1"}, {"2"});
  }
  expect_answers(R"({"$schema":"http://json-schema.org/draft-04/schema#","items":{"$ref":"#n"},
      "definitions":{"n":{"id":"#n","type":"null"}}})",
                 {"[null]"}, {"[1]"});
  expect_answers(R"({"x":{"$id":"a","const":2},"$defs":{"a":{"$id":"a","const":1}},"$ref":"a"})", {"1"}, {"2"});
  expect_answers(R"({"$ref":"list","$defs":{"mine":{"$dynamicAnchor":"item","type":"null"},
      "list":{"$id":"list","items":{"$dynamicRef":"#item"},"$defs":{"any":{"$dynamicAnchor":"item"}}}}})",
                 {"[null]"}, {"[1]"});
}

TEST(SchemaCompiler, LooksInsideOpenAisWrappers) {
  const std::string wrapper = R"({"name":"n","strict":true,"schema":{"$ref":"#/$defs/a","$defs":{"a":{"const":1}}}})";
  expect_answers(wrapper, {"1"}, {"7e33"});
  expect_answers(R"({"type":"json_schema","json_schema":)" + wrapper + "}", {"1"}, {"7e33"});
  expect_answers(R"({"type":"null","schema":{"const":1}})", {"null"}, {"1"});
}

TEST(SchemaCompiler, RefusesOnlyAStrictToolAndKeepsWhatItCanOfAnother) {
  const std::string flawed[] = {
      R"("pattern":"(a)\\1")", R"("pattern":"a.{30}$")", R"("minLength":"3")", R"("oneOf":[{},{}])",
      R"("allOf":[)" + repeated(R"({"if":{"minLength":1},"then":{}},{"if":{},"then":{"anyOf":[{},{}]}},)", 30) + "{}]"};
  for (const std::string& flaw : flawed) {
    const std::string schema = R"({"properties":{"s":{"type":"string",)" + flaw + R"(}},"required":["s"]})";
    expect_arguments(schema, {"{s:'b'}"}, {"{}", "{s:1}"});
    const Tool strict{.name = "f", .parameters = schema, .strict = true};
    EXPECT_THAT([&] { compile_calls(std::array{&strict}); }, FailsWith(ErrorKind::usage, "tool \"f\"")) << flaw;
  }
  expect_arguments(R"({"title":")" + std::string(1 << 20, 'a') + "\"}", {"{a:1}"}, {"1"});
}

TEST(SchemaCompiler, OverlooksFlawsInATool) {
  for (const char* none : {"", "{}", R"({"type":"object","properties":{}})"}) expect_arguments(none, {"{}"}, {"{a:1}"});
  expect_arguments(R"({"properties":{"a":{"$ref":"other.json"},"b":{"type":"any"},"c":7},"required":true})",
                   {"{a:1,b:'',c:[]}"}, {"{d:1}"});
  expect_arguments(R"({"properties":{"a":{"oneOf":[{"type":"null"},{"type":"null"}]}}})", {"{a:null}"}, {"{a:1}"});
  expect_arguments(R"({"properties":{"a":{"oneOf":[{"$ref":"other.json"},{"type":"null"}]}}})", {"{a:null}"},
                   {"{b:1}"});
  expect_arguments(R"({"oneOf":[{"properties":{"a":{"type":"string"}}},{"properties":{"b":{"type":"string"}}}]})",
                   {"{a:'x'}", "{b:'x'}"}, {"{a:[]}"});
  expect_arguments(R"({"properties":{"a":{"type":"string","pattern":"/^[a-z]+$/"}}})", {"{a:'x'}"}, {"{a:1}"});
  for (const char* clash :
       {R"("enum":["x"],"format":"date")", R"("enum":["x","2026-01-31"],"format":"date")",
        R"("$ref":"#/$defs/x","format":"date")", R"("const":"x","pattern":"^y")", R"("enum":["x"],"type":"integer")",
        R"("format":"date","maxLength":5)", R"("format":"uuid","pattern":"^x")"}) {
    expect_arguments(
        fmt::format(R"({{"properties":{{"a":{{{}}},"b":{{"pattern":"^b"}}}},"$defs":{{"x":{{"enum":["x"]}}}}}})",
                    clash),
        {"{a:'x',b:'b'}"}, {"{a:[]}", "{b:'x'}"});
  }
  expect_arguments(R"({"properties":{"a":{"type":"string","nullable":true}}})", {"{a:null}", "{a:'x'}"}, {"{a:1}"});
  expect_arguments(R"({"type":"string"})", {"{input:''}"}, {"''"});
}

TEST(SchemaCompiler, RefusesWhatItCannotHonour) {
  const auto expect_refusal = [](const std::string& schema, const char* words) {
    EXPECT_THAT([&] { compile_answer(schema); }, FailsWith(ErrorKind::usage, words));
  };
  expect_refusal("{", "valid JSON");
  expect_refusal("[]", "JSON object");
  expect_refusal("null\n", "JSON object");
  expect_refusal("false", "No answer can fit");
  expect_refusal(R"({"type":"integer","minimum":1.2,"maximum":1.8})", "No answer can fit");
  expect_refusal(R"({"type":"object","required":["a"],"additionalProperties":false})", "No answer can fit");
  expect_refusal(R"({"prefixItems":[false],"contains":{}})", "No answer can fit");
  expect_refusal(R"({"properties":{"a":false,"b":{"items":{"enum":[]},"minItems":1}},"required":["b"]})", "at /b/0,");
  expect_refusal(R"({"properties":{"a":{"$ref":"#"}},"required":["a"]})", "at /a");
  expect_refusal(R"({"enum":["e\u0301"],"maxLength":1})", "NFD");
  expect_refusal(R"({"enum":["\u1100\u1161"],"pattern":"^[\uAC00-\uD7A3]$"})", "NFD");
  expect_refusal(R"({"type":"text"})", "unknown type \"text\"");
  expect_refusal(R"({"$ref":"#/$defs/lost"})", "#/$defs/lost");
  expect_refusal(R"({"title":"Dune","year":1965})", "\"year\", which is no keyword");
  expect_refusal(R"({"file":"a.pdf","format":"pdf"})", "\"file\", which is no keyword");
  expect_refusal(R"({"not":{}})", "\"not\"");
  for (const char* name : {"minimum", "maxItems", "multipleOf", "required", "enum", "properties", "items", "anyOf",
                           "uniqueItems", "not", "dependentRequired", "nullable"}) {
    for (const char* value : {"\"3\"", "null"}) expect_refusal(fmt::format(R"({{"{}":{}}})", name, value), name);
  }
  const std::pair<std::string, const char*> patterns[] = {
      {R"((a)\\1)", "backreference"},   {"(?<=ab)c", "looks behind"},        {"(?i)a", "flags"},
      {"(a", "never closed"},           {"a**", "nothing to repeat"},        {"[[:alpha:]]", "POSIX"},
      {"a.{30}$", "50000 states"},      {"a{100001}", "count above"},        {repeated("(", 60), "50 groups"},
      {repeated("a", 20000), "longer"}, {"((a{999}){999}){999}", "complex"}, {R"(\\p{Greek})", "category"}};
  for (const auto& pattern : patterns) expect_refusal(R"({"pattern":")" + pattern.first + "\"}", pattern.second);
  expect_refusal(R"({"pattern":"((a{999}){999}){999}"})", R"("((a{999}){999}){999}")");
  expect_refusal(R"({"pattern":"a.{9}$","allOf":[{"pattern":"b.{10}$"}]})", R"("a.{9}$", "b.{10}$")");
  expect_refusal(R"({"const":100000000000000000001})", "within 64 bits");
  expect_refusal(R"({"type":"object","allOf":[)" + repeated(R"({"anyOf":[{},{}]},)", 11) + "{}]}", "1024 objects");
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
