#include "text/grammar/alternatives.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

#include "text/grammar/terms.h"

namespace gemlet::grammar {
namespace {

constexpr int kLevels = 3;

// A value may have very many ways to keep clear of what it must not fit. This many are offered for each type.
constexpr size_t kMaxBreaches = 32;

}  // namespace

Alternatives::Alternatives(SchemaStore& store) : store_(store), breaches_(store) {
  using enum ValueType;
  for (const TypeSet type : std::initializer_list<TypeSet>{null, boolean, TypeSet::numbers(), string, array, object}) {
    single_types_.push_back(store.add({.types = type}));
  }
}

std::vector<Terms> Alternatives::of(const Terms& terms) {
  Search search{Sense::narrow, kLevels, SIZE_MAX};
  expand({.pending = {terms.rbegin(), terms.rend()}}, search);
  return std::move(search.found);
}

void Alternatives::expand(Draft draft, Search& search) {
  const Effort::Level level(store_.effort());
  while (take_pending(draft, search.sense)) {
    if (draft.may_contradict && is_contradictory(draft.taken, search.sense, search.levels)) return;
    if (!draft.forks.empty()) return expand_fork(std::move(draft), search);
    if (!draft.avoided.empty() && !draft.has_one_type) return expand_types(std::move(draft), search);

    // Mostly the value cannot fit the other anyway, as where the branches of a `oneOf` have a tag.
    for (; !draft.avoided.empty(); draft.avoided.pop_back()) {
      if (std::ranges::count(draft.taken, draft.avoided.back()) > 0) return;
      if (!finds_none({.pending = {draft.avoided.back()}, .taken = draft.taken}, Sense::wide, search.levels)) break;
    }
    if (draft.avoided.empty()) {
      store_.effort().spend(20, search.most == 1 ? 0 : sizeof(Terms) + draft.taken.size() * sizeof(void*));
      search.found.push_back(std::move(draft.taken));
      return;
    }

    const Breaches::Ways ways = breaches_.of(draft.avoided.back(), draft.taken);
    draft.avoided.pop_back();
    if (ways.natural.size() == 1 && ways.contrived.empty()) {
      draft.pending = ways.natural;
      continue;
    }
    const size_t before = search.found.size();
    for (const Subschema* way : ways.natural) expand_with(draft, way, search);
    for (const Subschema* way : ways.contrived) {
      if (search.found.size() == before) expand_with(draft, way, search);
    }
    return;
  }
}

// False if no type is left.
bool Alternatives::take_pending(Draft& draft, Sense sense) {
  while (!draft.pending.empty()) {
    const Subschema* term = draft.pending.back();
    draft.pending.pop_back();
    store_.effort().spend(10 + draft.taken.size() + term->any_of.size() + term->none_of.size());
    if (std::ranges::count(draft.taken, term) > 0) continue;
    if (sense == Sense::wide && term->applied_part != nullptr) {
      draft.pending.push_back(term->applied_part);
      continue;
    }
    draft.taken.push_back(term);
    draft.pending.insert(draft.pending.end(), term->all_of.rbegin(), term->all_of.rend());
    for (const Terms& options : term->any_of) draft.forks.push_back({&options, false});
    if (!term->one_of.empty()) draft.forks.push_back({&term->one_of, true});
    if (sense == Sense::narrow) draft.avoided.insert(draft.avoided.end(), term->none_of.begin(), term->none_of.end());
  }
  return stated_types(draft.taken) != TypeSet::none();
}

bool Alternatives::Tag::excludes(const Tag& other) const {
  if (values == nullptr || other.values == nullptr || key != other.key) return false;
  return std::ranges::none_of(*values, [&](const Scalar& value) { return other.values->contains(value); });
}

Terms Alternatives::always_taken(Terms terms) {
  Draft draft{.pending = std::move(terms)};
  take_pending(draft, Sense::wide);
  return std::move(draft.taken);
}

const Alternatives::Tag& Alternatives::tag_of(const Subschema* option) {
  const auto values_of = [](const Terms& terms) {
    const auto found = std::ranges::find_if(terms, [](const Subschema* term) { return term->values.has_value(); });
    return found != terms.end() ? &*(*found)->values : nullptr;
  };
  store_.effort().spend(20);
  const auto [entry, is_new] = tags_.try_emplace(option);
  Tag& tag = entry->second;
  if (!is_new) return tag;
  const Terms taken = always_taken({option});
  tag.values = values_of(taken);
  if (stated_types(taken) != ValueType::object) return tag;
  for (const std::string_view name : property_names(taken, store_).required) {
    tag = {name, values_of(always_taken(property_terms(taken, Key::named(name, store_), Sense::wide, store_)))};
    if (tag.values != nullptr && tag.values->size() == 1) break;
  }
  return tag;
}

// Tags spare a `oneOf` of thousands of options from comparing each with every other in full.
void Alternatives::expand_fork(Draft draft, Search& search) {
  const Fork fork = draft.forks.front();
  draft.forks.erase(draft.forks.begin());
  const Terms& options = *fork.options;
  std::vector<const Tag*> tags;
  if (fork.is_exclusive && search.sense == Sense::narrow) {
    for (const Subschema* option : options) tags.push_back(&tag_of(option));
  }
  const size_t avoided = draft.avoided.size();
  for (size_t index = 0; index < options.size() && !search.is_over(); ++index) {
    draft.avoided.resize(avoided);
    for (size_t other = 0; other < tags.size(); ++other) {
      store_.effort().spend(tags[index]->values != nullptr ? 5 * tags[index]->values->size() : 1);
      if (other != index && !tags[index]->excludes(*tags[other])) draft.avoided.push_back(options[other]);
    }
    expand_with(draft, options[index], search);
  }
}

// Each type has its own ways to break a subschema.
void Alternatives::expand_types(Draft draft, Search& search) {
  draft.has_one_type = true;
  const TypeSet offered = offered_types(draft.taken);
  const size_t most = search.most;
  for (const Subschema* type : single_types_) {
    search.most = std::min(most, search.found.size() + kMaxBreaches);
    if (offered.has(type->types)) expand_with(draft, type, search);
  }
  search.most = most;
}

void Alternatives::expand_with(Draft draft, const Subschema* term, Search& search) {
  store_.effort().spend(30 + draft.taken.size() + draft.forks.size() + draft.avoided.size());
  if (search.is_over()) return;
  draft.pending = {term};
  draft.may_contradict = true;
  expand(std::move(draft), search);
}

bool Alternatives::finds_none(Draft draft, Sense sense, int levels) {
  store_.effort().spend(30);
  Search search{sense, levels, 1};
  draft.may_contradict = true;
  expand(std::move(draft), search);
  return search.found.empty();
}

bool Alternatives::is_empty(const Terms& terms, Sense sense, int levels) {
  store_.effort().spend(30);
  std::tuple key(terms, sense, levels);
  if (const auto known = is_empty_.find(key); known != is_empty_.end()) return known->second;
  const size_t bytes = 100 + terms.size() * sizeof(void*);
  store_.effort().spend(50, bytes);
  const bool answer = finds_none({.pending = terms}, sense, levels);
  return is_empty_[std::move(key)] = answer;
}

// It may miss a contradiction. `Grammar::measure` has the last word.
bool Alternatives::is_contradictory(const Terms& taken, Sense sense, int levels) {
  store_.effort().spend(20 + 10 * taken.size());
  if (const auto values = listed_values(taken, sense, store_, 1)) return values->empty();
  const TypeSet types = stated_types(taken);
  if (types.has(TypeSet(ValueType::null) | ValueType::boolean)) return false;
  if (types.has(TypeSet::numbers()) && !number_rule(taken).has_crossed_bounds()) return false;

  const CountRange length = count_range(taken, &Subschema::length);
  if (types.has(ValueType::string) && length.min <= length.max) {
    const Effort::Patterns patterns(store_.effort(), string_patterns(taken));
    if (!store_.languages().is_empty(string_language(taken, sense, store_))) return false;
  }

  if (const CountRange count = count_range(taken, &Subschema::item_count); types.has(ValueType::array)) {
    bool is_possible = count.min <= count.max;
    const size_t demanded = levels > 0 ? std::min<size_t>(count.min, listed_items(taken) + 1) : 0;
    for (size_t index = 0; is_possible && index < demanded; ++index) {
      is_possible = !is_empty(item_terms(taken, index, {}, Sense::wide, store_), sense, levels - 1);
    }
    if (is_possible) return false;
  }

  const CountRange count = count_range(taken, &Subschema::property_count);
  if (!types.has(ValueType::object) || count.min > count.max) return true;
  for (const Subschema* term : taken) {
    for (const std::string& name : term->required) {
      const Terms value = property_terms(taken, Key::named(name, store_), sense, store_);
      if (std::ranges::count(value, store_.nothing()) > 0 || (levels > 0 && is_empty(value, sense, levels - 1))) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace gemlet::grammar
