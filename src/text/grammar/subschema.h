// A JSON Schema once it has been read: references are pointers, and the rarer keywords are restated in the others.
#pragma once

#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/grammar/effort.h"
#include "text/grammar/patterns/languages.h"
#include "text/grammar/string_reader.h"

namespace gemlet::grammar {

// A number is either an integer or a fraction.
enum class ValueType { null, boolean, integer, fraction, string, array, object };

class TypeSet {
 public:
  constexpr TypeSet(ValueType type) : bits_(1U << static_cast<int>(type)) {}
  static constexpr TypeSet all() { return TypeSet(0x7FU); }
  static constexpr TypeSet none() { return TypeSet(0U); }
  static constexpr TypeSet numbers() { return TypeSet(ValueType::integer) | ValueType::fraction; }

  constexpr bool has(TypeSet any) const { return (bits_ & any.bits_) != 0; }
  constexpr TypeSet operator&(TypeSet other) const { return TypeSet(bits_ & other.bits_); }
  constexpr TypeSet operator|(TypeSet other) const { return TypeSet(bits_ | other.bits_); }
  constexpr TypeSet operator~() const { return TypeSet(bits_ ^ all().bits_); }
  bool operator==(const TypeSet&) const = default;

 private:
  constexpr explicit TypeSet(unsigned bits) : bits_(bits) {}

  unsigned bits_;
};

struct Scalar {
  ValueType type;
  std::string text;   // A string's own text, or else the one way in which we spell the value.
  double number = 0;  // If it is one.
  int rounding = 0;   // As in a Bound.

  bool operator<(const Scalar& other) const { return type != other.type ? type < other.type : text < other.text; }
};

struct Bound {
  double value;
  bool is_exclusive;
  int rounding = 0;  // An integer past 2^53 is this much more than `value`.

  // For numbers that are compared as doubles. Past 2^53, several integers are rounded to the same.
  bool excludes_value() const { return is_exclusive || std::abs(value) >= 0x1p53; }
};

struct Pattern {
  Language narrow;
  Language wide;
  std::string_view source;  // For messages. Empty unless the author wrote it.

  Language in(Sense sense) const { return sense == Sense::narrow ? narrow : wide; }
};

struct Subschema;

// Subschemas that a value must all fit.
using Terms = std::vector<const Subschema*>;

struct Contains {
  const Subschema* item;
  CountRange count;
};

// A null pointer stands for a keyword that is absent.
struct Subschema {
  TypeSet types = TypeSet::all();
  std::optional<std::set<Scalar>> values;  // If it is set, nothing else fits.

  Terms all_of;
  std::vector<Terms> any_of;  // One of each list.
  Terms one_of;
  Terms none_of;

  std::vector<Bound> lower_bounds;
  std::vector<Bound> upper_bounds;
  std::optional<double> factor;
  std::optional<double> non_factor;

  CountRange length;
  std::vector<Pattern> patterns;

  Terms first_items;
  const Subschema* other_items = nullptr;
  const Subschema* unevaluated_items = nullptr;
  CountRange item_count;
  std::optional<Contains> contains;
  bool has_unique_items = false;

  std::vector<std::string> property_order;
  std::map<std::string, const Subschema*, std::less<>> properties;
  std::vector<std::pair<Pattern, const Subschema*>> pattern_properties;
  const Subschema* other_properties = nullptr;
  const Subschema* unevaluated_properties = nullptr;
  const Subschema* property_names = nullptr;
  std::vector<std::string> required;
  std::map<std::string, std::vector<std::string>, std::less<>> dependent_required;
  CountRange property_count;

  // Validators ignore the keywords of other drafts, and up to draft 7 whatever stands beside a `$ref`. This is then the
  // part of `all_of` that they do apply, and the wide sense is that alone.
  const Subschema* applied_part = nullptr;

  // What the author seems to want, which the output is narrowed to. One that we made up wants nothing.
  bool is_authored = false;
  TypeSet implied_types = TypeSet::none();  // A schema with `properties` admits 7, but does not ask for it.
  bool lists_properties = false;            // It has that keyword, though perhaps empty.
  bool is_arguments = false;                // It marks those of a call.
};

// Owns the subschemas and the patterns of one schema while it is compiled.
class SchemaStore {
 public:
  explicit SchemaStore(Effort& effort) : effort_(effort), languages_(effort) {}

  Effort& effort() { return effort_; }
  Languages& languages() { return languages_; }

  Subschema* add(Subschema subschema) {
    effort_.spend(100, sizeof(Subschema));
    return &subschemas_.emplace_back(std::move(subschema));
  }

  // For a schema of which parts were passed over: they now admit anything, so keeping clear of them would admit
  // nothing.
  void drop_negations() {
    for (Subschema& subschema : subschemas_) subschema.none_of.clear();
  }

  std::string_view keep_text(const std::string& text) { return *texts_.insert(text).first; }

  const Subschema* nothing() const { return &nothing_; }

  // What fits just the values that `subschema` does not.
  const Subschema* negation(const Subschema* subschema) {
    const Subschema*& known = negations_[subschema];
    if (known == nullptr) known = add({.none_of = {subschema}});
    return known;
  }

 private:
  Effort& effort_;
  Languages languages_;
  std::deque<Subschema> subschemas_;
  std::set<std::string> texts_;
  const Subschema nothing_{.types = TypeSet::none()};
  std::map<const Subschema*, const Subschema*> negations_;
};

}  // namespace gemlet::grammar
