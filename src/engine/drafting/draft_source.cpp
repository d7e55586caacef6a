#include "engine/drafting/draft_source.h"

#include "base/fail.h"

namespace gemlet {

uint64_t DraftSource::bytes(const Backend&) const { return 0; }

std::string DraftSource::name() const { return off ? "off" : "lookup"; }

DraftSource find_drafter(const Checkpoint&, const Options& options, std::vector<std::string>&) {
  if (options.draft != "auto" && options.draft != "off" && options.draft != "lookup") {
    fail(ErrorKind::usage, "--draft takes auto, off or lookup, not {}", options.draft);
  }
  return {.off = options.draft == "off", .chosen_by_user = options.draft != "auto"};
}

}  // namespace gemlet
