// What several subschemas demand together, once their `all_of`, `any_of`, `one_of` and `none_of` have been dealt with.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "text/grammar/numbers.h"
#include "text/grammar/subschema.h"

namespace gemlet::grammar {

TypeSet stated_types(const Terms& terms);

// Where no type is stated, those that the other keywords speak of, or else all.
TypeSet offered_types(const Terms& terms);

CountRange count_range(const Terms& terms, CountRange Subschema::*range);
NumberRule number_rule(const Terms& terms);
Language string_language(const Terms& terms, Sense sense, SchemaStore& store);

// The first `most` of the values of an `enum` or a `const` that fit all the terms, unless none has such a keyword.
std::optional<std::vector<const Scalar*>> listed_values(const Terms& terms, Sense sense, SchemaStore& store,
                                                        size_t most = SIZE_MAX);

// `hits` are the items of `contains` that this one is known to fit.
Terms item_terms(const Terms& terms, size_t index, const Terms& hits, Sense sense, SchemaStore& store);
size_t listed_items(const Terms& terms);

// A key, known by its name or else only by the patterns that it matches.
struct Key {
  std::optional<std::string_view> name;
  std::function<bool(const Pattern&, Sense)> matches;

  static Key named(std::string_view name, SchemaStore& store);
};

Terms property_terms(const Terms& terms, const Key& key, Sense sense, SchemaStore& store);

struct PropertyNames {
  std::vector<std::string_view> in_order;  // Those that are declared, required, or part of a dependency.
  std::set<std::string_view> all;
  std::set<std::string_view> required;
};

PropertyNames property_names(const Terms& terms, SchemaStore& store);

// `names`, and the keys that must come with them, directly or through others.
std::set<std::string_view> with_dependencies(std::set<std::string_view> names, const Terms& terms, SchemaStore& store);

// The patterns that the author gave for strings, or else for keys, to be named if they prove too complex.
std::vector<std::string_view> string_patterns(const Terms& terms);
std::vector<std::string_view> key_patterns(const Terms& terms);

// Keys that neither `properties` nor a pattern speaks of are valid unless forbidden, but seldom wanted unless invited.
bool invites_other_keys(const Terms& terms);

}  // namespace gemlet::grammar
