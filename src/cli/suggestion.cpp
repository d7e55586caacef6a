#include "cli/suggestion.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/ascii.h"

namespace gemlet::cli {
namespace {

constexpr size_t kMostSuggestions = 3;

// What Ollama, llama.cpp and vLLM call the same things.
constexpr std::pair<std::string_view, std::string_view> kOtherWords[] = {
    {"ls", "list"},
    {"show", "inspect"},
    {"download", "pull"},
    {"remove", "rm"},
    {"delete", "rm"},
    {"generate", "run"},
    {"quantize", "convert"},
    {"bye", "exit"},
    {"ctx", "context"},
    {"ctx-size", "context"},
    {"num-ctx", "context"},
    {"max-model-len", "context"},
    {"n-predict", "max-tokens"},
    {"num-predict", "max-tokens"},
    {"json-schema", "schema"},
    {"mmproj", "media"},
};

// "--Top_K" gives "top-k".
std::string bare_name(std::string_view name) {
  std::string bare = lower_case(name.substr(std::min(name.find_first_not_of("-/"), name.size())));
  std::ranges::replace(bare, '_', '-');
  return bare;
}

// The fewest letters to insert, delete, change, or swap with a neighbour.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& least = cost[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      least = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      const bool are_swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (are_swapped) least = std::min(least, cost[i - 2][j - 2] + 1);
    }
  }
  return cost[a.size()][b.size()];
}

// Lower is likelier. Unset if `typed` can hardly have been meant as `name`.
std::optional<size_t> unlikeness(std::string_view typed, std::string_view name) {
  if (typed == name || std::ranges::count(kOtherWords, std::pair(typed, name)) > 0) return 0;
  if (std::min(typed.size(), name.size()) < 2) return std::nullopt;
  if (typed.size() > 2 && name.starts_with(typed)) return 1;
  const size_t allowed = typed.size() < 6 ? 1 : 2;
  if (typed.size() <= name.size() + allowed) {
    if (const size_t edits = edit_distance(typed, name); edits <= allowed) return 1 + edits;
  }
  return name.size() > 3 && typed.starts_with(name) ? std::optional<size_t>(4) : std::nullopt;
}

}  // namespace

std::string suggest(std::string_view typed, const std::vector<std::string>& names) {
  const std::string bare = bare_name(typed);
  std::vector<std::string_view> nearest;
  size_t least = SIZE_MAX;
  for (const std::string& name : names) {
    const std::optional<size_t> score = unlikeness(bare, bare_name(name));
    if (!score || *score > least) continue;
    if (std::exchange(least, *score) > *score) nearest.clear();
    nearest.push_back(name);
  }
  if (nearest.empty() || nearest.size() > kMostSuggestions) return "";
  return fmt::format("did you mean {}?", fmt::join(nearest, " or "));
}

}  // namespace gemlet::cli
