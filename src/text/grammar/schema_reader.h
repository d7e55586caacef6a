#pragma once

#include <string_view>

#include "text/grammar/subschema.h"

namespace gemlet::grammar {

enum class Strictness {
  strict,  // A keyword that is malformed, or that cannot be enforced, is a usage error.

  // It is passed over: a client often passes on tools that others wrote. Their authors mostly mean `anyOf` by `oneOf`,
  // and it is read so.
  lenient,

  loose,  // So are patterns, formats, `not`, `if`, `contains` and dependencies.
};

// Reads the text of a JSON Schema, of any draft from 4 on, into `store`. Null if it is blank or {}.
const Subschema* read_schema(std::string_view text, Strictness strictness, SchemaStore& store);

}  // namespace gemlet::grammar
