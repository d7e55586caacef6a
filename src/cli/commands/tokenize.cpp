#include <fmt/ranges.h>

#include "cli/input.h"
#include "cli/json.h"
#include "cli/model.h"
#include "cli/standard_input.h"
#include "cli/terminal.h"
#include "gemlet/model_tokenizer.h"

namespace gemlet::cli {
namespace {

int translate(const Arguments& arguments, bool decode) {
  const ModelTokenizer tokenizer(locate_model(arguments.model));
  const std::string input = StandardInput(decode ? Nul::refuse : Nul::keep).read_all();
  if (decode) {
    const std::string text = tokenizer.detokenize(parse_ids(input, "stdin"));
    arguments.json ? print_json_text(text) : print(text);
  } else {
    const TokenIds ids = tokenizer.tokenize(input);
    arguments.json ? print_json_ids(ids) : print(fmt::format("{}\n", fmt::join(ids, ",")));
  }
  return kSuccess;
}

}  // namespace

Action tokenize_command(Flags& flags, Arguments& arguments) {
  const auto decode = std::make_shared<bool>();
  add_model(flags, arguments);
  add_json(flags, arguments);
  flags.toggle("--decode", *decode, "Turn ids back into text");
  return [&arguments, decode] { return translate(arguments, *decode); };
}

}  // namespace gemlet::cli
