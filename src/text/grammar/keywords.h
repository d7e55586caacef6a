// What the keywords of several schemas demand together, where that needs no other schema.
#pragma once

#include <optional>
#include <string_view>

#include "text/grammar/grammar.h"
#include "text/grammar/schema_document.h"

namespace gemlet::grammar {

// A number is either an integer or a fraction.
enum class ValueType { null, boolean, integer, fraction, string, array, object };

class TypeSet {
 public:
  static TypeSet all() { return TypeSet(~0U); }
  static TypeSet none() { return TypeSet(0); }

  bool has(ValueType type) const { return (bits_ >> static_cast<int>(type) & 1) != 0; }
  TypeSet with(ValueType type) const { return TypeSet(bits_ | 1U << static_cast<int>(type)); }
  TypeSet operator&(TypeSet other) const { return TypeSet(bits_ & other.bits_); }
  TypeSet operator|(TypeSet other) const { return TypeSet(bits_ | other.bits_); }
  bool operator==(const TypeSet&) const = default;

 private:
  explicit TypeSet(unsigned bits) : bits_(bits) {}

  unsigned bits_;
};

ValueType type_of(const Schema& value);

// Those that `type` allows.
TypeSet stated_types(const Terms& terms, const SchemaDocument& document);

// Those that the other keywords speak of, or else all. A schema with `properties` admits 7, but does not ask for it.
TypeSet implied_types(const Terms& terms);

// The values that every `enum` and `const` has, unless there is no such keyword.
std::optional<Terms> listed_values(const Terms& terms, SchemaDocument& document);

CountRange count_range(const Terms& terms, std::string_view min_keyword, std::string_view max_keyword);
NumberRule number_rule(const Terms& terms, TypeSet types);

}  // namespace gemlet::grammar
