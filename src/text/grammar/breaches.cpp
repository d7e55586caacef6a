#include "text/grammar/breaches.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "text/grammar/terms.h"

namespace gemlet::grammar {
namespace {

constexpr size_t kMaxPairedOptions = 8;  // Of a `oneOf` that is broken by fitting two.

// The bound that the numbers on the other side have.
Bound flipped(Bound bound) { return {bound.value, !bound.is_exclusive, bound.rounding}; }

std::vector<CountRange> counts_outside(CountRange range) {
  std::vector<CountRange> outside;
  if (range.min > 0) outside.push_back({.max = range.min - 1});
  if (range.max < CountRange().max) outside.push_back({.min = range.max + 1});
  return outside;
}

bool offers_extra_keys(const Terms& taken) {
  const auto has_patterns = [](const Subschema* term) { return !term->pattern_properties.empty(); };
  const auto forbids_others = [](const Subschema* term) {
    return term->pattern_properties.empty() && term->other_properties &&
           term->other_properties->types == TypeSet::none();
  };
  return (invites_other_keys(taken) || std::ranges::any_of(taken, has_patterns)) &&
         std::ranges::none_of(taken, forbids_others);
}

}  // namespace

Breaches::Ways Breaches::of(const Subschema* avoided, const Terms& taken) {
  const TypeSet types = stated_types(taken);
  const Terms& parts = parts_of(avoided);
  Ways ways;
  if (types == ValueType::object) {
    // If it requires a key that would not be offered anyway, then that settles it at no cost.
    const PropertyNames names = property_names(taken, store_);
    if (!offers_extra_keys(taken)) {
      for (const std::string_view name : property_names(parts, store_).required) {
        if (!names.all.contains(name)) return {{with_property(name, store_.nothing())}};
      }
    }
    if (const Subschema* way = way_by_tag(parts, taken)) return {{way}};
    add_object_ways(parts, taken, ways);
  }
  for (const Subschema* part : parts) {
    const Terms& general = general_ways(part);
    store_.effort().spend(10 + general.size());
    std::ranges::copy_if(general, std::back_inserter(ways.natural),
                         [&](const Subschema* way) { return way->types.has(types); });
  }
  return ways;
}

// To break any one of these is to break `avoided`.
const Terms& Breaches::parts_of(const Subschema* avoided) {
  const auto [entry, is_new] = parts_.try_emplace(avoided);
  std::set<const Subschema*> seen;
  for (Terms waiting = is_new ? Terms{avoided} : Terms(); !waiting.empty();) {
    const Subschema* part = waiting.back();
    waiting.pop_back();
    store_.effort().spend(30, sizeof(void*));
    if (!seen.insert(part).second) continue;
    if (part->applied_part != nullptr) {
      waiting.push_back(part->applied_part);
    } else {
      entry->second.push_back(part);
      waiting.insert(waiting.end(), part->all_of.rbegin(), part->all_of.rend());
    }
  }
  return entry->second;
}

// A subschema with `values` that all of `terms` together are held to, if there is one.
const Subschema* Breaches::listing_of(const Terms& terms) {
  for (const Subschema* term : terms) {
    for (const Subschema* part : parts_of(term)) {
      store_.effort().spend(10);
      if (part->values) return part;
    }
  }
  return nullptr;
}

// A key that has one fixed value here, and cannot have it there, is a tag. It is optional if it has a default, but
// writing it is still the way to tell the two apart.
const Subschema* Breaches::way_by_tag(const Terms& parts, const Terms& taken) {
  for (const std::string_view name : property_names(taken, store_).in_order) {
    const Key key = Key::named(name, store_);
    const Terms wanted = property_terms(taken, key, Sense::narrow, store_);
    const Subschema* own = listing_of(wanted);
    if (own == nullptr || own->values->size() != 1 || std::ranges::count(wanted, store_.nothing()) > 0) continue;
    const Subschema* other = listing_of(property_terms(parts, key, Sense::wide, store_));
    if (other != nullptr && !other->values->contains(*own->values->begin())) return with_property(name, own);
  }
  return nullptr;
}

// Those that do not depend on which keys an object is offered.
const Terms& Breaches::general_ways(const Subschema* part) {
  const auto [entry, is_new] = general_ways_.try_emplace(part);
  Terms& ways = entry->second;
  if (!is_new) return ways;

  if (part->types != TypeSet::all()) ways.push_back(store_.add({.types = ~part->types}));
  if (part->values) add_unlisted_ways(*part->values, ways);
  for (const Pattern& pattern : part->patterns) {
    const Pattern rest{store_.languages().all_but(pattern.wide), store_.languages().all_but(pattern.narrow),
                       pattern.source};
    ways.push_back(store_.add({.types = ValueType::string, .patterns = {rest}}));
  }
  add_count_ways(*part, ValueType::string, &Subschema::length, ways);
  add_count_ways(*part, ValueType::array, &Subschema::item_count, ways);
  add_count_ways(*part, ValueType::object, &Subschema::property_count, ways);
  for (const auto& [name, needed] : part->dependent_required) {
    for (const std::string& absent : needed) {
      ways.push_back(store_.add(
          {.types = ValueType::object, .all_of = {with_property(absent, store_.nothing())}, .required = {name}}));
    }
  }
  add_number_ways(*part, ways);
  add_array_ways(*part, ways);
  add_combination_ways(*part, ways);
  return ways;
}

void Breaches::add_combination_ways(const Subschema& part, Terms& ways) {
  ways.insert(ways.end(), part.none_of.begin(), part.none_of.end());
  for (const Terms& options : part.any_of) ways.push_back(store_.add({.none_of = options}));
  if (part.one_of.empty()) return;
  ways.push_back(store_.add({.none_of = part.one_of}));
  for (size_t second = 1; second < std::min(part.one_of.size(), kMaxPairedOptions); ++second) {
    for (size_t first = 0; first < second; ++first) {
      ways.push_back(store_.add({.all_of = {part.one_of[first], part.one_of[second]}}));
    }
  }
}

void Breaches::add_unlisted_ways(const std::set<Scalar>& values, Terms& ways) {
  std::set<Scalar> words = {{ValueType::null, "null"}, {ValueType::boolean, "false"}, {ValueType::boolean, "true"}};
  std::vector<Language> strings;
  std::set<std::pair<double, int>> numbers;
  for (const Scalar& value : values) {
    words.erase(value);
    if (value.type == ValueType::string) strings.push_back(store_.languages().only(value.text));
    if (TypeSet::numbers().has(value.type)) numbers.emplace(value.number, value.rounding);
  }
  const Language other_strings = store_.languages().all_but(store_.languages().any_of(strings));
  ways.push_back(store_.add({.types = TypeSet(ValueType::null) | ValueType::boolean, .values = std::move(words)}));
  ways.push_back(store_.add({.types = ValueType::string, .patterns = {{other_strings, other_strings}}}));
  ways.push_back(store_.add({.types = TypeSet(ValueType::array) | ValueType::object}));

  Subschema gap{.types = TypeSet::numbers()};
  for (const auto& [number, rounding] : numbers) {
    gap.upper_bounds = {{number, true, rounding}};
    ways.push_back(store_.add(gap));
    gap.lower_bounds = std::exchange(gap.upper_bounds, {});
  }
  ways.push_back(store_.add(gap));
}

void Breaches::add_count_ways(const Subschema& part, ValueType type, CountRange Subschema::*range, Terms& ways) {
  for (const CountRange outside : counts_outside(part.*range)) {
    Subschema* way = store_.add({.types = type});
    way->*range = outside;
    ways.push_back(way);
  }
}

void Breaches::add_number_ways(const Subschema& part, Terms& ways) {
  const TypeSet types = TypeSet::numbers();
  for (const Bound bound : part.lower_bounds) {
    ways.push_back(store_.add({.types = types, .upper_bounds = {flipped(bound)}}));
  }
  for (const Bound bound : part.upper_bounds) {
    ways.push_back(store_.add({.types = types, .lower_bounds = {flipped(bound)}}));
  }
  if (part.factor) ways.push_back(store_.add({.types = types, .non_factor = part.factor}));
}

// Of the items that `other_items` speaks of, only the first is tried.
void Breaches::add_array_ways(const Subschema& part, Terms& ways) {
  const Subschema* anything = store_.negation(store_.nothing());
  for (uint32_t index = 0; index <= part.first_items.size(); ++index) {
    const Subschema* item = index < part.first_items.size() ? part.first_items[index] : part.other_items;
    if (item == nullptr) continue;
    store_.effort().spend(index, index * sizeof(void*));
    Terms items(index, anything);
    items.push_back(store_.negation(item));
    ways.push_back(store_.add({.types = ValueType::array, .first_items = items, .item_count = {.min = index + 1}}));
  }
  if (!part.contains) return;
  for (const CountRange outside : counts_outside(part.contains->count)) {
    Subschema* way = store_.add({.types = ValueType::array});
    if (outside.max == 0) {
      way->other_items = store_.negation(part.contains->item);
    } else {
      way->contains = {part.contains->item, outside};
    }
    ways.push_back(way);
  }
}

void Breaches::add_object_ways(const Terms& parts, const Terms& taken, Ways& ways) {
  const PropertyNames offered = property_names(taken, store_);
  const PropertyNames named = property_names(parts, store_);
  const bool is_open = offers_extra_keys(taken);
  for (const std::string_view name : named.required) {
    if (!offered.required.contains(name)) ways.natural.push_back(with_property(name, store_.nothing()));
  }
  const auto add_wrong_values = [&](std::string_view name, Terms& into) {
    const Key key = Key::named(name, store_);
    const Terms wanted = property_terms(taken, key, Sense::narrow, store_);
    for (const Subschema* value : property_terms(parts, key, Sense::wide, store_)) {
      if (std::ranges::count(wanted, value) == 0) into.push_back(with_property(name, store_.negation(value)));
    }
  };
  for (const std::string_view name : offered.in_order) add_wrong_values(name, ways.natural);
  for (const std::string_view name : named.in_order) {
    if (!offered.all.contains(name)) add_wrong_values(name, is_open ? ways.natural : ways.contrived);
  }
  if (!is_open || !offered.required.empty()) return;
  for (const Subschema* part : parts) std::ranges::copy(dictionary_ways(part), std::back_inserter(ways.natural));
}

// One entry with an undeclared key would be enough to break it, but here there is at least one and they all do.
const Terms& Breaches::dictionary_ways(const Subschema* part) {
  const auto [entry, is_new] = dictionary_ways_.try_emplace(part);
  Terms& ways = entry->second;
  if (!is_new) return ways;
  Languages& languages = store_.languages();
  const auto add = [&](const Subschema* names, const Subschema* value) {
    ways.push_back(store_.add({.types = ValueType::object,
                               .other_properties = value != nullptr ? store_.negation(value) : nullptr,
                               .property_names = names,
                               .property_count = {.min = 1}}));
  };
  if (part->property_names != nullptr) add(store_.negation(part->property_names), nullptr);

  std::vector<Language> declared;
  for (const auto& [pattern, value] : part->pattern_properties) {
    add(store_.add({.patterns = {pattern}}), value);
    declared.push_back(pattern.wide);
  }
  if (part->other_properties == nullptr) return ways;
  for (const std::string& name : part->property_order) declared.push_back(languages.only(name));
  const Language others = languages.all_but(languages.any_of(declared));
  add(store_.add({.patterns = {{others, others}}}), part->other_properties);
  return ways;
}

const Subschema* Breaches::with_property(std::string_view name, const Subschema* value) {
  const Subschema*& known = properties_[{name, value}];
  if (known != nullptr) return known;
  store_.effort().spend(100, 200 + 3 * name.size());
  Subschema* way = store_.add({.types = ValueType::object, .property_order = {std::string(name)}});
  way->properties.emplace(name, value);
  if (value != store_.nothing()) way->required = way->property_order;
  return known = way;
}

}  // namespace gemlet::grammar
