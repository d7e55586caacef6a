#include "text/grammar/schema_reader.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/ascii.h"
#include "base/fail.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "text/grammar/drafts.h"
#include "text/grammar/numbers.h"
#include "text/grammar/patterns/formats.h"
#include "text/grammar/references.h"
#include "text/grammar/terms.h"
#include "text/schema.h"

namespace gemlet::grammar {
namespace {

constexpr size_t kMaxTextBytes = kMiB;
constexpr size_t kMaxMembers = 5000;  // An object that keeps its order is searched from the start.

using Members = OrderedJson::object_t;

constexpr std::pair<std::string_view, TypeSet> kTypeNames[] = {
    {"null", ValueType::null},      {"boolean", ValueType::boolean}, {"integer", ValueType::integer},
    {"number", TypeSet::numbers()}, {"string", ValueType::string},   {"array", ValueType::array},
    {"object", ValueType::object}};

constexpr std::pair<std::string_view, ValueType> kTellingKeywords[] = {{"properties", ValueType::object},
                                                                       {"required", ValueType::object},
                                                                       {"additionalProperties", ValueType::object},
                                                                       {"patternProperties", ValueType::object},
                                                                       {"items", ValueType::array},
                                                                       {"prefixItems", ValueType::array},
                                                                       {"minLength", ValueType::string},
                                                                       {"maxLength", ValueType::string},
                                                                       {"pattern", ValueType::string}};

constexpr std::string_view kRemarks[] = {
    "contentEncoding", "contentMediaType", "contentSchema", "default", "definitions", "deprecated",
    "description",     "examples",         "readOnly",      "title",   "writeOnly"};

// It lets every string match, and every string fail to.
constexpr Pattern kOverlookedPattern = {.narrow = kAnyString, .wide = kNoString};

size_t most_members(const Json& value) {
  if (!value.is_structured()) return 0;
  size_t most = value.is_object() ? value.size() : 0;
  for (const Json& inner : value) most = std::max(most, most_members(inner));
  return most;
}

OrderedJson parse_schema(std::string_view text, const std::string& subject) {
  if (text.size() > kMaxTextBytes) {
    fail(ErrorKind::usage, "{} must not be larger than {} bytes, but has {}.", subject, kMaxTextBytes, text.size());
  }
  if (trim(text) == "true" || trim(text) == "false") return trim(text) == "true";
  const Json checked = parse_object(text, subject);
  if (most_members(checked) > kMaxMembers) {
    fail(ErrorKind::usage, "{} must not have an object of more than {} members.", subject, kMaxMembers);
  }
  return checked.empty() ? OrderedJson::object() : OrderedJson::parse(text);
}

// OpenAI's APIs take {"name": ..., "schema": ...}, alone or in a `response_format`, and people save it as it is.
const OrderedJson& without_wrapper(const OrderedJson& whole) {
  constexpr std::string_view kWrapperKeys[] = {"description", "json_schema", "name", "schema", "strict"};
  if (!whole.is_object()) return whole;
  for (const auto& [name, value] : whole.get_ref<const Members&>()) {
    if (std::ranges::count(kWrapperKeys, name) == 0 && !(name == "type" && value == "json_schema")) return whole;
  }
  if (const OrderedJson& inner = keyword(whole, "json_schema"); inner.is_object()) return without_wrapper(inner);
  return keyword(whole, "schema").is_object() ? keyword(whole, "schema") : whole;
}

SchemaDraft draft_of(const OrderedJson& schema, SchemaDraft outer = SchemaDraft::v2020) {
  const auto* uri = keyword(schema, "$schema").get_ptr<const std::string*>();
  return uri != nullptr ? find_draft(*uri).value_or(outer) : outer;
}

// How much more a number is than the double that it becomes.
int rounding_of(const OrderedJson& value) {
  if (!value.is_number_integer()) return 0;
  const __int128 exact = value.is_number_unsigned() ? __int128{value.get<uint64_t>()} : value.get<int64_t>();
  return static_cast<int>(exact - static_cast<__int128>(value.get<double>()));
}

Scalar scalar_of(const OrderedJson& value) {
  if (value.is_string()) return {ValueType::string, value.get<std::string>()};
  if (!value.is_number()) return {value.is_null() ? ValueType::null : ValueType::boolean, value.dump()};
  const double number = value.get<double>() + 0.0;  // Not -0.
  if (std::trunc(number) != number) return {ValueType::fraction, value.dump(), number};
  return {ValueType::integer, value.is_number_float() ? fmt::format("{:.0f}", number) : value.dump(), number,
          rounding_of(value)};
}

// Google's own dialect, which no validator of JSON Schema reads, writes the names of types in capitals.
bool is_googles_type(const OrderedJson& type) {
  const auto* name = type.get_ptr<const std::string*>();
  return name != nullptr && *name == upper_case(*name);
}

class SchemaReader {
 public:
  SchemaReader(const OrderedJson& root, Strictness strictness, SchemaStore& store)
      : strictness_(strictness),
        store_(store),
        references_(root, draft_of(root) <= SchemaDraft::v4 ? "id" : "$id", store.effort()) {}

  // References can chain without limit, so subschemas wait in a queue.
  const Subschema* read() {
    const Subschema* root = subschema_at(references_.root(), &*scopes_.emplace().first, SchemaDraft::v2020);
    for (; !waiting_.empty(); waiting_.pop_front()) read_current();
    if (strictness_ == Strictness::lenient) {
      for (const auto& entry : known_) settle_clash(*entry.second);
    }
    if (has_flaw_) store_.drop_negations();
    return root;
  }

 private:
  // For each dynamic anchor, the outermost of that name on the way here.
  using Scope = std::map<std::string, const Resource*>;

  struct Task {
    Location location;
    const Scope* scope;
    SchemaDraft draft;
    Subschema* subschema;
  };

  const Task& current() const { return waiting_.front(); }
  const OrderedJson& sibling(std::string_view name) const { return keyword(*current().location.value, name); }
  bool is_loose() const { return strictness_ == Strictness::loose; }

  const Subschema* subschema_at(Location location, const Scope* scope, SchemaDraft outer) {
    if (*location.value == false) return store_.nothing();
    if (!location.resource->dynamic_anchors.empty()) {
      Scope wider = *scope;
      for (const auto& anchor : location.resource->dynamic_anchors) wider.emplace(anchor.first, location.resource);
      size_t bytes = 0;
      for (const auto& entry : wider) bytes += 100 + entry.first.size();
      const auto [known, is_new] = scopes_.insert(std::move(wider));
      store_.effort().spend(bytes, is_new ? bytes : 0);
      scope = &*known;
    }
    const SchemaDraft draft = draft_of(*location.value, outer);
    store_.effort().spend(location.value->size());
    Subschema*& known = known_[{location.value, scope, draft}];
    if (known == nullptr) {
      known = store_.add({.is_authored = true});
      if (location.value->is_object()) waiting_.push_back({location, scope, draft, known});
    }
    return known;
  }

  void report_flaw(std::string_view flaw) {
    has_flaw_ = true;
    if (strictness_ != Strictness::strict) return;
    fail(ErrorKind::usage, "{} {}.", store_.effort().subject(), repair_utf8(flaw));
  }

  // Whether the keyword that is being read is well formed.
  bool expect(bool condition, std::string_view wanted, const OrderedJson& value) {
    if (!condition) report_flaw(fmt::format(R"(needs {} for "{}", but has {:.100})", wanted, name_, value.dump()));
    return condition;
  }

  // Whether a validator of the draft at hand would pass over this keyword. Draft 4 has only flags for exclusive bounds.
  bool is_foreign(std::string_view name) const {
    if (strictness_ != Strictness::strict) return false;
    if (name.starts_with("exclusiveM")) return current().draft <= SchemaDraft::v4;
    return lacks_keyword(current().draft, name);
  }

  // The author means the keywords of other drafts too, so they are enforced, but nothing may rest on them.
  void read_current() {
    Subschema& whole = *current().subschema;
    Subschema foreign{.is_authored = true};
    bool has_foreign = false;
    const OrderedJson& json = *current().location.value;
    bool constrains = false;
    std::optional<std::string_view> unknown;
    for (const auto& [name, value] : json.get_ref<const Members&>()) {
      store_.effort().spend(100);
      name_ = name;
      has_foreign |= is_foreign(name);
      Subschema& into = is_foreign(name) ? foreign : whole;
      if (read_general(value, into) || read_scalar(value, into) || read_array(value, into) ||
          read_object(value, into)) {
        constrains |= name != "format" || !value.is_string() || find_format(value.get<std::string>()) != nullptr;
      } else if (!unknown && !name.starts_with('$') && !name.starts_with("x-") && !std::ranges::count(kRemarks, name)) {
        unknown = name;
      }
      for (const auto& [telling, type] : kTellingKeywords) {
        if (name == telling && !value.is_null() && !value.is_boolean()) into.implied_types = into.implied_types | type;
      }
    }
    if (&json == references_.root().value && unknown && !constrains && !json.contains("$schema")) {
      report_flaw(fmt::format(R"(has "{:.100}", which is no keyword, and would allow any JSON. An example is no )"
                              R"(schema: write {{"type": "object", "properties": {{...}}}})",
                              *unknown));
    }
    if (has_foreign) {
      foreign.applied_part = store_.add(std::move(whole));
      foreign.all_of.insert(foreign.all_of.begin(), foreign.applied_part);
      whole = std::move(foreign);
    }
    // Validators ignore `nullable`, but a tool that is not strict means it, and the prompt tells the model so.
    if (sibling("nullable") == true && (strictness_ != Strictness::strict || is_googles_type(sibling("type")))) {
      const Terms options = {store_.add(std::move(whole)), store_.add({.types = ValueType::null})};
      whole = {.any_of = {options}};
    }
  }

  // Keywords that leave no value would take an argument away from the model. Then the listed values alone are kept, or
  // else the type.
  void settle_clash(Subschema& subschema) {
    Terms terms = {&subschema};
    for (size_t next = 0; next < terms.size(); ++next) {
      for (const Subschema* part : terms[next]->all_of) {
        store_.effort().spend(terms.size());
        if (std::ranges::count(terms, part) == 0) terms.push_back(part);
      }
    }
    if (std::ranges::count(terms, store_.nothing()) > 0) return;
    const auto listing = std::ranges::find_if(terms, [](const Subschema* term) { return term->values.has_value(); });
    if (listing != terms.end()) {
      if (*listing == &subschema || !listed_values(terms, Sense::narrow, store_, 1)->empty()) return;
      subschema = {.values = (*listing)->values, .is_authored = true};
    } else {
      const Language language = string_language(terms, Sense::narrow, store_);
      if (language == kAnyString || can_be_written(language, count_range(terms, &Subschema::length))) return;
      subschema = {.types = offered_types(terms), .is_authored = true};
    }
    has_flaw_ = true;
  }

  bool can_be_written(Language language, CountRange length) try {
    if (length == CountRange()) return !store_.languages().is_empty(language);
    return StringRule(store_.languages().automaton(language), length, true, store_.effort()).is_viable({});
  } catch (const PatternError&) {
    return false;
  }

  // Each of these four returns whether the keyword is among its own.
  bool read_general(const OrderedJson& value, Subschema& into) {
    if (name_ == "type") {
      into.types = types(value);
    } else if (name_ == "const") {
      into.all_of.push_back(listed({&value}));
    } else if (name_ == "enum") {
      std::vector<const OrderedJson*> values;
      for (const OrderedJson& entry : value) values.push_back(&entry);
      if (expect(value.is_array(), "a list", value)) into.all_of.push_back(listed(values));
    } else if (name_ == "$ref" || name_ == "$dynamicRef" || name_ == "$recursiveRef") {
      const Subschema* target = referent(value);
      if (target != nullptr) into.all_of.insert(into.all_of.begin(), target);
      if (name_ == "$ref" && current().draft <= SchemaDraft::v7) into.applied_part = target;
    } else if (name_ == "allOf") {
      for (const Subschema* part : inner_list(value)) into.all_of.push_back(part);
    } else if (name_ == "oneOf" && strictness_ == Strictness::strict) {
      into.one_of = options(value);
    } else if (name_ == "anyOf" || name_ == "oneOf") {
      if (Terms list = options(value); !list.empty()) into.any_of.push_back(std::move(list));
    } else if (name_ == "not") {
      if (const Subschema* avoided = is_loose() ? nullptr : inner(value)) into.none_of.push_back(avoided);
    } else if (name_ == "if") {
      if (const Subschema* condition = is_loose() ? nullptr : inner(value)) add_condition(condition, into);
    } else if (name_ == "nullable") {
      expect(value.is_boolean(), "true or false", value);
    } else if (name_ == "extends" || name_ == "disallow" || name_ == "divisibleBy") {
      if (current().draft != SchemaDraft::v3) return false;
      report_flaw(fmt::format(R"(has "{}", of draft 3. Use draft 4 or a later one)", name_));
    } else {
      return name_ == "then" || name_ == "else";
    }
    return true;
  }

  bool read_scalar(const OrderedJson& value, Subschema& into) {
    if (name_ == "minimum" || name_ == "exclusiveMinimum") {
      add_bound(value, "exclusiveMinimum", into.lower_bounds);
    } else if (name_ == "maximum" || name_ == "exclusiveMaximum") {
      add_bound(value, "exclusiveMaximum", into.upper_bounds);
    } else if (name_ == "multipleOf") {
      const bool is_usable = value.is_number() && NumberRule::takes_factor(value.get<double>());
      if (expect(is_usable, "a positive number of at most 18 decimals", value)) into.factor = value.get<double>();
    } else if (name_ == "pattern") {
      if (expect(value.is_string(), "a string", value)) into.patterns.push_back(pattern(value.get<std::string>()));
    } else if (name_ == "format") {
      if (expect(value.is_string(), "a string", value)) add_format(value.get<std::string>(), into);
    } else {
      return read_count(value, "Length", into.length);
    }
    return true;
  }

  bool read_array(const OrderedJson& value, Subschema& into) {
    if (name_ == "prefixItems" || (name_ == "items" && value.is_array())) {  // The second is up to draft 2019-09.
      if (expect(into.first_items.empty(), "just one list of first items", value)) into.first_items = inner_list(value);
    } else if (name_ == "items" || name_ == "additionalItems") {
      if (name_ == "items" || sibling("items").is_array()) into.other_items = inner(value);
    } else if (name_ == "unevaluatedItems") {
      into.unevaluated_items = is_loose() ? nullptr : inner(value);
    } else if (name_ == "uniqueItems") {
      into.has_unique_items = expect(value.is_boolean(), "true or false", value) && value == true;
    } else if (name_ == "contains") {
      add_contains(/*with_counts=*/is_foreign("contains") == is_foreign("minContains"), into);
    } else if (CountRange checked; read_count(value, "Contains", checked)) {
      if (is_foreign(name_) && !sibling("contains").is_null()) add_contains(/*with_counts=*/true, into);
    } else {
      return read_count(value, "Items", into.item_count);
    }
    return true;
  }

  void add_contains(bool with_counts, Subschema& into) {
    name_ = "contains";
    const Subschema* item = is_loose() ? nullptr : inner(sibling(name_));
    CountRange count{.min = with_counts && !sibling("minContains").is_null() ? 0U : 1U};
    for (const char* name : {"minContains", "maxContains"}) {
      name_ = name;
      if (with_counts && !sibling(name).is_null()) read_count(sibling(name), "Contains", count);
    }
    if (item != nullptr) into.contains = {item, count};
  }

  bool read_object(const OrderedJson& value, Subschema& into) {
    if (name_ == "properties") {
      into.lists_properties = value.is_object();
      for (const auto& [key, schema] : members(value)) add_property(key, inner_or_any(schema), into);
    } else if (name_ == "patternProperties") {
      for (const auto& [key, schema] : members(value)) {
        into.pattern_properties.emplace_back(pattern(key), inner_or_any(schema));
      }
    } else if (name_ == "additionalProperties") {
      into.other_properties = inner(value);
    } else if (name_ == "unevaluatedProperties") {
      into.unevaluated_properties = inner(value);
    } else if (name_ == "propertyNames") {
      into.property_names = inner(value);
    } else if (name_ == "required") {
      into.required = names(value);
    } else if (name_ == "dependentRequired" || name_ == "dependentSchemas" || name_ == "dependencies") {
      for (const auto& [key, demand] : members(value)) add_dependency(key, demand, into);
    } else {
      return read_count(value, "Properties", into.property_count);
    }
    return true;
  }

  bool read_count(const OrderedJson& value, std::string_view noun, CountRange& range) {
    const bool is_min = name_.starts_with("min");
    if (!(is_min || name_.starts_with("max")) || name_.substr(3) != noun) return false;
    const double count = value.is_number() ? value.get<double>() : -1;
    if (expect(count >= 0 && std::trunc(count) == count, "a whole number from 0", value)) {
      const auto limited = static_cast<uint32_t>(std::min<double>(count, CountRange().max));
      range = range & (is_min ? CountRange{.min = limited} : CountRange{.max = limited});
    }
    return true;
  }

  const Subschema* inner(const OrderedJson& value) {
    if (!expect(value.is_object() || value.is_boolean(), "a schema", value)) return nullptr;
    return subschema_at(references_.within(*current().location.resource, value), current().scope, current().draft);
  }

  const Subschema* inner_or_any(const OrderedJson& value) {
    const Subschema* found = inner(value);
    return found != nullptr ? found : store_.add({});
  }

  Terms inner_list(const OrderedJson& value) {
    Terms list;
    if (!expect(value.is_array(), "a list of schemas", value)) return list;
    for (const OrderedJson& entry : value) list.push_back(inner_or_any(entry));
    return list;
  }

  Terms options(const OrderedJson& value) {
    return expect(!value.empty(), "a list of schemas", value) ? inner_list(value) : Terms();
  }

  const Members& members(const OrderedJson& value) {
    static const Members none;
    return expect(value.is_object(), "an object", value) ? value.get_ref<const Members&>() : none;
  }

  std::vector<std::string> names(const OrderedJson& value) {
    std::vector<std::string> found;
    if (!expect(value.is_array(), "a list of names", value)) return found;
    for (const OrderedJson& name : value) {
      if (!expect(name.is_string(), "a list of names", name)) continue;
      found.push_back(name.get<std::string>());
      store_.effort().spend(20, sizeof(std::string) + found.back().size());
    }
    return found;
  }

  TypeSet types(const OrderedJson& value) {
    if (!expect(!value.empty() && !value.is_object(), "a name or a list of names", value)) return TypeSet::all();
    const auto same_letter = [](char any_case, char lower) { return (any_case | 0x20) == lower; };
    TypeSet found = TypeSet::none();
    for (const OrderedJson& name : value) {  // A lone value iterates over itself.
      const std::string given = name.is_string() ? name.get<std::string>() : name.dump();
      const auto* known = std::ranges::find_if(
          kTypeNames, [&](const auto& type) { return std::ranges::equal(given, type.first, same_letter); });
      if (known == std::end(kTypeNames)) {
        report_flaw(fmt::format(
            R"(has the unknown type "{:.100}". Use object, array, string, number, integer, boolean or null)", given));
        return TypeSet::all();
      }
      found = found | known->second;
    }
    return found;
  }

  // What only these values fit.
  const Subschema* listed(const std::vector<const OrderedJson*>& values) {
    std::set<Scalar> scalars;
    Terms choices;
    for (const OrderedJson* value : values) {
      if (value->is_structured()) {
        choices.push_back(exactly(*value));
      } else {
        // The parser has rounded an integer of more than 64 bits, and its digits are lost.
        const bool is_exact = !value->is_number_float() || std::abs(value->get<double>()) < 0x1p63;
        expect(is_exact, "numbers within 64 bits", *value);
        store_.effort().spend(100, 100 + scalars.insert(scalar_of(*value)).first->text.size());
      }
    }
    if (choices.empty() || !scalars.empty()) choices.push_back(store_.add({.values = std::move(scalars)}));
    return choices.size() == 1 ? choices[0] : store_.add({.any_of = {choices}});
  }

  const Subschema* exactly(const OrderedJson& value) {
    Subschema exact{.types = value.is_array() ? ValueType::array : ValueType::object};
    if (value.is_array()) {
      for (const OrderedJson& item : value) exact.first_items.push_back(listed({&item}));
      exact.item_count = {static_cast<uint32_t>(value.size()), static_cast<uint32_t>(value.size())};
    } else {
      for (const auto& [key, entry] : value.get_ref<const Members&>()) add_property(key, listed({&entry}), exact);
      exact.required = exact.property_order;
      exact.other_properties = store_.nothing();
    }
    return store_.add(std::move(exact));
  }

  void add_property(const std::string& key, const Subschema* value, Subschema& into) {
    store_.effort().spend(50, 150 + 2 * key.size());
    into.property_order.push_back(key);
    into.properties.emplace(key, value);
  }

  const Subschema* referent(const OrderedJson& value) {
    if (!expect(value.is_string(), "a string", value)) return nullptr;
    const auto& reference = value.get_ref<const std::string&>();
    std::optional<Location> target = references_.resolve(reference, *current().location.resource);
    if (!target) {
      report_flaw(fmt::format(R"(has a "{}" to "{:.100}", which is no schema within it. Write "#/$defs/NAME")", name_,
                              reference));
      return nullptr;
    }
    const std::string anchor(fragment_of(reference));
    const auto outermost = current().scope->find(anchor);
    if (name_ != "$ref" && target->resource->dynamic_anchors.contains(anchor) && outermost != current().scope->end()) {
      target = {outermost->second->dynamic_anchors.at(anchor), outermost->second};
    }
    return subschema_at(*target, current().scope, current().draft);
  }

  void add_condition(const Subschema* condition, Subschema& into) {
    Subschema met{.all_of = {condition}};
    Subschema unmet{.none_of = {condition}};
    for (const auto& [name, branch] : {std::pair("then", &met), std::pair("else", &unmet)}) {
      name_ = name;
      if (current().location.value->contains(name)) branch->all_of.push_back(inner_or_any(sibling(name)));
    }
    into.any_of.push_back({store_.add(std::move(met)), store_.add(std::move(unmet))});
  }

  // Either the key is absent, or it is there with what it demands.
  void add_dependency(const std::string& key, const OrderedJson& demand, Subschema& into) {
    if (is_loose()) return;
    if (name_ == "dependentRequired" || (name_ == "dependencies" && demand.is_array())) {
      for (std::string& name : names(demand)) into.dependent_required[key].push_back(std::move(name));
      return;
    }
    Subschema present{.types = ValueType::object, .all_of = {inner_or_any(demand)}, .required = {key}};
    Subschema absent;
    add_property(key, store_.nothing(), absent);
    into.any_of.push_back({store_.add(std::move(absent)), store_.add(std::move(present))});
  }

  // Draft 4 has a flag where later ones have a second bound.
  void add_bound(const OrderedJson& value, std::string_view exclusive, std::vector<Bound>& bounds) {
    if ((name_ == exclusive && value.is_boolean()) || !expect(value.is_number(), "a number", value)) return;
    const OrderedJson& flag = sibling(exclusive);
    const bool is_flagged = flag == true || (is_foreign(exclusive) && flag.is_number() && flag != 0);
    bounds.push_back({value.get<double>(), name_ == exclusive || is_flagged, rounding_of(value)});
  }

  Language language(const std::string& text, Sense sense) {
    const auto key = std::pair(text, sense);
    store_.effort().spend(text.size());
    if (const auto found = languages_.find(key); found != languages_.end()) return found->second;
    return languages_[key] = store_.languages().containing(parse_regex(text, sense, store_.effort()));
  }

  Pattern overlooked() {
    has_flaw_ = true;
    return kOverlookedPattern;
  }

  Pattern pattern(const std::string& text) {
    if (is_loose()) return kOverlookedPattern;
    const Effort::Patterns patterns(store_.effort(), {text});
    try {
      const Pattern both{language(text, Sense::narrow), language(text, Sense::wide), store_.keep_text(text)};
      store_.languages().automaton(both.narrow);  // Now, while a refusal can still name it.
      // Such as "/^a$/", which would take an argument away from the model.
      return strictness_ == Strictness::lenient && store_.languages().is_empty(both.wide) ? overlooked() : both;
    } catch (const PatternError& error) {
      report_flaw(fmt::format(R"(has "{:.100}" for "{}", which cannot be enforced: it {})", text, name_, error.what()));
      return kOverlookedPattern;
    }
  }

  void add_format(const std::string& name, Subschema& into) {
    // Where a tool lists its values, the format is a mere label.
    const bool is_label = strictness_ == Strictness::lenient && sibling("enum").is_array();
    const Format* format = is_loose() || is_label ? nullptr : find_format(name);
    if (format == nullptr) return;
    into.patterns.push_back({language(format->narrow, Sense::narrow), language(format->wide, Sense::wide)});
    into.implied_types = into.implied_types | ValueType::string;
    into.length = into.length & CountRange{.max = format->max_length};
  }

  const Strictness strictness_;
  SchemaStore& store_;
  const References references_;

  std::set<Scope> scopes_;
  std::map<std::tuple<const OrderedJson*, const Scope*, SchemaDraft>, Subschema*> known_;
  std::map<std::pair<std::string, Sense>, Language> languages_;
  std::deque<Task> waiting_;
  bool has_flaw_ = false;
  std::string_view name_;  // Of the keyword that is being read.
};

}  // namespace

const Subschema* read_schema(std::string_view text, Strictness strictness, SchemaStore& store) {
  if (text.size() <= kMaxTextBytes) store.effort().hold(2 * tree_bytes(text));
  const OrderedJson whole = parse_schema(text, store.effort().subject());
  const OrderedJson& root = without_wrapper(whole);
  return root.empty() ? nullptr : SchemaReader(root, strictness, store).read();
}

}  // namespace gemlet::grammar
