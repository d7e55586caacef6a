#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace gemlet::grammar {

using Schema = nlohmann::ordered_json;

// Schemas that a value must all fit.
using Terms = std::vector<const Schema*>;

// Null if `schema` lacks it or is no object.
const Schema& keyword(const Schema& schema, std::string_view name);

// Unions within intersections multiply, so the schemas of a request share an allowance of time and memory.
struct Effort {
  size_t steps = 0;
  size_t bytes = 0;
};

// The text of one JSON Schema, and the keywords in it that combine other schemas.
class SchemaDocument {
 public:
  // A client often passes on tools that others wrote, and one flaw in one of them should not cost it the whole request.
  enum class Flaws { refuse, overlook };

  // `subject` starts each message.
  SchemaDocument(std::string_view text, std::string subject, Flaws flaws, Effort& effort);

  const Schema& root() const { return root_; }

  // The ways to fit all of `terms`. In each, `$ref`, `allOf`, `anyOf`, `oneOf` and `nullable` have been dealt with, and
  // only the other keywords remain to be met.
  std::vector<Terms> alternatives(const Terms& terms);

  // Each may throw a usage error.
  void report_flaw(std::string_view flaw) const;
  void spend(size_t steps, size_t bytes = 0);

 private:
  // An alternative in the making. An array among `pending` stands for any one of its schemas.
  struct Draft {
    Terms pending;
    Terms taken;
  };

  bool complete(Draft& draft, std::vector<Draft>& others);
  void take(const Schema& term, Draft& draft);
  void branch(const Draft& draft, const Schema& term, std::vector<Draft>& others);
  const Schema* resolve(const std::string& reference);

  Schema root_;
  std::string subject_;
  Flaws flaws_;
  Effort& effort_;
};

}  // namespace gemlet::grammar
