#include "text/grammar/effort.h"

#include "base/fail.h"
#include "base/utf8.h"

namespace gemlet::grammar {

std::string Effort::describe_patterns() const {
  constexpr int kMostNamed = 4;
  std::string names;
  int count = 0;
  for (const std::string_view source : patterns_) {
    if (source.empty() || ++count > kMostNamed) continue;
    names += fmt::format(R"({}"{:.100}")", count > 1 ? ", " : "", source);
  }
  if (count == 0) return "";
  return repair_utf8(fmt::format("the pattern{} {}{}", count > 1 ? "s" : "", names, count > kMostNamed ? ", ..." : ""));
}

void Effort::give_up() const {
  const std::string patterns = describe_patterns();
  fail(ErrorKind::usage,
       "{} is too complex to enforce{}{}. Use fewer anyOf, oneOf, allOf, not and if, simpler patterns, or fewer tools.",
       subject_, patterns.empty() ? "" : ", and passed the limit at ", patterns);
}

}  // namespace gemlet::grammar
