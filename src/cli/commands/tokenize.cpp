#include <fmt/ranges.h>

#include "checkpoint/vocabulary.h"
#include "cli/input.h"
#include "cli/json.h"
#include "cli/model.h"
#include "cli/terminal.h"
#include "text/tokenizer.h"

namespace gemlet::cli {

int tokenize_command(const Arguments& arguments) {
  const Tokenizer tokenizer(read_vocabulary(locate_model(arguments.model)));
  const std::string input = StandardInput().read_all();
  if (arguments.decode) {
    const std::string text = tokenizer.decode(parse_ids(input, "stdin"));
    arguments.json ? print_json_text(text) : print(text);
  } else {
    const TokenIds ids = tokenizer.encode(input);
    arguments.json ? print_json_ids(ids) : print(fmt::format("{}\n", fmt::join(ids, ",")));
  }
  return kSuccess;
}

}  // namespace gemlet::cli
