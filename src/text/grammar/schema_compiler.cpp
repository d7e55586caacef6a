#include "text/grammar/schema_compiler.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "base/fail.h"
#include "text/grammar/keywords.h"
#include "text/grammar/schema_document.h"
#include "text/utf8.h"

namespace gemlet::grammar {
namespace {

// The term that marks the arguments of a call.
const Schema& arguments_term() {
  static const Schema term = {{"type", "object"}};
  return term;
}

// A schema that only `value`, an array or an object, fits.
Schema schema_of(const Schema& value) {
  Schema schema = Schema::object();
  if (value.is_array()) {
    for (const Schema& item : value) schema["prefixItems"].push_back(Schema::object({{"const", item}}));
    schema["minItems"] = value.size();
    schema["maxItems"] = value.size();
  } else {
    for (const auto& entry : value.get_ref<const Schema::object_t&>()) {
      schema["properties"][entry.first]["const"] = entry.second;
      schema["required"].push_back(entry.first);
    }
    schema["additionalProperties"] = false;
  }
  return schema;
}

// Draft 7 and those before it list the first items under `items`.
const Schema& first_items(const Schema& term) {
  const Schema& items = keyword(term, "items");
  return items.is_array() ? items : keyword(term, "prefixItems");
}

const Schema& item_schema(const Schema& term, size_t index) {
  const Schema& first = first_items(term);
  if (first.is_array() && index < first.size()) return first[index];
  return keyword(term, keyword(term, "items").is_array() ? "additionalItems" : "items");
}

// No pattern is matched. A lone one, as for a typed dictionary, is taken to cover every key.
const Schema& extra_schema(const Schema& term) {
  static const Schema anything = true;
  const Schema& patterns = keyword(term, "patternProperties");
  if (!patterns.is_object() || patterns.empty()) return keyword(term, "additionalProperties");
  return patterns.size() == 1 ? patterns.front() : anything;
}

const Schema& property_schema(const Schema& term, std::string_view name) {
  const Schema& declared = keyword(keyword(term, "properties"), name);
  return declared.is_null() ? extra_schema(term) : declared;
}

// Keys that nobody declared are valid unless forbidden, but seldom wanted unless invited. An empty `properties` means
// "none" for a tool, and elsewhere mostly "any".
bool invites_extra_keys(const Terms& terms) {
  const bool is_arguments = std::ranges::count(terms, &arguments_term()) > 0;
  const auto invites = [](const Schema* term) { return !extra_schema(*term).is_null(); };
  const auto declares = [&](const Schema* term) {
    const Schema& properties = keyword(*term, "properties");
    return properties.is_object() && (is_arguments || !properties.empty());
  };
  return std::ranges::any_of(terms, invites) || std::ranges::none_of(terms, declares);
}

struct PropertyNames {
  std::vector<std::string_view> in_order;
  std::set<std::string_view> required;
};

PropertyNames property_names(const Terms& terms, SchemaDocument& document) {
  PropertyNames names;
  std::set<std::string_view> seen;
  const auto add = [&](std::string_view name) {
    document.spend(20);
    if (seen.insert(name).second) names.in_order.push_back(name);
  };
  for (const Schema* term : terms) {
    if (const auto* properties = keyword(*term, "properties").get_ptr<const Schema::object_t*>()) {
      for (const auto& entry : *properties) add(entry.first);
    }
  }
  for (const Schema* term : terms) {
    for (const Schema& entry : keyword(*term, "required")) {
      if (const auto* name = entry.get_ptr<const std::string*>()) add(*names.required.insert(*name).first);
    }
  }
  return names;
}

// Adds the choices of one document to a grammar. Each set of terms is compiled once, which is what ends recursion.
class Compiler {
 public:
  Compiler(SchemaDocument& document, Grammar& grammar) : document_(document), grammar_(grammar) {}

  ChoiceId compile(Terms terms) {
    const ChoiceId root = choice_for(std::move(terms));
    for (; !waiting_.empty(); waiting_.pop_front()) {
      Choice choice;
      for (const Terms& alternative : document_.alternatives(waiting_.front()->first)) add_rules(alternative, choice);
      grammar_.choices[waiting_.front()->second] = std::move(choice);
    }
    return root;
  }

 private:
  using Known = std::map<Terms, ChoiceId>;

  ChoiceId choice_for(Terms terms) {
    std::erase_if(terms, [](const Schema* term) { return !term->is_object() && *term != false; });
    const auto [entry, is_new] = known_.emplace(std::move(terms), static_cast<ChoiceId>(grammar_.choices.size()));
    if (is_new) {
      document_.spend(1, sizeof(Choice) + sizeof(Known::value_type) + entry->first.size() * sizeof(void*));
      grammar_.choices.emplace_back();
      waiting_.push_back(&*entry);
    }
    return entry->second;
  }

  // The choice for a part of a value, given how to find its schema in each term.
  template <class Select>
  ChoiceId inner_choice(const Terms& terms, Select select) {
    Terms inner;
    for (const Schema* term : terms) {
      document_.spend(term->size() + keyword(*term, "properties").size(), sizeof(PropertyRule));
      inner.push_back(&select(*term));
    }
    return choice_for(std::move(inner));
  }

  template <class Form>
  void add(Form form, Choice& choice) {
    document_.spend(1, sizeof(Rule));
    choice.rules.push_back({std::move(form)});
  }

  void add_word(std::string spelling, uint32_t meaning, Words& words) {
    document_.spend(1, sizeof(Word) + spelling.size());
    words.push_back({std::move(spelling), meaning});
  }

  void add_rules(const Terms& terms, Choice& choice) {
    TypeSet types = stated_types(terms, document_);
    if (const std::optional<Terms> values = listed_values(terms, document_)) {
      add_listed(*values, terms, types, choice);
      return;
    }
    if (types == TypeSet::all()) types = implied_types(terms);
    if (types.has(ValueType::null)) add(LiteralRule{{{"null"}}}, choice);
    if (types.has(ValueType::boolean)) add(LiteralRule{{{"false"}, {"true"}}}, choice);
    if (types.has(ValueType::integer)) add(number_rule(terms, types), choice);
    if (types.has(ValueType::string)) add(StringRule{count_range(terms, "minLength", "maxLength")}, choice);
    if (types.has(ValueType::array)) add(array_rule(terms), choice);
    if (types.has(ValueType::object)) add(object_rule(terms), choice);
  }

  // A listed value must fit the other keywords too.
  void add_listed(const Terms& values, const Terms& terms, TypeSet types, Choice& choice) {
    const CountRange length = count_range(terms, "minLength", "maxLength");
    const NumberRule numbers = number_rule(terms, TypeSet::all());
    LiteralRule literals;
    for (const Schema* value : values) {
      if (!types.has(type_of(*value))) continue;
      if (value->is_structured()) {
        add_structure(*value, terms, choice);
      } else if (const auto* text = value->get_ptr<const std::string*>()) {
        document_.spend(text->size());
        const size_t size = count_characters(*text);
        if (size >= length.min && size <= length.max) add_word(in_quotes(*text, grammar_.notation), 0, literals.values);
      } else if (!value->is_number() || numbers.admits(value->get<double>())) {
        add_word(value->dump(), 0, literals.values);
      }
    }
    std::sort(literals.values.begin(), literals.values.end());
    add(std::move(literals), choice);
  }

  void add_structure(const Schema& value, Terms terms, Choice& choice) {
    Schema& exact = exact_schemas_[&value];
    if (exact.is_null()) {
      const size_t searches = value.is_object() ? value.size() * value.size() : 0;
      document_.spend(searches, sizeof(Schema) * (value.dump().size() + 12 * value.size()));  // A copy, in wrappers.
      exact = schema_of(value);
    }
    terms.push_back(&exact);
    value.is_array() ? add(array_rule(terms), choice) : add(object_rule(terms), choice);
  }

  ArrayRule array_rule(const Terms& terms) {
    const auto item = [&](size_t index) {
      return inner_choice(
          terms, [&](const Schema& term) -> auto& { return item_schema(term, index); });
    };
    size_t listed = 0;
    for (const Schema* term : terms) listed = std::max(listed, first_items(*term).size());

    ArrayRule rule{.count = count_range(terms, "minItems", "maxItems")};
    for (size_t index = 0; index < listed; ++index) rule.first_items.push_back(item(index));
    rule.other_items = item(listed);
    return rule;
  }

  ObjectRule object_rule(const Terms& terms) {
    ObjectRule rule{.count = count_range(terms, "minProperties", "maxProperties")};
    const PropertyNames names = property_names(terms, document_);
    for (const std::string_view name : names.in_order) {
      add_key(name, rule);
      PropertyRule property{inner_choice(
          terms, [&](const Schema& term) -> auto& { return property_schema(term, name); })};
      if (names.required.contains(name)) property.turn = rule.required++;
      rule.properties.push_back(property);
    }
    std::sort(rule.keys.begin(), rule.keys.end());
    std::sort(rule.declared.begin(), rule.declared.end());
    if (invites_extra_keys(terms) || rule.count.min > rule.properties.size()) {
      rule.extra = inner_choice(terms, extra_schema);
    }
    return rule;
  }

  void add_key(std::string_view name, ObjectRule& rule) {
    const auto index = static_cast<uint32_t>(rule.properties.size());
    add_word(in_quotes(name, grammar_.notation) + ':', index, rule.keys);
    if (grammar_.notation == Notation::gemma && may_stand_bare(name))
      add_word(std::string(name) + ':', index, rule.keys);
    rule.declared.push_back(KeyHash::of(escape(name, grammar_.notation)));
  }

  SchemaDocument& document_;
  Grammar& grammar_;
  Known known_;
  std::deque<const Known::value_type*> waiting_;
  std::map<const Schema*, Schema> exact_schemas_;
};

ChoiceId compile_arguments(std::string_view schema, std::string_view tool, Grammar& grammar, Effort& effort) {
  static const Schema no_arguments = {{"additionalProperties", false}};
  SchemaDocument document(schema, fmt::format("The schema of the tool \"{}\"", repair_utf8(tool)),
                          SchemaDocument::Flaws::overlook, effort);
  const Schema* root = document.root().empty() ? &no_arguments : &document.root();
  return Compiler(document, grammar).compile({&arguments_term(), root});
}

}  // namespace

Grammar compile_answer(std::string_view schema) {
  Effort effort;
  SchemaDocument document(schema, "The schema", SchemaDocument::Flaws::refuse, effort);
  Grammar grammar{.notation = Notation::json};
  grammar.root = Compiler(document, grammar).compile({&document.root()});
  grammar.measure();
  if (!grammar.fits(grammar.root, 0)) {
    fail(ErrorKind::usage,
         "No answer can fit the schema: it contradicts itself, or needs more than {} levels of nesting or a number of "
         "more than 20 digits.",
         kMaxValueDepth);
  }
  return grammar;
}

Grammar compile_calls(std::span<const Tool* const> tools) {
  Effort effort;
  Grammar grammar{.notation = Notation::gemma};
  const ChoiceId any_arguments = compile_arguments("true", "", grammar, effort);
  CallRule call;
  for (const Tool* tool : tools) {
    if (tool->name.empty() || tool->name.find('{') != std::string::npos || repair_utf8(tool->name) != tool->name) {
      fail(ErrorKind::usage, R"(A tool cannot be named "{}": the name must be text, not empty and without a "{{".)",
           repair_utf8(tool->name));
    }
    const ChoiceId arguments = compile_arguments(tool->parameters, tool->name, grammar, effort);
    call.heads.push_back({std::string(kCallLabel) + tool->name, arguments});
  }
  grammar.measure();

  for (Word& head : call.heads) {
    if (!grammar.fits(head.meaning, 0)) head.meaning = any_arguments;  // The tool itself can say what is wrong.
  }
  std::sort(call.heads.begin(), call.heads.end());
  grammar.root = static_cast<ChoiceId>(grammar.choices.size());
  grammar.choices.push_back({.rules = {{.form = std::move(call), .height = 0}}, .height = 0});
  return grammar;
}

}  // namespace gemlet::grammar
