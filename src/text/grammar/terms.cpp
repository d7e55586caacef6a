#include "text/grammar/terms.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/utf8.h"

namespace gemlet::grammar {
namespace {

// Whether `evaluates` holds for `from`, or for any of `terms` that applies to the same value by way of it.
template <class Predicate>
bool is_evaluated(const Subschema* from, const Terms& terms, SchemaStore& store, Predicate evaluates) {
  Terms reached = {from};
  const auto reach = [&](const Terms& parts) {
    store.effort().spend(parts.size() * terms.size());
    for (const Subschema* part : parts) {
      if (std::ranges::count(terms, part) > std::ranges::count(reached, part)) reached.push_back(part);
    }
  };
  for (size_t next = 0; next < reached.size(); ++next) {
    const Subschema& term = *reached[next];
    if (next > 0 && term.applied_part != nullptr) {
      reach({term.applied_part});
      continue;
    }
    if (term.is_authored && evaluates(term)) return true;
    reach(term.all_of);
    reach(term.one_of);
    for (const Terms& options : term.any_of) reach(options);
  }
  return false;
}

bool declares_key(const Subschema& term, const Key& key, Sense sense) {
  const auto matches = [&](const auto& entry) { return key.matches(entry.first, sense); };
  return (key.name && term.properties.contains(*key.name)) || std::ranges::any_of(term.pattern_properties, matches);
}

// For an integer of up to 64 bits, which is compared by its digits.
bool fits_exactly(const Scalar& value, const Terms& terms) {
  const bool is_negative = value.text[0] == '-';
  __int128 number = 0;
  for (const char digit : value.text.substr(is_negative ? 1 : 0, 30)) number = number * 10 + (digit - '0');
  if (is_negative) number = -number;

  const auto exceeds = [&](const Bound& bound, int sign) {
    const auto limit = static_cast<__int128>(std::clamp(bound.value, -1e35, 1e35)) + bound.rounding;
    return (number - limit) * sign >= (bound.is_exclusive ? 0 : 1);
  };
  NumberRule multiples;
  for (const Subschema* term : terms) {
    if (std::ranges::any_of(term->lower_bounds, [&](const Bound& bound) { return exceeds(bound, -1); }) ||
        std::ranges::any_of(term->upper_bounds, [&](const Bound& bound) { return exceeds(bound, 1); })) {
      return false;
    }
    if (term->factor) multiples.require_multiple_of(*term->factor);
    if (term->non_factor) multiples.forbid_multiples_of(*term->non_factor);
  }
  NumberReader reader(multiples);
  return std::ranges::all_of(value.text, [&](char byte) { return reader.push(byte); }) && reader.is_complete();
}

}  // namespace

TypeSet stated_types(const Terms& terms) {
  TypeSet types = TypeSet::all();
  for (const Subschema* term : terms) types = types & term->types;
  return types;
}

TypeSet offered_types(const Terms& terms) {
  const TypeSet stated = stated_types(terms);
  TypeSet implied = TypeSet::none();
  for (const Subschema* term : terms) {
    if (term->values) return stated;
    implied = implied | term->implied_types;
  }
  return stated == TypeSet::all() && implied != TypeSet::none() ? implied : stated;
}

CountRange count_range(const Terms& terms, CountRange Subschema::*range) {
  CountRange common;
  for (const Subschema* term : terms) common = common & term->*range;
  return common;
}

NumberRule number_rule(const Terms& terms) {
  NumberRule rule;
  const TypeSet types = stated_types(terms);
  if (!types.has(ValueType::fraction)) rule.require_whole();
  if (!types.has(ValueType::integer)) rule.forbid_multiples_of(1);
  for (const Subschema* term : terms) {
    for (const Bound& bound : term->lower_bounds) rule.require_at_least(bound.value, bound.excludes_value());
    for (const Bound& bound : term->upper_bounds) rule.require_at_most(bound.value, bound.excludes_value());
    if (term->factor) rule.require_multiple_of(*term->factor);
    if (term->non_factor) rule.forbid_multiples_of(*term->non_factor);
  }
  return rule;
}

Language string_language(const Terms& terms, Sense sense, SchemaStore& store) {
  std::vector<Language> parts;
  for (const Subschema* term : terms) {
    for (const Pattern& pattern : term->patterns) parts.push_back(pattern.in(sense));
  }
  return store.languages().all_of(parts);
}

std::optional<std::vector<const Scalar*>> listed_values(const Terms& terms, Sense sense, SchemaStore& store,
                                                        size_t most) {
  const std::set<Scalar>* fewest = nullptr;
  for (const Subschema* term : terms) {
    if (term->values && (fewest == nullptr || term->values->size() < fewest->size())) fewest = &*term->values;
  }
  if (fewest == nullptr) return std::nullopt;

  const TypeSet types = stated_types(terms);
  const auto fits = [&](const Scalar& value) {
    store.effort().spend(10 * terms.size() + value.text.size());
    const auto lacks = [&](const Subschema* term) { return term->values && !term->values->contains(value); };
    if (!types.has(value.type) || std::ranges::any_of(terms, lacks)) return false;
    if (value.type == ValueType::integer && std::abs(value.number) >= 0x1p53) {  // `number` may have been rounded.
      return sense == Sense::wide || fits_exactly(value, terms);
    }
    if (TypeSet::numbers().has(value.type)) return number_rule(terms).admits(value.number);
    return value.type != ValueType::string ||
           (count_range(terms, &Subschema::length).has(count_characters(value.text)) &&
            store.languages().has(string_language(terms, sense, store), value.text));
  };
  std::vector<const Scalar*> values;
  for (auto value = fewest->begin(); value != fewest->end() && values.size() < most; ++value) {
    if (fits(*value)) values.push_back(&*value);
  }
  return values;
}

Terms item_terms(const Terms& terms, size_t index, const Terms& hits, Sense sense, SchemaStore& store) {
  store.effort().spend(10 + 5 * terms.size());
  Terms inner;
  for (const Subschema* term : terms) {
    const Subschema* own = index < term->first_items.size() ? term->first_items[index] : term->other_items;
    if (own != nullptr) inner.push_back(own);
    const auto evaluates = [&](const Subschema& other) {
      return index < other.first_items.size() || other.other_items || (&other != term && other.unevaluated_items) ||
             (other.contains && std::ranges::count(hits, other.contains->item) > 0);
    };
    if (sense == Sense::narrow && term->unevaluated_items && !is_evaluated(term, terms, store, evaluates)) {
      inner.push_back(term->unevaluated_items);
    }
  }
  return inner;
}

size_t listed_items(const Terms& terms) {
  size_t most = 0;
  for (const Subschema* term : terms) most = std::max(most, term->first_items.size());
  return most;
}

Key Key::named(std::string_view name, SchemaStore& store) {
  return {name, [name, &store](const Pattern& pattern, Sense sense) {
            return store.languages().has(pattern.in(sense), name);
          }};
}

// In the narrow sense a key that may or may not match a pattern has to fit either way.
Terms property_terms(const Terms& terms, const Key& key, Sense sense, SchemaStore& store) {
  Terms inner;
  for (const Subschema* term : terms) {
    store.effort().spend(10 + 5 * term->pattern_properties.size());
    if (key.name) {
      const auto declared = term->properties.find(*key.name);
      if (declared != term->properties.end()) inner.push_back(declared->second);
    }
    for (const auto& [pattern, value] : term->pattern_properties) {
      if (key.matches(pattern, opposite(sense))) inner.push_back(value);
    }
    if (term->other_properties && !declares_key(*term, key, sense)) inner.push_back(term->other_properties);

    const auto evaluates = [&](const Subschema& other) {
      return other.other_properties || (&other != term && other.unevaluated_properties) ||
             declares_key(other, key, sense);
    };
    if (sense == Sense::narrow && term->unevaluated_properties && !is_evaluated(term, terms, store, evaluates)) {
      inner.push_back(term->unevaluated_properties);
    }
  }
  return inner;
}

PropertyNames property_names(const Terms& terms, SchemaStore& store) {
  PropertyNames names;
  const auto add = [&](std::string_view name) {
    store.effort().spend(30);
    if (names.all.insert(name).second) names.in_order.push_back(name);
  };
  for (const Subschema* term : terms) std::ranges::for_each(term->property_order, add);
  for (const Subschema* term : terms) {
    for (const std::string& name : term->required) add(*names.required.insert(name).first);
  }
  for (const Subschema* term : terms) {
    for (const auto& [name, needed] : term->dependent_required) {
      add(name);
      std::ranges::for_each(needed, add);
    }
  }
  names.required = with_dependencies(std::move(names.required), terms, store);
  return names;
}

std::set<std::string_view> with_dependencies(std::set<std::string_view> names, const Terms& terms, SchemaStore& store) {
  for (std::vector<std::string_view> waiting(names.begin(), names.end()); !waiting.empty();) {
    const std::string_view name = waiting.back();
    waiting.pop_back();
    store.effort().spend(terms.size());
    for (const Subschema* term : terms) {
      const auto entry = term->dependent_required.find(name);
      if (entry == term->dependent_required.end()) continue;
      store.effort().spend(30 * entry->second.size());
      for (const std::string& needed : entry->second) {
        if (names.insert(needed).second) waiting.push_back(needed);
      }
    }
  }
  return names;
}

std::vector<std::string_view> string_patterns(const Terms& terms) {
  std::vector<std::string_view> sources;
  for (const Subschema* term : terms) {
    for (const Pattern& pattern : term->patterns) sources.push_back(pattern.source);
  }
  return sources;
}

std::vector<std::string_view> key_patterns(const Terms& terms) {
  std::vector<std::string_view> sources;
  for (const Subschema* term : terms) {
    for (const auto& entry : term->pattern_properties) sources.push_back(entry.first.source);
    if (term->property_names == nullptr) continue;
    for (const Pattern& pattern : term->property_names->patterns) sources.push_back(pattern.source);
  }
  return sources;
}

// An empty `properties` means "none" for a tool, and elsewhere mostly "any".
bool invites_other_keys(const Terms& terms) {
  const bool is_arguments = std::ranges::any_of(terms, &Subschema::is_arguments);
  const auto invites = [](const Subschema* term) { return term->other_properties || term->unevaluated_properties; };
  const auto declares = [&](const Subschema* term) {
    return (term->lists_properties && (is_arguments || !term->properties.empty())) || !term->pattern_properties.empty();
  };
  return std::ranges::any_of(terms, invites) || std::ranges::none_of(terms, declares);
}

}  // namespace gemlet::grammar
