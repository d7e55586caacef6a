// The JSON that comes with tools: schemas and arguments.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/memory_meter.h"

namespace gemlet {

using Json = nlohmann::json;

// Blank text and null give an empty object. Anything else that is no object, or that nests too deeply, is a usage
// error whose message starts with `subject`.
Json parse_object(std::string_view text, std::string_view subject);

// The most memory that the tree of this JSON text takes while it is parsed.
uint64_t tree_bytes(std::string_view text);

// The member `key` of `value`, or null if `value` has none or is no object.
const Json& member(const Json& value, std::string_view key);

// Takes "/STEP" from the front of a JSON Pointer that is the fragment of a URI, and returns the name that STEP escapes.
std::string take_pointer_step(std::string_view& pointer);

// Restates a JSON Schema in the few terms that Gemma was trained on. It describes the values to the model, and may
// allow more of them than the original:
// - `$ref` is replaced by what it points to, or by the bare type of that where it recurs or outgrows a limit;
// - `allOf` is merged, and so is an `anyOf` or `oneOf` with one real choice or only fixed strings;
//   the rest are `anyOf`;
// - a choice of null becomes `nullable`.
// Any input gives an object. What the references add to it is counted in `memory`.
Json simplify_schema(const Json& schema, MemoryMeter::Part& memory);

}  // namespace gemlet
