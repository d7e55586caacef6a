#include "text/tool_syntax.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/ascii.h"
#include "base/fail.h"
#include "text/markers.h"
#include "text/schema.h"

namespace gemlet {
namespace {

// The template quotes the keys of objects in a schema, and no others.
enum class Keys { bare, quoted };

// The parser rounds an integer beyond 64 bits, so those pass through it as strings that start with this noncharacter.
constexpr std::string_view kLongInteger = "\uFFFF";

using Member = Json::object_t::value_type;

// The members of an object by name, ignoring case. Anything else has none.
std::vector<const Member*> sorted_members(const Json& value) {
  if (!value.is_object()) return {};
  std::vector<const Member*> members;
  for (const Member& entry : value.get_ref<const Json::object_t&>()) members.push_back(&entry);
  std::ranges::stable_sort(members, [](const Member* a, const Member* b) {
    const auto fold = [](char c) { return static_cast<uint8_t>(lower_case(c)); };
    return std::ranges::lexicographical_compare(a->first, b->first, {}, fold, fold);
  });
  return members;
}

// The commas between the entries of one list or object.
class Entries {
 public:
  explicit Entries(PromptWriter& out) : out_(out) {}

  PromptWriter& next() { return out_.text(std::exchange(separator_, ",")); }
  PromptWriter& next(std::string_view key) { return next().text(key).text(":"); }

 private:
  PromptWriter& out_;
  std::string_view separator_;
};

PromptWriter& write_string(PromptWriter& out, std::string_view text) {
  return out.marker(kQuote).text(text).marker(kQuote);
}

// As Python prints it: the shortest digits that give the value back, and never looking like an integer.
std::string format_real(double value) {
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

void write_value(PromptWriter& out, const Json& value, Keys keys = Keys::quoted) {
  if (value.is_object()) {
    Entries entries(out.text("{"));
    for (const Member* entry : sorted_members(value)) {
      keys == Keys::bare ? entries.next(entry->first) : write_string(entries.next(), entry->first).text(":");
      write_value(out, entry->second, keys);
    }
    out.text("}");
  } else if (value.is_array()) {
    Entries entries(out.text("["));
    for (const Json& entry : value) write_value(entries.next(), entry, keys);
    out.text("]");
  } else if (value.is_string()) {
    const std::string_view text = value.get_ref<const std::string&>();
    text.starts_with(kLongInteger) ? out.text(text.substr(kLongInteger.size())) : write_string(out, text);
  } else {
    out.text(value.is_number_float() ? format_real(value.get<double>()) : value.dump());
  }
}

bool is_filled_list(const Json& value) { return value.is_array() && !value.empty(); }
bool is_filled_object(const Json& value) { return value.is_object() && !value.empty(); }

// A type name or a list of them, in capitals.
Json in_capitals(Json type) {
  for (Json& name : type) {  // A lone value iterates over itself.
    if (auto* text = name.get_ptr<std::string*>()) *text = upper_case(*text);
  }
  return type;
}

// The types that a schema states, or else the one that its other keywords imply. A list, in capitals.
Json types_of(const Json& schema) {
  const Json& type = member(schema, "type");
  if (type.is_array()) return in_capitals(type);
  if (type.is_string()) return Json::array({in_capitals(type)});
  if (schema.contains("properties")) return Json::array({"OBJECT"});
  if (schema.contains("items")) return Json::array({"ARRAY"});
  const Json& listed = member(schema, "enum");
  const Json& example = is_filled_list(listed) ? listed[0] : member(schema, "const");
  return example.is_string() ? Json::array({"STRING"}) : Json::array();
}

void write_schema(PromptWriter& out, const Json& schema);

void write_properties(PromptWriter& out, const Json& properties) {
  Entries entries(out.text("{"));
  for (const Member* property : sorted_members(properties))
    write_schema(entries.next(property->first), property->second);
  out.text("}");
}

void write_required(Entries& entries, const Json& schema) {
  const Json& required = member(schema, "required");
  if (is_filled_list(required)) write_value(entries.next("required"), required);
}

// Unlike other schemas, that of an array's items keeps all its keywords.
void write_items(PromptWriter& out, const Json& items) {
  Entries entries(out.text("{"));
  for (const Member* entry : sorted_members(items)) {
    const auto& [key, value] = *entry;
    if (value.is_null()) continue;
    if (key == "properties") {
      write_properties(entries.next(key), value);
    } else {
      write_value(entries.next(key), key == "type" ? in_capitals(value) : value);
    }
  }
  out.text("}");
}

void write_choices(Entries& entries, const Json& schema) {
  const Json& choices = member(schema, "anyOf");
  if (!is_filled_list(choices)) return;
  PromptWriter& out = entries.next("anyOf");
  Entries list(out.text("["));
  for (const Json& choice : choices) write_schema(list.next(), choice);
  out.text("]");
}

void write_schema(PromptWriter& out, const Json& schema) {
  Json types = types_of(schema);
  const bool lists_null = types.size() > 1 && std::erase(types.get_ref<Json::array_t&>(), "NULL") > 0;
  const auto allows = [&](const char* type) { return std::find(types.begin(), types.end(), type) != types.end(); };
  const auto* description = member(schema, "description").get_ptr<const std::string*>();
  const Json& listed = member(schema, "enum");
  const Json& items = member(schema, "items");

  Entries entries(out.text("{"));
  write_choices(entries, schema);
  if (description != nullptr && !description->empty()) write_string(entries.next("description"), *description);
  if (allows("STRING") && is_filled_list(listed)) write_value(entries.next("enum"), listed);
  if (allows("ARRAY") && is_filled_object(items)) write_items(entries.next("items"), items);
  if (lists_null || member(schema, "nullable") == true) entries.next("nullable").text("true");
  if (allows("OBJECT")) {
    write_properties(entries.next("properties"), member(schema, "properties"));
    write_required(entries, schema);
  }
  if (!types.empty()) write_value(entries.next("type"), types.size() == 1 ? types[0] : types);
  out.text("}");
}

// Arguments are always an object, whatever the schema says.
void write_parameters(PromptWriter& out, const Json& schema) {
  const Json& properties = member(schema, "properties");
  Entries entries(out.text("{"));
  if (is_filled_object(properties)) {
    write_properties(entries.next("properties"), properties);
  } else {
    write_choices(entries, schema);
  }
  write_required(entries, schema);
  write_string(entries.next("type"), "OBJECT").text("}");
}

std::string with_long_integers_quoted(std::string_view json) {
  constexpr size_t kDigitsThatFit = 18;
  std::string quoted;
  for (bool in_string = false; !json.empty();) {
    const size_t size = in_string ? 1 + (json[0] == '\\' ? 1 : 0) : json.find_first_not_of("+-.0123456789Ee");
    const std::string_view piece = json.substr(0, std::max<size_t>(size, 1));
    const bool is_long = piece.size() > kDigitsThatFit && piece.find_first_of(".Ee") == piece.npos;
    quoted += is_long ? fmt::format("\"{}{}\"", kLongInteger, piece) : std::string(piece);
    in_string ^= piece == "\"";
    json.remove_prefix(piece.size());
  }
  return quoted;
}

std::optional<Json> as_object(std::string_view text) {
  try {
    Json arguments = parse_object(text, "The arguments");
    const std::string exact = with_long_integers_quoted(text);
    return exact == text ? arguments : parse_object(exact, "The arguments");
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

void write_declaration(PromptWriter& out, const Tool& tool) {
  MemoryMeter::Part trees(out.memory(), 2 * tree_bytes(tool.parameters));  // As given, and simplified.
  const Json parameters = parse_object(tool.parameters, fmt::format("The parameters of the tool \"{}\"", tool.name));
  Entries entries(out.marker(kToolOpen).text("declaration:").text(tool.name).text("{"));
  write_string(entries.next("description"), tool.description);
  if (!parameters.empty()) write_parameters(entries.next("parameters"), simplify_schema(parameters, trees));
  out.text("}").marker(kToolClose);
}

void write_call(PromptWriter& out, const ToolCall& call) {
  const MemoryMeter::Part trees(out.memory(), 2 * tree_bytes(call.arguments));
  out.marker(kCallOpen).text("call:").text(call.name);
  if (const std::optional<Json> arguments = as_object(call.arguments)) {
    write_value(out, *arguments, Keys::bare);
  } else {
    out.text(call.arguments);
  }
  out.marker(kCallClose);
}

void write_result(PromptWriter& out, std::string_view function, std::string_view result) {
  out.marker(kResultOpen).text("response:").text(function).text("{value:");
  write_string(out, result).text("}").marker(kResultClose);
}

}  // namespace gemlet
