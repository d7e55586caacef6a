// Lets the Python tests use a Guide: `grammar_probe VOCABULARY` answers each line of JSON with another.
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>

#include "gemlet/error.h"
#include "text/grammar/matcher.h"
#include "text/grammar/schema_compiler.h"
#include "text/grammar/writers.h"

namespace gemlet::grammar {
namespace {

using Json = nlohmann::json;

class Probe {
 public:
  explicit Probe(const char* vocabulary) : tokenizer_(read_vocabulary(vocabulary)), index_(tokenizer_) {}

  // `schema` is that of the answer or, with `as_tool`, that of the tool "f", which must be called once.
  Json answer(const std::string& action, const Json& input) const {
    const Tool tool{.name = "f", .parameters = input.at("schema"), .strict = input.value("strict", true)};
    const bool as_tool = input.at("as_tool");
    if (action == "wrong_masks") {
      return wrong_masks(as_tool ? compile_calls(std::array{&tool}) : compile_answer(tool.parameters),
                         input.at("text"));
    }

    Request request{.schema = tool.parameters};
    if (as_tool) request = {Chat{.tools = {tool}, .tool_choice = ToolChoice::required, .parallel_tool_calls = false}};
    Guide guide(tokenizer_, index_, request, {}, stop_markers(tokenizer_));
    if (action == "sample") {
      const auto favourites = input.value("brief", false) ? favourite_tokens(tokenizer_) : std::vector<int32_t>();
      Json output = read(write_at_random(guide, tokenizer_, input.at("seed"), input.at("max_tokens"), favourites));
      output["looping"] = guide.looping();
      return output;
    }

    const std::vector<int32_t> ids = tokenizer_.encode(input.at("text").get<std::string>() + std::string(kTurnClose));
    return action == "time" ? time_tokens(guide, ids) : read({ids, write_all(guide, ids)});
  }

 private:
  Json read(const Written& written) const {
    const Parsed parsed = parse_reply(tokenizer_, written.ids);
    return {{"finished", written.finished}, {"json", parsed.calls.empty() ? parsed.text : parsed.calls[0].arguments}};
  }

  // In microseconds of CPU time.
  static Json time_tokens(Guide& guide, const std::vector<int32_t>& ids) {
    std::vector<double> times;
    for (const int32_t id : ids) {
      const std::clock_t start = std::clock();
      if (!write_all(guide, {id})) throw std::invalid_argument("the text does not fit");
      times.push_back(1e6 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    }
    return times;
  }

  // The tokens about which the mask after `text` disagrees with trying each by itself.
  Json wrong_masks(const Grammar& grammar, const std::string& text) const {
    Matcher matcher(grammar);
    for (const int32_t id : tokenizer_.encode(text)) {
      if (!matcher.push(bytes_of(tokenizer_, id))) throw std::invalid_argument("the text does not fit");
    }
    TokenMask mask(tokenizer_.size());
    matcher.add_allowed(index_.tables(), mask);
    std::vector<int32_t> wrong;
    for (int32_t id = 0; id < tokenizer_.size(); ++id) {
      const std::string bytes = bytes_of(tokenizer_, id);
      if (mask.has(id) != (!bytes.empty() && Matcher(matcher).push(bytes))) wrong.push_back(id);
    }
    return wrong;
  }

  Tokenizer tokenizer_;
  TokenIndex index_;
};

}  // namespace
}  // namespace gemlet::grammar

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const gemlet::grammar::Probe probe(argv[1]);
  for (std::string line; std::getline(std::cin, line);) {
    try {
      const auto request = nlohmann::json::parse(line);
      std::cout << probe.answer(request.at(0), request.at(1)) << std::endl;
    } catch (const gemlet::Error& error) {
      std::cout << nlohmann::json{{"refusal", error.what()}} << std::endl;
    } catch (const std::exception& error) {
      std::cout << nlohmann::json{{"error", error.what()}} << std::endl;
    }
  }
  return 0;
}
