#include "text/schema.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/numbers.h"
#include "base/utf8.h"

namespace gemlet {
namespace {

constexpr int kMaxNesting = 128;                 // Of arrays and objects in any JSON text.
constexpr int kMaxInlineDepth = 32;              // Schemas within schemas, past which references are not followed.
constexpr size_t kMaxInlinedBytes = 256 * kKiB;  // References that refer to others can grow exponentially.

bool nests_within(const Json& value, int levels) {
  if (!value.is_structured()) return true;
  return levels > 0 &&
         std::all_of(value.begin(), value.end(), [&](const Json& inner) { return nests_within(inner, levels - 1); });
}

// Removes a member of an object and returns it, or null.
Json take(Json& object, const char* key) {
  Json value = std::move(object[key]);
  object.erase(key);
  return value;
}

// Adds what `other` says to `schema`, which has the last word.
void absorb(Json& schema, Json other) {
  for (auto& [key, value] : other.get_ref<Json::object_t&>()) {
    Json& own = schema[key];
    if (own.is_null()) {
      own = std::move(value);
    } else if (key == "properties" && own.is_object() && value.is_object()) {
      own.insert(value.begin(), value.end());
    } else if (key == "required" && own.is_array() && value.is_array()) {
      own.insert(own.end(), value.begin(), value.end());
    }
  }
}

void remove_repeats(Json& list) {
  std::set<Json> seen;
  std::erase_if(list.get_ref<Json::array_t&>(), [&](const Json& entry) { return !seen.insert(entry).second; });
}

// All the strings that `choices` allow, or nothing if one of them allows anything but fixed strings.
Json fixed_strings(const Json& choices) {
  Json strings = Json::array();
  for (const Json& choice : choices) {
    const Json listed = choice.contains("const") ? Json::array({choice["const"]}) : member(choice, "enum");
    if (!listed.is_array()) return {};
    for (const Json& entry : listed) {
      if (!entry.is_string()) return {};
      strings.push_back(entry);
    }
  }
  return strings;
}

class Simplifier {
 public:
  Simplifier(const Json& root, MemoryMeter::Part& memory) : root_(root), memory_(memory), open_{&root} {}

  Json simplify(Json schema, int depth) {
    if (!schema.is_object()) return Json::object();
    schema.erase("$defs");
    schema.erase("definitions");
    if (member(schema, "properties").is_object()) {
      for (Json& property : schema["properties"]) property = simplify(std::move(property), depth + 1);
    }
    for (const char* key : {"items", "additionalProperties"}) {
      if (member(schema, key).is_object()) schema[key] = simplify(std::move(schema[key]), depth + 1);
    }

    const Json reference = take(schema, "$ref");
    Json parts = simplify_each(take(schema, "allOf"), depth + 1);
    Json choices = simplify_each(take(schema, schema.contains("anyOf") ? "anyOf" : "oneOf"), depth + 1);
    if (const Json* target = resolve(reference)) absorb(schema, inline_target(*target, depth + 1));
    for (Json& part : parts) absorb(schema, std::move(part));
    absorb_choices(schema, std::move(choices));
    if (member(schema, "required").is_array()) remove_repeats(schema["required"]);
    return schema;
  }

 private:
  Json simplify_each(Json schemas, int depth) {
    if (!schemas.is_array()) return Json::array();
    for (Json& schema : schemas) schema = simplify(std::move(schema), depth);
    return schemas;
  }

  static void absorb_choices(Json& schema, Json choices) {
    const auto is_null = [](const Json& choice) { return member(choice, "type") == "null"; };
    if (std::erase_if(choices.get_ref<Json::array_t&>(), is_null) > 0) schema["nullable"] = true;
    if (choices.size() == 1) {
      absorb(schema, std::move(choices[0]));
    } else if (Json strings = fixed_strings(choices); !strings.empty()) {
      absorb(schema, {{"type", "string"}, {"enum", std::move(strings)}});
    } else if (!choices.empty()) {
      schema["anyOf"] = std::move(choices);
    }
  }

  // Null unless the reference is a JSON Pointer to an object in this schema. Nothing is ever fetched.
  const Json* resolve(const Json& reference) const {
    const auto* text = reference.get_ptr<const std::string*>();
    if (text == nullptr || (*text != "#" && !text->starts_with("#/"))) return nullptr;
    Json::json_pointer path;
    for (auto pointer = std::string_view(*text).substr(1); !pointer.empty();) path /= take_pointer_step(pointer);
    try {
      const Json& target = root_.at(path);
      return target.is_object() ? &target : nullptr;
    } catch (const Json::exception&) {
      return nullptr;
    }
  }

  Json inline_target(const Json& target, int depth) {
    if (depth > kMaxInlineDepth || std::ranges::count(open_, &target) > 0 || !afford(target)) return bare_type(target);
    open_.push_back(&target);
    Json schema = simplify(target, depth);
    open_.pop_back();
    return schema;
  }

  bool afford(const Json& target) {
    if (inlined_bytes_ > kMaxInlinedBytes) return false;
    const std::string text = target.dump();
    inlined_bytes_ += text.size();
    if (inlined_bytes_ > kMaxInlinedBytes) return false;
    memory_.add(tree_bytes(text));
    return true;
  }

  static Json bare_type(const Json& target) {
    for (const char* type : {"object", "array", "string", "integer", "number", "boolean"}) {
      if (member(target, "type") == type) return {{"type", type}};
    }
    return target.contains("properties") ? Json{{"type", "object"}} : Json::object();
  }

  const Json& root_;
  MemoryMeter::Part& memory_;
  std::vector<const Json*> open_;  // The targets that are being inlined.
  size_t inlined_bytes_ = 0;
};

}  // namespace

Json parse_object(std::string_view text, std::string_view subject) {
  Json value;
  try {
    if (!trim(text).empty()) value = Json::parse(text);
  } catch (const Json::exception& error) {
    fail(ErrorKind::usage, "{} must be valid JSON: {}", subject,
         repair_utf8(std::string_view(error.what()).substr(0, 300)));
  }
  if (value.is_null()) return Json::object();
  if (!value.is_object())
    fail(ErrorKind::usage, "{} must be a JSON object, not a JSON {}.", subject, value.type_name());
  if (!nests_within(value, kMaxNesting)) {
    fail(ErrorKind::usage, "{} must not nest more than {} levels deep.", subject, kMaxNesting);
  }
  return value;
}

uint64_t tree_bytes(std::string_view text) {
  constexpr uint64_t kBytesPerValue = 160;  // A node of a map, and the string, array or object that it points to.
  constexpr uint64_t kCopiesOfText = 4;     // The parser has two buffers, which grow by copying.
  const auto values = std::ranges::count_if(text, [](char c) { return c == ',' || c == '[' || c == '{'; });
  return kBytesPerValue * (1 + values) + kCopiesOfText * text.size();
}

const Json& member(const Json& value, std::string_view key) {
  static const Json absent;
  const auto found = value.find(key);
  return found == value.end() ? absent : *found;
}

std::string take_pointer_step(std::string_view& pointer) {
  std::string name;
  for (pointer.remove_prefix(1); !pointer.empty() && pointer[0] != '/';) {
    const char* const start = pointer.data();
    uint8_t byte = 0;
    if (pointer.starts_with("~0") || pointer.starts_with("~1")) {
      name += pointer[1] == '0' ? '~' : '/';
      pointer.remove_prefix(2);
    } else if (*start == '%' && pointer.size() >= 3 &&
               std::from_chars(start + 1, start + 3, byte, 16).ptr == start + 3) {
      name += static_cast<char>(byte);
      pointer.remove_prefix(3);
    } else {
      name += *start;
      pointer.remove_prefix(1);
    }
  }
  return name;
}

Json simplify_schema(const Json& schema, MemoryMeter::Part& memory) {
  return Simplifier(schema, memory).simplify(schema, 0);
}

}  // namespace gemlet
