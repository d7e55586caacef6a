// Multiplies out the keywords that combine subschemas.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>
#include <vector>

#include "text/grammar/breaches.h"
#include "text/grammar/subschema.h"

namespace gemlet::grammar {

class Alternatives {
 public:
  explicit Alternatives(SchemaStore& store);

  // The ways to fit all of `terms`. In each, `all_of`, `any_of`, `one_of` and `none_of` have been dealt with, and only
  // the other keywords remain to be met.
  std::vector<Terms> of(const Terms& terms);

 private:
  struct Fork {
    const Terms* options;
    bool is_exclusive;
  };

  // An alternative in the making.
  struct Draft {
    Terms pending;  // The next one is last.
    Terms taken;
    std::vector<Fork> forks;
    Terms avoided;
    bool may_contradict = false;  // Worth checking, so that it does not multiply for nothing.
    bool has_one_type = false;
  };

  // In the narrow sense, whatever fits an alternative is valid. In the wide sense, whatever is valid fits one, so that
  // finding none proves that nothing is.
  struct Search {
    Sense sense;
    int levels;   // Of arrays and objects to look into for contradictions.
    size_t most;  // It ends when it has found so many.
    std::vector<Terms> found;

    bool is_over() const { return found.size() >= most; }
  };

  // The values that an option lists for itself, or for a key that it requires.
  struct Tag {
    std::optional<std::string_view> key;
    const std::set<Scalar>* values = nullptr;

    bool excludes(const Tag& other) const;
  };

  const Tag& tag_of(const Subschema* option);
  Terms always_taken(Terms terms);

  void expand(Draft draft, Search& search);
  bool take_pending(Draft& draft, Sense sense);
  void expand_fork(Draft draft, Search& search);
  void expand_types(Draft draft, Search& search);
  void expand_with(Draft draft, const Subschema* term, Search& search);

  bool finds_none(Draft draft, Sense sense, int levels);
  bool is_empty(const Terms& terms, Sense sense, int levels);
  bool is_contradictory(const Terms& taken, Sense sense, int levels);

  SchemaStore& store_;
  Breaches breaches_;
  Terms single_types_;
  std::map<const Subschema*, Tag> tags_;
  std::map<std::tuple<Terms, Sense, int>, bool> is_empty_;
};

}  // namespace gemlet::grammar
