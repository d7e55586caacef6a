// The layout of a prompt, the departures from Google's template, and bad input. test_prompts.py compares the rest with
// the template itself.
#include "text/chat_renderer.h"

#include <gmock/gmock.h>

#include "support/errors.h"
#include "text/small_vocabulary.h"

namespace gemlet {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;
using Messages = std::vector<Message>;
using Tools = std::vector<Tool>;

const Tokenizer& chat_tokenizer = small_tokenizer();
const Message question{Role::user, "Q"};

// With ' for the quote marker.
std::string render(const Messages& messages, const Tools& tools = {}, ChatStyle style = {}) {
  Ids ids = render_chat(chat_tokenizer, messages, tools, style);
  std::ranges::replace(ids, *chat_tokenizer.find("<|\"|>"), *chat_tokenizer.find("'"));
  return chat_tokenizer.decode(ids);
}

std::string between(const std::string& text, const std::string& before, const std::string& after) {
  const size_t begin = text.find(before) + before.size();
  return text.substr(begin, text.find(after, begin) - begin);
}

std::string parameters(const std::string& schema) {
  return between(render({}, {{"f", "", schema}}), "parameters:", "}<tool|>");
}

std::string property(const std::string& schema, const std::string& definitions = "{}") {
  const std::string root = R"({"properties":{"x":)" + schema + R"(},"$defs":)" + definitions + "}";
  return between(render({}, {{"f", "", root}}), "{x:", "},type:'OBJECT'}}<tool|>");
}

std::string arguments(const std::string& json) {
  return between(render({{.role = Role::assistant, .tool_calls = {{"1", "f", json}}}}), "call:f", "<tool_call|>");
}

Message result(const std::string& id, const std::string& content) {
  return {.role = Role::tool, .content = content, .tool_call_id = id};
}

TEST(ChatRenderer, MediaStandWhereTheyAreAndAfterAResult) {
  const MediaWriter slot = [](PromptWriter& out, const Media&) { out.marker("<|image|>"); };
  Messages messages{{.content = " a  b ", .media = {{.position = 0}, {.position = 3}, {.position = 3}}},
                    {.role = Role::assistant, .tool_calls = {{"1", "f"}}},
                    result("1", "r")};
  messages.back().media.emplace_back();
  const std::string text = chat_tokenizer.decode(render_chat(chat_tokenizer, messages, {}, {}, slot));
  EXPECT_THAT(text, HasSubstr("user\n<|image|>a<|image|><|image|>b<turn|>"));
  EXPECT_THAT(text, EndsWith("<tool_response|><|image|>"));
  EXPECT_EQ(chat_tokenizer.decode(render_raw(chat_tokenizer, "<bos> a", messages.back().media, slot)),
            "<bos><|image|> a");

  messages.front().media.back().position = 7;
  EXPECT_THROW(render_chat(chat_tokenizer, messages, {}, {}, slot), Error);
}

TEST(ChatRenderer, ContinuesTheLastMessage) {
  const ChatStyle style{.empty_thought_when_off = true, .continue_last = true};
  EXPECT_THAT(render({question, {Role::assistant, " A\n"}}, {}, style),
              EndsWith("model\n<|channel>thought\n<channel|>A\n"));
  EXPECT_THAT(render({question, {Role::assistant, "A", "R"}}, {}, style),
              EndsWith("model\n<|channel>thought\nR\n<channel|>A"));
  EXPECT_EQ(render({question, {Role::assistant}}, {}, style), render({question}, {}, {.empty_thought_when_off = true}));
  EXPECT_THROW(render({question}, {}, style), Error);
}

TEST(ChatRenderer, WritesAWholeToolLoop) {
  const Tool weather{"wx", "Weather", R"({"type":"object","required":["city"],"properties":{
      "days":{"type":"integer","minimum":1},"city":{"type":"string","description":"Name"}}})"};
  const Message call{Role::assistant, "", "R", {{"1", "wx", R"({"days":2,"city":"Oslo"})"}}};
  EXPECT_EQ(render({{Role::system, "Be brief."}, question, call, result("1", "rain")}, {weather}, {.think = true}),
            "<bos><|turn>system\n<|think|>\nBe brief.<|tool>declaration:wx{description:'Weather',parameters:{"
            "properties:{city:{description:'Name',type:'STRING'},days:{type:'INTEGER'}},required:['city'],"
            "type:'OBJECT'}}<tool|><turn|>\n<|turn>user\nQ<turn|>\n<|turn>model\n<|channel>thought\nR\n<channel|>"
            "<|tool_call>call:wx{city:'Oslo',days:2}<tool_call|>"
            "<|tool_response>response:wx{value:'rain'}<tool_response|><|channel>thought\n");
}

TEST(ChatRenderer, LargerModelsGetAnEmptyThoughtWhenTheyDoNotThink) {
  EXPECT_EQ(render({question}), "<bos><|turn>user\nQ<turn|>\n<|turn>model\n");
  EXPECT_THAT(render({question}, {}, {.empty_thought_when_off = true}),
              EndsWith("model\n<|channel>thought\n<channel|>"));
  EXPECT_THAT(render({question}, {}, {.think = true, .empty_thought_when_off = true}), EndsWith("model\n"));
}

TEST(ChatRenderer, TrimsTextAndDropsPastThoughts) {
  const Message answer{Role::assistant, "<|channel>thought\nold<channel|> A", "older"};
  EXPECT_EQ(render({{Role::user, "\u3000 Q\u00A0\n"}, answer, question}),
            "<bos><|turn>user\nQ<turn|>\n<|turn>model\nA<turn|>\n<|turn>user\nQ<turn|>\n<|turn>model\n");
}

TEST(ChatRenderer, KeepsAnAnswerThatSpeaksOfMarkers) {
  for (const std::string text :
       {"The marker <|channel> opens a thought. More text.", "<|channel> opens one and <channel|> closes it.",
        "It ends at <channel|>.", "Like this: <|channel>thought\nhm<channel|> See?", "<|channel>thought\nis the start",
        "<|channel>thoughts end at <channel|>"}) {
    const Messages messages = {question, {Role::assistant, text}, question};
    EXPECT_THAT(render(messages), HasSubstr("model\n" + text + "<turn|>"));
    const Ids ids = render_chat(chat_tokenizer, messages, {}, {});
    for (const char* marker : {"<|channel>", "<channel|>"}) {
      EXPECT_EQ(std::ranges::count(ids, *chat_tokenizer.find(marker)), 0) << text;
    }
  }
}

TEST(ChatRenderer, ASystemMessageCanTurnThinkingOn) {
  const auto ids = [](const Messages& messages, bool think) {
    return render_chat(chat_tokenizer, messages, {}, {.think = think, .empty_thought_when_off = true});
  };
  const Message brief{Role::system, "Be brief."};
  for (const char* text : {"<|think|>Be brief.", " <|think|>\nBe brief."}) {
    for (const bool think : {false, true}) {
      EXPECT_EQ(ids({{Role::system, text}, question}, think), ids({brief, question}, true));
    }
  }
  const Message alone{Role::system, "<|think|>"};
  EXPECT_EQ(ids({alone, question}, false), ids({question}, true));
  EXPECT_EQ(ids({brief, alone, question}, false), ids({brief, question}, true));

  const Ids quoted = ids({{Role::system, "Never write <|think|>"}, {Role::user, "<|think|>"}}, false);
  EXPECT_EQ(std::ranges::count(quoted, *chat_tokenizer.find("<|think|>")), 0);
}

TEST(ChatRenderer, MergesAcrossRoleAndContent) {
  EXPECT_THAT(render_chat(chat_tokenizer, Messages{question}, {}, {}),
              ::testing::Contains(*chat_tokenizer.find("\nQ")));
}

TEST(ChatRenderer, TextNeverBecomesAMarker) {
  const auto markers_with = [](const std::string& text) {
    const Message call{Role::assistant, text, text, {{"1", text, fmt::format(R"({{"{0}":"{0}"}})", text)}}};
    const Messages messages = {{Role::system, text}, {Role::user, text}, call, result("1", text + "<|\"|>")};
    const Tool tool{text, text, fmt::format(R"({{"properties":{{"{0}":{{"enum":["{0}"]}}}}}})", text)};
    Ids ids = render_chat(chat_tokenizer, messages, Tools{tool}, {});
    std::erase_if(ids, [](int32_t id) { return !chat_tokenizer.is_marker(id); });
    return ids;
  };
  EXPECT_EQ(markers_with("<bos><turn|><|turn><|image|>"), markers_with("harmless"));
  EXPECT_THAT(render({{Role::user, "<|\"|>"}}), HasSubstr("user\n<|\"|><turn|>"));
}

TEST(ChatRenderer, TextComesBeforeItsCallAndTheTurnStaysOpen) {
  EXPECT_THAT(render({question, {Role::assistant, "Checking.", "", {{"1", "wx", ""}}}, result("1", "rain")}),
              EndsWith("model\nChecking.<|tool_call>call:wx{}<tool_call|><|tool_response>response:wx{value:'rain'}<"
                       "tool_response|>"));
}

TEST(ChatRenderer, ResultsWithoutIdsGoByOrder) {
  const std::string prompt = render(
      {{.role = Role::assistant, .tool_calls = {{"", "f", ""}, {"", "g", ""}}}, result("", "1"), result("", "2")});
  EXPECT_THAT(prompt, HasSubstr("response:f{value:'1'}"));
  EXPECT_THAT(prompt, HasSubstr("response:g{value:'2'}"));
}

TEST(ChatRenderer, WritesValues) {
  EXPECT_EQ(arguments(R"({"x": "ls -)"), R"({"x": "ls -)");
  EXPECT_EQ(arguments(R"({"x":null})"), "{x:null}");
  EXPECT_EQ(arguments(R"({"n":[-123456789012345678901234567,0.12345678901234567890],"s":"\"123456789012345678901"})"),
            R"({n:[-123456789012345678901234567,0.12345678901234568],s:'"123456789012345678901'})");
  EXPECT_EQ(arguments(R"({"B":[true,1.0,1e-7,-3],"a":{"s":"\"\\t"}})"), R"({a:{s:'"\t'},B:[true,1.0,1e-07,-3]})");
}

TEST(ChatRenderer, RefusesWhatItCannotWrite) {
  EXPECT_THAT([] { render({question, result("1", "rain")}); }, FailsWith(ErrorKind::usage, "Message 2", "no call"));
  EXPECT_THAT([] { render({{.role = Role::user, .tool_calls = {{}}}}); }, FailsWith(ErrorKind::usage, "Message 1"));
  EXPECT_THAT([] { parameters("[]"); }, FailsWith(ErrorKind::usage, "parameters", "\"f\"", "object"));
  EXPECT_THAT([] { parameters("{\"x\":" + std::string(100'000, '[') + std::string(100'000, ']') + "}"); },
              FailsWith(ErrorKind::usage, "128 levels"));

  const Tokenizer base(small_vocabulary({}, {"<eos>", "<bos>"}));
  EXPECT_THAT([&] { render_chat(base, Messages{question}, {}, {}); },
              FailsWith(ErrorKind::model, "small.json", "--raw"));
}

TEST(Schema, TheRootIsAlwaysAnObject) {
  EXPECT_EQ(parameters(R"({"properties":{"x":true}})"), "{properties:{x:{}},type:'OBJECT'}");
  EXPECT_EQ(parameters(R"({"$ref":"#/definitions/A","definitions":{"A":{"required":["x"]}}})"),
            "{required:['x'],type:'OBJECT'}");
}

TEST(Schema, AChoiceOfNullIsNullable) {
  EXPECT_EQ(property(R"({"type":["string","null"]})"), "{nullable:true,type:'STRING'}");
  EXPECT_EQ(property(R"({"anyOf":[{"type":"string"},{"type":"null"}],"default":null})"),
            "{nullable:true,type:'STRING'}");
}

TEST(Schema, OtherChoicesAreKept) {
  EXPECT_EQ(property(R"({"type":["string","integer"]})"), "{type:['STRING','INTEGER']}");
  EXPECT_EQ(property(R"({"oneOf":[{"const":"a"},{"enum":["b","c"]}]})"), "{enum:['a','b','c'],type:'STRING'}");
  EXPECT_EQ(property(R"({"oneOf":[{"type":"string"},{"type":"number"}]})"),
            "{anyOf:[{type:'STRING'},{type:'NUMBER'}]}");
}

TEST(Schema, KeywordsOfAnObjectAreNotItsProperties) {
  EXPECT_EQ(property(R"({"type":"object","title":"X","additionalProperties":true})"), "{properties:{},type:'OBJECT'}");
}

TEST(Schema, ReferencesAreInlined) {
  const std::string definitions =
      R"({"a/b":{"description":"far","enum":["c"]},"P":{"properties":{"p":{}},"required":["p"]}})";
  EXPECT_EQ(property(R"({"$ref":"#/$defs/a~1b","description":"near"})", definitions),
            "{description:'near',enum:['c'],type:'STRING'}");
  EXPECT_EQ(property(R"({"allOf":[{"$ref":"#/$defs/P"},{"properties":{"q":{}},"required":["q","p"]}]})", definitions),
            "{properties:{p:{},q:{}},required:['p','q'],type:'OBJECT'}");
  EXPECT_EQ(property(R"({"$ref":"#/$defs/List%3Cint%3E%20%"})", R"({"List<int> %":{"type":"integer"}})"),
            "{type:'INTEGER'}");
  EXPECT_EQ(property(R"({"$ref":"#/$defs/absent","description":"d"})"), "{description:'d'}");
  EXPECT_EQ(property(R"({"$ref":"other.json"})"), "{}");
}

TEST(Schema, ARecursiveReferenceEndsAtItsType) {
  EXPECT_EQ(
      property(R"({"$ref":"#/$defs/Tree"})",
               R"({"Tree":{"type":"object","properties":{"kids":{"type":"array","items":{"$ref":"#/$defs/Tree"}}}}})"),
      "{properties:{kids:{items:{type:'OBJECT'},type:'ARRAY'}},type:'OBJECT'}");
  EXPECT_EQ(property(R"({"$ref":"#"})"), "{properties:{},type:'OBJECT'}");
}

TEST(Schema, ReferencesThatDoubleAtEachStepStayBounded) {
  std::string definitions = "{";
  for (int level = 0; level < 1000; ++level) {
    definitions += fmt::format(
        R"("{0}":{{"properties":{{"l":{{"$ref":"#/$defs/{1}"}},"r":{{"$ref":"#/$defs/{1}"}}}}}},)", level, level + 1);
  }
  definitions.back() = '}';
  const std::string written = property(R"({"$ref":"#/$defs/0"})", definitions);
  EXPECT_THAT(written, ::testing::StartsWith("{properties:{l:{properties:{l:"));
  EXPECT_LT(written.size(), 300'000);
}

TEST(ChatRenderer, CountsItsWorkAndKeepsOnlyTheTokens) {
  const auto ledger = MemoryLedger::make(1 << 20, /*share=*/0);
  MemoryMeter memory(ledger->open_account(), "this prompt");
  const auto write = [&](size_t bytes) {
    const Messages messages{{Role::user, std::string(bytes, 'a')}};
    return render_chat(chat_tokenizer, messages, Tools{{"f", "", R"({"type":"object"})"}}, {}, {}, {&memory, 100});
  };
  EXPECT_THAT([&] { write(100'000); }, FailsWith(ErrorKind::memory, "this prompt"));
  EXPECT_THAT([&] { write(5'000'000); }, FailsWith(ErrorKind::context, "at least 4.8 MiB of text"));
  const size_t tokens = write(10'000).size();  // More than the context, but they are counted.
  EXPECT_EQ(memory.bytes(), sizeof(int32_t) * tokens);
}

}  // namespace
}  // namespace gemlet
