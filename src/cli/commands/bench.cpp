#include "cli/answer.h"
#include "cli/json.h"
#include "cli/model.h"
#include "cli/signals.h"
#include "cli/statistics.h"
#include "cli/terminal.h"

namespace gemlet::cli {

int bench_command(const Arguments& arguments) {
  Engine engine = load_model(arguments);
  const Stats stats = engine.bench(arguments.benchmark, show_progress());
  check_stop();
  arguments.json ? print_json(stats) : print(describe(stats) + "\n");
  return kSuccess;
}

}  // namespace gemlet::cli
