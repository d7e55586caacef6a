#include "text/grammar/patterns/formats.h"

#include <fmt/format.h>

#include <map>

namespace gemlet::grammar {
namespace {

std::string whole_text(const std::string& pattern) { return "^(" + pattern + ")$"; }

// RFC 3339, without the year 0 and leap seconds, which many parsers refuse.
std::string date_pattern() {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  return R"(((?!0000)\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))" +
         fmt::format(R"(|(\d\d{0}|{0}00)-02-29))", fourth);
}

std::string time_pattern() { return R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))"; }

std::string duration_pattern() {
  const std::string time = "T(#H(#M(#S)?)?|#M(#S)?|#S)";
  std::string pattern;
  for (const char part : fmt::format("P((#Y(#M(#D)?)?|#M(#D)?|#D)({0})?|{0}|#W)", time)) {
    pattern += part == '#' ? R"(\d{1,9})" : std::string{part};
  }
  return pattern;
}

// Two hyphens after two characters announce Punycode, which no pattern can check.
std::string hostname_pattern() {
  const std::string label = "(?![a-zA-Z0-9-]{2}--)[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
  return fmt::format(R"({0}(\.{0})*)", label);
}

std::string email_pattern() { return R"([\w%+'-]+(\.[\w%+'-]+)*@([a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*\.)+[a-zA-Z]{2,24})"; }

std::string ipv4_pattern() { return fmt::format(R"({0}(\.{0}){{3}})", R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))"); }

// Eight groups, or at most seven around a "::".
std::string ipv6_pattern() {
  const auto groups = [](int least, int most) {
    if (most == 0) return std::string();
    return fmt::format("({0}(:{0}){{{1},{2}}}){3}", "[0-9a-fA-F]{1,4}", least == 0 ? 0 : least - 1, most - 1,
                       least == 0 ? "?" : "");
  };
  std::string pattern = groups(8, 8) + "|::([fF]{4}:)?" + ipv4_pattern();
  for (int before = 0; before < 8; ++before) {
    pattern += fmt::format("|{}::{}", groups(before, before), groups(0, 7 - before));
  }
  return pattern;
}

// RFC 3986. `letters` are those that an IRI adds.
std::string uri_pattern(bool may_be_relative, std::string_view letters) {
  const auto one_of = [&](std::string_view more) {
    return fmt::format(R"(([\w.~!$&'()*+,;={}{}-]|%[0-9a-fA-F]{{2}}))", more, letters);
  };
  const std::string path = one_of(":@/") + "*";
  const std::string rooted =
      fmt::format(R"(//({}*@)?({}*|\[::1\])(:\d{{1,5}})?(/{})?|/(?!/){})", one_of(":"), one_of(""), path, path);
  const std::string absolute = fmt::format("[a-zA-Z][a-zA-Z0-9+.-]*:({}|{}{})", rooted, one_of(":@"), path);
  const std::string relative = fmt::format("|{}|({}+(/{})?)?", rooted, one_of("@"), path);
  return fmt::format(R"(({0}{1})(\?{2}*)?(#{2}*)?)", absolute, may_be_relative ? relative : "", one_of(":@/?"));
}

// RFC 6570.
std::string uri_template_pattern() {
  const std::string variable = R"(\w+(\.\w+)*(:[1-9]\d{0,2}|\*)?)";
  return fmt::format(R"(([\w!#$&()*+,./:;=?@\[\]~-]|%[0-9a-fA-F]{{2}}|\{{[+#./;?&]?{0}(,{0})*\}})*)", variable);
}

// Regular expressions are no regular language, so these have groups only two deep, and ranges only of letters or
// digits.
std::string regex_pattern() {
  const std::string escape = R"(\\[dDsSwWnrt\\^$.|?*+()\[\]{}/])";
  std::string ranges;
  for (const std::string_view ends : {"az", "AZ", "09"}) {
    for (char first = ends[0]; first < ends[1]; ++first) ranges += fmt::format("{0}-[{0}-{1}]|", first, ends[1]);
  }
  const std::string set = R"(\[\^?([^\\\[\]^-]|\\-|)" + ranges + escape + R"()+-?\])";
  const std::string count = R"((([?*+]|\{(\d{1,3},?|[01],[1-9]\d{0,2}|\d,[1-9]\d{1,2})\})\??)?)";
  std::string pattern;
  for (int depth = 0; depth <= 2; ++depth) {
    const std::string group = depth == 0 ? "" : R"(|\((\?:)?)" + pattern + R"(\))";
    pattern = fmt::format(R"(([|^$]|\\b|([^\\^$|?*+()\[\]{{}}]|{}|{}{}){})*)", escape, set, group, count);
  }
  return pattern;
}

std::map<std::string_view, Format> defined_formats() {
  constexpr std::string_view kIriLetters = R"(\u00A1-\uD7FF)";
  const std::string pointer = "(/([^/~]|~[01])*)*";
  const std::string scheme = "^[a-zA-Z][a-zA-Z0-9+.-]*:";
  std::map<std::string_view, Format> formats = {
      {"date", {date_pattern(), R"(^\d{4}-\d\d-\d\d$)"}},
      {"time", {time_pattern(), R"(^\d\d:\d\d:\d\d)"}},
      {"date-time", {date_pattern() + "T" + time_pattern(), R"(^\d{4}-\d\d-\d\d[Tt ]\d)"}},
      {"duration", {duration_pattern(), "^[+-]?P"}},
      {"email", {email_pattern(), "@"}},
      {"idn-email", {email_pattern(), "@"}},
      {"hostname", {hostname_pattern(), R"(^[\w.-]+$)", 253}},
      {"idn-hostname", {hostname_pattern(), "^[^:/@ ]+$", 253}},
      {"ipv4", {ipv4_pattern(), R"(^\d+(\.\d+){3}$)"}},
      {"ipv6", {ipv6_pattern(), "^[0-9a-fA-F]*:[0-9a-fA-F]*:"}},
      {"uuid", {"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", "^.{8}-.{4}-.{4}-.{4}-"}},
      {"uri", {uri_pattern(false, ""), scheme}},
      {"iri", {uri_pattern(false, kIriLetters), scheme}},
      {"uri-reference", {uri_pattern(true, ""), ""}},
      {"iri-reference", {uri_pattern(true, kIriLetters), ""}},
      {"uri-template", {uri_template_pattern(), ""}},
      {"json-pointer", {pointer, "^(/|$)"}},
      {"relative-json-pointer", {R"((0|[1-9]\d?)(#|)" + pointer + ")", R"(^\d)"}},
      {"regex", {regex_pattern(), ""}}};
  for (auto& entry : formats) entry.second.narrow = whole_text(entry.second.narrow);
  return formats;
}

}  // namespace

const Format* find_format(std::string_view name) {
  static const std::map<std::string_view, Format> formats = defined_formats();
  const auto found = formats.find(name);
  return found == formats.end() ? nullptr : &found->second;
}

}  // namespace gemlet::grammar
