#include "text/grammar/keywords.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace gemlet::grammar {
namespace {

using enum ValueType;
using NamedType = std::pair<std::string_view, ValueType>;

constexpr NamedType kTypeNames[] = {{"null", null},      {"boolean", boolean}, {"integer", integer},
                                    {"number", integer}, {"number", fraction}, {"string", string},
                                    {"array", array},    {"object", object}};

constexpr NamedType kTellingKeywords[] = {
    {"properties", object}, {"required", object},  {"items", array},      {"additionalProperties", object},
    {"prefixItems", array}, {"minLength", string}, {"maxLength", string}, {"pattern", string}};

// Google's own dialect writes the names in capitals.
TypeSet named_types(const Schema& name, const SchemaDocument& document) {
  const std::string given = name.is_string() ? name.get<std::string>() : name.dump();
  const auto same_letter = [](char any_case, char lower) { return (any_case | 0x20) == lower; };
  TypeSet types = TypeSet::none();
  for (const NamedType& known : kTypeNames) {
    if (std::ranges::equal(given, known.first, same_letter)) types = types.with(known.second);
  }
  if (types != TypeSet::none()) return types;
  document.report_flaw(fmt::format(
      R"(has the unknown type "{:.100}". Use object, array, string, number, integer, boolean or null)", given));
  return TypeSet::all();
}

// An integer past 2^53 may be rounded outwards on its way to a double.
bool may_be_rounded(const Schema& bound) {
  return bound.is_number_integer() && std::abs(bound.get<double>()) >= 0x1p53;
}

// Draft 4 has a flag where later ones have a second bound.
template <class Require>
void apply_bounds(const Schema& inclusive, const Schema& exclusive, Require require) {
  if (inclusive.is_number()) require(inclusive.get<double>(), exclusive == true || may_be_rounded(inclusive));
  if (exclusive.is_number()) require(exclusive.get<double>(), true);
}

}  // namespace

ValueType type_of(const Schema& value) {
  if (value.is_number()) return std::trunc(value.get<double>()) == value.get<double>() ? integer : fraction;
  if (value.is_structured()) return value.is_array() ? array : object;
  return value.is_string() ? string : value.is_boolean() ? boolean : null;
}

TypeSet stated_types(const Terms& terms, const SchemaDocument& document) {
  TypeSet common = TypeSet::all();
  for (const Schema* term : terms) {
    const Schema& names = keyword(*term, "type");
    if (names.empty()) continue;
    TypeSet types = TypeSet::none();
    for (const Schema& name : names) types = types | named_types(name, document);  // A lone value iterates over itself.
    common = common & types;
  }
  return common;
}

TypeSet implied_types(const Terms& terms) {
  TypeSet types = TypeSet::none();
  for (const Schema* term : terms) {
    for (const NamedType& telling : kTellingKeywords) {
      const Schema& value = keyword(*term, telling.first);
      if (!value.is_null() && !value.is_boolean()) types = types.with(telling.second);
    }
  }
  return types == TypeSet::none() ? TypeSet::all() : types;
}

std::optional<Terms> listed_values(const Terms& terms, SchemaDocument& document) {
  std::optional<Terms> common;
  const auto keep_only = [&](const Terms& values) {
    document.spend(values.size() * (common ? common->size() : 1));
    const auto is_absent = [&](const Schema* kept) {
      return std::ranges::none_of(values, [&](const Schema* value) { return *value == *kept; });
    };
    if (common) {
      std::erase_if(*common, is_absent);
    } else {
      common = values;
    }
  };
  for (const Schema* term : terms) {
    if (term->contains("const")) keep_only({&keyword(*term, "const")});
    if (const Schema& listed = keyword(*term, "enum"); listed.is_array()) {
      Terms values;
      for (const Schema& value : listed) values.push_back(&value);
      keep_only(values);
    }
  }
  return common;
}

CountRange count_range(const Terms& terms, std::string_view min_keyword, std::string_view max_keyword) {
  const auto count = [](const Schema& value, uint32_t otherwise) {
    if (!value.is_number()) return otherwise;
    return static_cast<uint32_t>(std::clamp<double>(value.get<double>(), 0, CountRange().max));
  };
  CountRange range;
  for (const Schema* term : terms) {
    range.min = std::max(range.min, count(keyword(*term, min_keyword), range.min));
    range.max = std::min(range.max, count(keyword(*term, max_keyword), range.max));
  }
  return range;
}

NumberRule number_rule(const Terms& terms, TypeSet types) {
  NumberRule rule;
  if (!types.has(fraction)) rule.require_whole();
  for (const Schema* term : terms) {
    apply_bounds(keyword(*term, "minimum"), keyword(*term, "exclusiveMinimum"),
                 [&](double bound, bool exclusive) { rule.require_at_least(bound, exclusive); });
    apply_bounds(keyword(*term, "maximum"), keyword(*term, "exclusiveMaximum"),
                 [&](double bound, bool exclusive) { rule.require_at_most(bound, exclusive); });
    const Schema& factor = keyword(*term, "multipleOf");
    if (factor.is_number()) rule.require_multiple_of(factor.get<double>());
  }
  return rule;
}

}  // namespace gemlet::grammar
