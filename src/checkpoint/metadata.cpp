#include "checkpoint/metadata.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/units.h"
#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

using nlohmann::json;

// Counted before parsing, because a callback that watches the depth makes nlohmann's parser quadratic.
bool nests_too_deeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= limits::kJsonDepth; ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else {
      depth += (c == '{' || c == '[') - (c == '}' || c == ']');
    }
  }
  return depth > limits::kJsonDepth;
}

}  // namespace

Metadata::Metadata(std::filesystem::path file, json&& object)
    : file_(std::move(file)), object_(std::make_shared<const json>(std::move(object))) {
  if (!object_->is_object()) refuse_damaged(file_, "its JSON is not an object");
}

Metadata Metadata::parse(const std::filesystem::path& file, std::string_view text) {
  if (text.size() > limits::kJsonBytes) refuse_damaged(file, "its JSON is over {}", format_bytes(limits::kJsonBytes));
  if (nests_too_deeply(text)) refuse_damaged(file, "its JSON is nested more than {} deep", limits::kJsonDepth);
  try {
    return {file, json::parse(text)};
  } catch (const json::exception& error) {
    const std::string_view reason = error.what();  // "[json.exception.NAME] reason"
    refuse(file, "its JSON is not valid ({}); correct it or download it again",
           printable(reason.substr(reason.find(' ') + 1)));
  }
}

Metadata Metadata::read(const std::filesystem::path& file) {
  return parse(file, read_model_text(file, limits::kJsonBytes));
}

std::vector<std::string> Metadata::keys() const {
  std::vector<std::string> names;
  for (const auto& item : object_->items()) {
    if (!item.value().is_null()) names.push_back(item.key());
  }
  return names;
}

bool Metadata::has_section(std::string_view key) const { return has(key) && find(key)->is_object(); }
bool Metadata::has_list(std::string_view key) const { return has(key) && find(key)->is_array(); }

Metadata Metadata::section(std::string_view key) const {
  static const json kEmpty = json::object();
  return to_section(key, has(key) ? find(key) : &kEmpty);
}

std::vector<Metadata> Metadata::sections(std::string_view key) const {
  std::vector<Metadata> list;
  for (const json* item : items(key)) list.push_back(to_section(key, item));
  return list;
}

int Metadata::integer(std::string_view key, Range range, std::optional<int> fallback) const {
  return fallback && !has(key) ? *fallback : static_cast<int>(to_integer(key, find(key), range));
}

uint64_t Metadata::offset(std::string_view key) const { return to_integer(key, find(key), limits::kFileOffset); }

double Metadata::number(std::string_view key, double least, double most, std::optional<double> fallback) const {
  const json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  const double real = value != nullptr && value->is_number() ? value->get<double>() : NAN;
  if (!(real >= least && real <= most)) reject(key, fmt::format("it must be a number from {} to {}", least, most));
  return real;
}

bool Metadata::flag(std::string_view key, bool fallback) const {
  const json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) reject(key, "it must be true or false");
  return value->get<bool>();
}

std::string Metadata::text(std::string_view key, std::optional<std::string_view> fallback) const {
  const json* value = find(key);
  if (value == nullptr && fallback) return std::string(*fallback);
  if (value == nullptr || !value->is_string()) reject(key, "it must be a string");
  return value->get<std::string>();
}

std::vector<int64_t> Metadata::integers(std::string_view key, Range range) const {
  std::vector<int64_t> list;
  for (const json* item : items(key)) {
    const json as_number = item->is_boolean() ? json(item->get<bool>() ? 1 : 0) : *item;
    list.push_back(to_integer(key, &as_number, range));
  }
  return list;
}

std::vector<std::string> Metadata::texts(std::string_view key) const {
  std::vector<std::string> list;
  for (const json* item : items(key)) {
    if (!item->is_string()) reject(key, "it must be a list of strings");
    list.push_back(item->get<std::string>());
  }
  return list;
}

bool Metadata::equals(std::string_view key, std::string_view json_value) const {
  return has(key) && *find(key) == json::parse(json_value);
}

void Metadata::allow_only(std::string_view key, std::initializer_list<std::string_view> values) const {
  if (!has(key)) return;
  for (const std::string_view value : values) {
    if (equals(key, value)) return;
  }
  refuse(file_, "{}, which gemlet does not implement; {}", describe(key), kReadableKinds);
}

void Metadata::reject(std::string_view key, std::string_view expectation) const {
  refuse(file_, "{}, but {}; correct the file or download it again", describe(key), expectation);
}

const json* Metadata::find(std::string_view key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

std::vector<const json*> Metadata::items(std::string_view key) const {
  const json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const json*> list;
  for (const json& item : *value) list.push_back(&item);
  return list;
}

// Through a double, which holds every range's values exactly and lets 512.0 pass for 512.
int64_t Metadata::to_integer(std::string_view key, const json* value, Range range) const {
  const double real = value != nullptr && value->is_number() ? value->get<double>() : NAN;
  const bool in_range = real >= static_cast<double>(range.least) && real <= static_cast<double>(range.most);
  if (!in_range || std::fmod(real, static_cast<double>(range.step)) != 0) {
    const std::string kind = range.step == 1 ? "a whole number" : fmt::format("a multiple of {}", range.step);
    reject(key, range.least == range.most ? fmt::format("it must be {}", range.least)
                                          : fmt::format("it must be {} from {} to {}", kind, range.least, range.most));
  }
  return static_cast<int64_t>(real);
}

Metadata Metadata::to_section(std::string_view key, const json* value) const {
  if (!value->is_object()) reject(key, "an object belongs there");
  Metadata inner = *this;
  inner.scope_ += printable(key) + ".";
  inner.object_ = {object_, value};  // Shares ownership of the whole document.
  return inner;
}

std::string Metadata::describe(std::string_view key) const {
  const json* value = find(key);
  const std::string shown = value ? value->dump(-1, ' ', true, json::error_handler_t::replace) : "missing";
  return fmt::format("{}{} is {}", scope_, printable(key), printable(shown));
}

}  // namespace gemlet
