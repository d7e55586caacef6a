// The ways in which a value can fail to fit a subschema, each as a subschema of its own. They serve `not`, `if`, and
// the other branches of a `oneOf`. Not every way is listed, which narrows the output but never lets in a wrong value.
#pragma once

#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "text/grammar/subschema.h"

namespace gemlet::grammar {

class Breaches {
 public:
  explicit Breaches(SchemaStore& store) : store_(store) {}

  struct Ways {
    Terms natural;
    Terms contrived;  // They need a key that nothing else asks for.
  };

  // For a value that fits `taken`, which must allow only one type.
  Ways of(const Subschema* avoided, const Terms& taken);

 private:
  const Terms& parts_of(const Subschema* avoided);
  const Subschema* listing_of(const Terms& terms);
  const Subschema* way_by_tag(const Terms& parts, const Terms& taken);
  const Terms& general_ways(const Subschema* part);
  void add_combination_ways(const Subschema& part, Terms& ways);
  void add_unlisted_ways(const std::set<Scalar>& values, Terms& ways);
  void add_count_ways(const Subschema& part, ValueType type, CountRange Subschema::*range, Terms& ways);
  void add_number_ways(const Subschema& part, Terms& ways);
  void add_array_ways(const Subschema& part, Terms& ways);
  void add_object_ways(const Terms& parts, const Terms& taken, Ways& ways);
  const Terms& dictionary_ways(const Subschema* part);

  // An object that has the key with such a value, or that lacks the key if `value` is nothing.
  const Subschema* with_property(std::string_view name, const Subschema* value);

  SchemaStore& store_;
  std::map<const Subschema*, Terms> parts_;
  std::map<const Subschema*, Terms> general_ways_;
  std::map<const Subschema*, Terms> dictionary_ways_;
  std::map<std::pair<std::string_view, const Subschema*>, const Subschema*> properties_;
};

}  // namespace gemlet::grammar
