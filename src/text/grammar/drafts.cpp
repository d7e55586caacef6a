#include "text/grammar/drafts.h"

#include <utility>

namespace gemlet::grammar {

std::optional<SchemaDraft> find_draft(std::string_view uri) {
  using enum SchemaDraft;
  constexpr std::pair<std::string_view, SchemaDraft> kNames[] = {
      {"/draft-00", v3}, {"/draft-01", v3}, {"/draft-02", v3},    {"/draft-03", v3},   {"/draft-04", v4},
      {"/draft-06", v6}, {"/draft-07", v7}, {"/2019-09/", v2019}, {"/2020-12/", v2020}};
  for (const auto& [name, draft] : kNames) {
    if (uri.find(name) != uri.npos) return draft;
  }
  return std::nullopt;
}

bool lacks_keyword(SchemaDraft draft, std::string_view keyword) {
  using enum SchemaDraft;
  struct Life {
    std::string_view keyword;
    SchemaDraft first;
    SchemaDraft last = v2020;
  };
  constexpr Life kLives[] = {{"const", v6},
                             {"contains", v6},
                             {"propertyNames", v6},
                             {"if", v7},
                             {"dependencies", v3, v7},
                             {"dependentRequired", v2019},
                             {"dependentSchemas", v2019},
                             {"minContains", v2019},
                             {"maxContains", v2019},
                             {"unevaluatedItems", v2019},
                             {"unevaluatedProperties", v2019},
                             {"$recursiveRef", v2019, v2019},
                             {"$dynamicRef", v2020},
                             {"prefixItems", v2020}};
  for (const Life& life : kLives) {
    if (life.keyword == keyword) return draft < life.first || draft > life.last;
  }
  return false;
}

}  // namespace gemlet::grammar
