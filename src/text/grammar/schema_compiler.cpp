#include "text/grammar/schema_compiler.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/grammar/alternatives.h"
#include "text/grammar/matcher.h"
#include "text/grammar/schema_reader.h"
#include "text/grammar/terms.h"
#include "text/schema.h"

namespace gemlet::grammar {
namespace {

// What CharacterState::bare_key takes.
constexpr std::string_view kBareKeyPattern = R"(^(?! )[^\x00-\x1F"\\:,{}\[\]]+$)";

// Adds the choices of one schema to a grammar. Each set of terms is compiled once, which is what ends recursion.
class Compiler {
 public:
  Compiler(SchemaStore& store, Grammar& grammar)
      : store_(store),
        effort_(store.effort()),
        languages_(store.languages()),
        alternatives_(store),
        grammar_(grammar) {}

  ChoiceId compile(Terms terms) {
    const ChoiceId root = choice_for(std::move(terms));
    for (; !waiting_.empty(); waiting_.pop_front()) {
      Choice choice;
      std::set<std::string> literals;  // Of all the alternatives, so that they take just one reading.
      for (const Terms& alternative : alternatives_.of(waiting_.front()->first))
        add_rules(alternative, literals, choice);
      check_alternatives(choice);
      LiteralRule rule;
      for (const std::string& spelling : literals) rule.values.push_back({spelling});
      effort_.keep(sizeof(Rule));
      if (!literals.empty()) choice.rules.insert(choice.rules.begin(), {std::move(rule)});
      grammar_.choices[waiting_.front()->second] = std::move(choice);
    }
    grammar_.measure(root);
    return root;
  }

 private:
  using Known = std::map<Terms, ChoiceId>;

  // A set of keys that match the same patterns.
  struct KeyClass {
    Language language = kAnyString;
    std::vector<Language> matched;  // In the narrow sense.
  };

  ChoiceId choice_for(Terms terms) {
    effort_.spend(30 + terms.size() * terms.size());
    for (auto term = terms.begin(); term != terms.end();) {
      term = std::find(terms.begin(), term, *term) != term ? terms.erase(term) : term + 1;
    }
    const auto [entry, is_new] = known_.emplace(std::move(terms), static_cast<ChoiceId>(grammar_.choices.size()));
    if (is_new) {
      effort_.spend(1, sizeof(Known::value_type) + entry->first.size() * sizeof(void*));
      effort_.keep(sizeof(Choice));
      grammar_.choices.emplace_back();
      waiting_.push_back(&*entry);
    }
    return entry->second;
  }

  // The matcher would have to drop the later ones.
  void check_alternatives(const Choice& choice) const {
    const auto opens = [](const Rule& rule) {
      return std::holds_alternative<ObjectRule>(rule.form) || std::holds_alternative<ArrayRule>(rule.form);
    };
    if (static_cast<size_t>(std::ranges::count_if(choice.rules, opens)) <= kMaxAlternatives) return;
    fail(
        ErrorKind::usage,
        "{} is too complex to enforce: one value may be any of more than {} objects or arrays. Use fewer anyOf, oneOf, "
        "if and dependentSchemas.",
        effort_.subject(), kMaxAlternatives);
  }

  template <class Form>
  void add(Form form, Choice& choice) {
    effort_.keep(sizeof(Rule));
    choice.rules.push_back({std::move(form)});
  }

  void add_word(std::string spelling, uint32_t meaning, Words& words) {
    effort_.keep(sizeof(Word) + spelling.size());
    words.push_back({std::move(spelling), meaning});
  }

  void add_rules(const Terms& terms, std::set<std::string>& literals, Choice& choice) {
    effort_.spend(20 * terms.size());
    const auto add_literal = [&](const std::string& spelling) {
      effort_.spend(50);
      if (literals.insert(spelling).second) effort_.keep(sizeof(Word) + spelling.size());
    };
    if (const auto values = listed_values(terms, Sense::narrow, store_)) {
      for (const Scalar* value : *values) {
        add_literal(value->type == ValueType::string ? in_quotes(value->text, grammar_.notation) : value->text);
      }
      return;
    }
    const TypeSet types = offered_types(terms);
    if (types.has(ValueType::null)) add_literal("null");
    if (types.has(ValueType::boolean)) std::ranges::for_each(std::array{"false", "true"}, add_literal);
    if (types.has(TypeSet::numbers())) add(number_rule(terms), choice);
    if (types.has(ValueType::string)) {
      const Effort::Patterns patterns(effort_, string_patterns(terms));
      add(string_rule(string_language(terms, Sense::narrow, store_), count_range(terms, &Subschema::length)), choice);
    }
    if (types.has(ValueType::array)) add(array_rule(terms), choice);
    if (types.has(ValueType::object)) add(object_rule(terms), choice);
  }

  SharedStringRule string_rule(Language language, CountRange length) try {
    SharedStringRule& known = string_rules_[{language, length.min, length.max}];
    if (known) return known;
    grammar_.holds_strings |= language != kAnyString;
    known = std::make_shared<const StringRule>(languages_.automaton(language), length, language != kAnyString, effort_);
    return known;
  } catch (const PatternError& error) {
    const std::string patterns = effort_.describe_patterns();
    fail(ErrorKind::usage, "{} applies {} together with other keywords, and the whole {}.", effort_.subject(),
         patterns.empty() ? R"(a "pattern" or a "format")" : patterns, error.what());
  }

  ArrayRule array_rule(const Terms& terms) {
    ArrayRule rule{.count = count_range(terms, &Subschema::item_count),
                   .has_unique_items = std::ranges::any_of(terms, &Subschema::has_unique_items)};
    grammar_.holds_strings |= rule.has_unique_items;
    Terms wanted;
    for (const Subschema* term : terms) {
      if (!term->contains) continue;
      wanted.push_back(term->contains->item);
      rule.hit_counts.push_back(term->contains->count);
    }
    if (wanted.size() > ArrayRule::kMaxContains) {
      fail(ErrorKind::usage, R"({} has more than {} of "contains" for one array.)", effort_.subject(),
           ArrayRule::kMaxContains);
    }
    for (size_t index = 0; index <= listed_items(terms); ++index) {
      effort_.keep(sizeof(ItemRule));
      ItemRule& item = rule.items.emplace_back();
      item.value = choice_for(item_terms(terms, index, {}, Sense::narrow, store_));
      for (uint32_t hits = 0; !wanted.empty() && hits < 1U << wanted.size(); ++hits) {
        Terms sorted;
        for (size_t which = 0; which < wanted.size(); ++which) {
          sorted.push_back((hits >> which & 1) != 0 ? wanted[which] : store_.negation(wanted[which]));
        }
        Terms inner = item_terms(terms, index, sorted, Sense::narrow, store_);
        inner.insert(inner.end(), sorted.begin(), sorted.end());
        item.by_hits.push_back(choice_for(std::move(inner)));
      }
    }
    return rule;
  }

  ObjectRule object_rule(const Terms& terms) {
    ObjectRule rule{.count = count_range(terms, &Subschema::property_count)};
    const Effort::Patterns patterns(effort_, key_patterns(terms));
    const PropertyNames names = property_names(terms, store_);
    const std::vector<Terms> allowed_names = name_alternatives(terms);
    size_t possible = 0;
    for (const std::string_view name : names.in_order) {
      const auto allows = [&](const Terms& alternative) { return allows_name(alternative, name); };
      const Terms value = std::ranges::any_of(allowed_names, allows)
                              ? property_terms(terms, Key::named(name, store_), Sense::narrow, store_)
                              : Terms{store_.nothing()};
      possible += std::ranges::count(value, store_.nothing()) == 0 ? 1 : 0;
      add_property(name, choice_for(value), names.required.contains(name), rule);
    }
    add_dependencies(terms, names, rule);
    std::sort(rule.keys.begin(), rule.keys.end());
    std::sort(rule.declared.begin(), rule.declared.end());

    for (const KeyClass& keys : key_classes(terms)) {
      if (keys.matched.empty() && !invites_other_keys(terms) && rule.count.min <= possible) continue;
      const Key key{.matches = [&](const Pattern& pattern, Sense) {
        return std::ranges::count(keys.matched, pattern.narrow) > 0;
      }};
      const Terms value = property_terms(terms, key, Sense::narrow, store_);
      if (std::ranges::count(value, store_.nothing()) > 0) continue;
      for (const Terms& alternative : allowed_names)
        add_extra_keys(keys.language, alternative, choice_for(value), rule);
    }
    if (std::ranges::any_of(rule.extras, [](const ExtraRule& extra) { return extra.quoted_key != nullptr; })) {
      for (const std::string_view name : names.in_order) {
        effort_.keep(sizeof(std::u32string) + 4 * name.size());
        rule.declared_names.push_back(decode_utf8(name));
      }
    }
    return rule;
  }

  void add_property(std::string_view name, ChoiceId value, bool is_required, ObjectRule& rule) {
    const auto index = static_cast<uint32_t>(rule.properties.size());
    add_word(in_quotes(name, grammar_.notation) + ':', index, rule.keys);
    if (grammar_.notation == Notation::gemma && may_stand_bare(name)) {
      add_word(std::string(name) + ':', index, rule.keys);
    }
    effort_.keep(sizeof(PropertyRule) + sizeof(KeyHash));
    rule.declared.push_back(KeyHash::of(escape(name, grammar_.notation)));
    rule.properties.push_back(
        {value, is_required ? std::optional(rule.required++) : std::nullopt, rule.declared.back()});
  }

  void add_dependencies(const Terms& terms, const PropertyNames& names, ObjectRule& rule) {
    if (std::ranges::all_of(terms, [](const Subschema* term) { return term->dependent_required.empty(); })) return;
    std::map<std::string_view, uint32_t> indices;
    for (const std::string_view name : names.in_order) indices.emplace(name, indices.size());
    for (const auto& [name, index] : indices) {
      for (const std::string_view needed : with_dependencies({name}, terms, store_)) {
        if (needed == name || names.required.contains(needed)) continue;
        effort_.spend(1000);  // It is also looked at for each byte of a key.
        effort_.keep(sizeof(uint32_t));
        rule.properties[index].needs.push_back(indices.at(needed));
        rule.has_dependencies = true;
      }
    }
  }

  // The ways to fit `propertyNames`.
  std::vector<Terms> name_alternatives(const Terms& terms) {
    Terms names = {string_type_};
    for (const Subschema* term : terms) {
      if (term->property_names != nullptr) names.push_back(term->property_names);
    }
    return names.size() == 1 ? std::vector<Terms>(1) : alternatives_.of(names);
  }

  bool allows_name(const Terms& alternative, std::string_view name) {
    effort_.spend(10 + name.size());
    return count_range(alternative, &Subschema::length).has(count_characters(name)) &&
           languages_.has(name_language(alternative), name);
  }

  Language name_language(const Terms& alternative) {
    const auto [entry, is_new] = name_languages_.try_emplace(alternative);
    if (!is_new) return entry->second;
    const auto values = listed_values(alternative, Sense::narrow, store_);
    if (!values) return entry->second = string_language(alternative, Sense::narrow, store_);
    std::vector<Language> names;
    for (const Scalar* value : *values) names.push_back(languages_.only(value->text));
    return entry->second = languages_.any_of(names);
  }

  // A key of which validators disagree whether it matches is in no class.
  std::vector<KeyClass> key_classes(const Terms& terms) {
    std::map<Language, Language> patterns;  // The wide sense by the narrow.
    for (const Subschema* term : terms) {
      for (const auto& entry : term->pattern_properties) {
        Language& wide = patterns[entry.first.narrow];
        wide = languages_.any_of({wide, entry.first.wide});
      }
    }
    // Most patterns overlap no other. Each of the rest divides the classes so far.
    std::vector<KeyClass> alone;
    std::vector<KeyClass> classes = {KeyClass()};
    for (const auto& [narrow, wide] : patterns) {
      std::vector<Language> others;
      for (const auto& other : patterns) others.push_back(other.first == narrow ? kNoString : other.second);
      const bool is_alone = languages_.is_empty(languages_.all_of({narrow, languages_.any_of(others)}));
      if (is_alone) alone.push_back({narrow, {narrow}});
      for (size_t index = 0, count = classes.size(); index < count; ++index) {
        effort_.spend(50 + classes[index].matched.size());
        KeyClass inside = classes[index];
        classes[index].language = languages_.all_of({inside.language, languages_.all_but(wide)});
        inside.language = is_alone ? kNoString : languages_.all_of({inside.language, narrow});
        inside.matched.push_back(narrow);
        if (!languages_.is_empty(inside.language)) classes.push_back(std::move(inside));
      }
    }
    classes.insert(classes.end(), alone.begin(), alone.end());
    return classes;
  }

  void add_extra_keys(Language keys, const Terms& names, ChoiceId value, ObjectRule& rule) {
    effort_.keep(sizeof(ExtraRule));
    ExtraRule& extra = rule.extras.emplace_back(ExtraRule{.value = value});
    const Language language = languages_.all_of({keys, name_language(names)});
    const CountRange length = count_range(names, &Subschema::length);
    if (language == kAnyString && length == CountRange()) return;
    grammar_.holds_strings = true;
    extra.quoted_key = string_rule(language, length);
    if (grammar_.notation == Notation::json) return;
    if (!bare_keys_) bare_keys_ = languages_.containing(parse_regex(kBareKeyPattern, Sense::narrow, effort_));
    extra.bare_key = string_rule(languages_.all_of({language, *bare_keys_}), length);
  }

  SchemaStore& store_;
  Effort& effort_;
  Languages& languages_;
  Alternatives alternatives_;
  Grammar& grammar_;
  const Subschema* string_type_ = store_.add({.types = ValueType::string});
  std::optional<Language> bare_keys_;

  Known known_;
  std::deque<const Known::value_type*> waiting_;
  std::map<std::tuple<Language, uint32_t, uint32_t>, SharedStringRule> string_rules_;
  std::map<Terms, Language> name_languages_;
};

// The way to a required value that has no way to be written, as in "/pets/0/name". Empty if the fault is the root's.
std::string path_of_fault(const Grammar& grammar, ChoiceId at) {
  std::string path;
  for (std::set<ChoiceId> seen; seen.insert(at).second && grammar.choices[at].rules.size() == 1;) {
    const auto& form = grammar.choices[at].rules[0].form;
    if (const auto* object = std::get_if<ObjectRule>(&form)) {
      const auto key = std::ranges::find_if(object->keys, [&](const Word& word) {
        const PropertyRule& property = object->properties[word.meaning];
        return property.turn && !grammar.fits(property.value, 0) && word.spelling[0] == quote_of(grammar.notation);
      });
      if (key == object->keys.end()) break;
      path += '/' + key->spelling.substr(1, key->spelling.size() - 3);  // Less its quotes and its colon.
      at = object->properties[key->meaning].value;
    } else if (const auto* array = std::get_if<ArrayRule>(&form)) {
      const auto item =
          std::ranges::find_if(array->items, [&](const ItemRule& rule) { return !grammar.fits(rule.value, 0); });
      if (item == array->items.end() || item - array->items.begin() >= array->count.min) break;
      path += fmt::format("/{}", item - array->items.begin());
      at = item->value;
    }
  }
  return path;
}

// It cannot be seen in an editor, and JSON Schema does not normalize text.
bool has_decomposed_text(std::string_view schema) {
  const std::string text = Json::parse(schema, nullptr, /*allow_exceptions=*/false).dump();
  const std::unique_ptr<uint8_t, decltype(&std::free)> composed(
      utf8proc_NFC(reinterpret_cast<const uint8_t*>(text.c_str())), &std::free);
  return composed && text != reinterpret_cast<const char*>(composed.get());
}

void check_possible(const Grammar& grammar, ChoiceId root, std::string_view what, std::string_view schema) {
  // Heights can miss a contradiction, and a reply must at least be able to start.
  if (grammar.fits(root, 0) && (grammar.notation != Notation::json || !Matcher(grammar).is_stuck())) return;
  std::string negations;
  for (const char* name : {R"("not")", R"("oneOf")", R"("if")"}) {
    if (schema.find(name) == std::string_view::npos) continue;
    negations += fmt::format("{}{}", negations.empty() ? "" : " or ", name);
  }
  const std::string path = path_of_fault(grammar, root);
  constexpr std::string_view kDecomposed =
      " It has text in Unicode's decomposed form, NFD, where an accent is a character of its own to a length, a "
      "pattern or a name. Save it in the form NFC.";
  fail(ErrorKind::usage,
       "{}: it contradicts itself{}, {}or needs more than {} levels of nesting or a number of more than 20 digits.{}",
       what, path.empty() ? "" : fmt::format(" for the value at {:.200}", repair_utf8(path)),
       negations.empty() ? "" : fmt::format("leaves no way that gemlet knows to meet its {}, ", negations),
       kMaxValueDepth, has_decomposed_text(schema) ? kDecomposed : "");
}

// Compiles the schemas of tools into one grammar, within one allowance.
class ToolCompiler {
 public:
  ToolCompiler(Grammar& grammar, MemoryMeter* memory) : grammar_(grammar), memory_(memory) {}

  ChoiceId compile(const Tool& tool) {
    const std::string name = fmt::format(R"(the tool "{}")", tool.name);
    const std::string subject = "The schema of " + name;
    if (tool.strict) {
      const ChoiceId root = attempt(tool.parameters, Strictness::strict, {subject, left_, memory_});
      check_possible(grammar_, root, "No call can fit the schema of " + name, tool.parameters);
      return root;
    }
    check_is_object(tool.parameters, subject);  // The prompt needs that much of it.
    for (const Strictness strictness : {Strictness::lenient, Strictness::loose}) {
      const size_t choices = grammar_.choices.size();
      const size_t bytes = left_.bytes;
      // However costly the first tools are, enough is left to hold the others to their types.
      const size_t reserve = strictness == Strictness::lenient ? Allowance().steps / 3 : 0;
      const Allowance share{(left_.steps - std::min(left_.steps, reserve)) / 2, left_.bytes / 2};
      try {
        const ChoiceId root = attempt(tool.parameters, strictness, {subject, share, memory_});
        if (grammar_.fits(root, 0)) return root;
      } catch (const Error& error) {                  // Too large or too complex, so less of it is tried.
        if (error.kind() != ErrorKind::usage) throw;  // What is enforced must not depend on the memory.
      }
      grammar_.choices.resize(choices);
      left_.bytes = bytes;
    }
    return any_arguments_;  // The tool itself can say what is wrong.
  }

 private:
  void check_is_object(std::string_view schema, const std::string& subject) const {
    const MemoryMeter::Part tree(memory_, tree_bytes(schema));
    parse_object(schema, subject);
  }

  ChoiceId attempt(std::string_view schema, Strictness strictness, Effort effort) {
    const auto charge = [&] {
      left_.steps -= std::min(left_.steps, effort.spent().steps);
      left_.bytes -= std::min(left_.bytes, effort.spent().bytes);
    };
    try {
      SchemaStore store(effort);
      const Subschema* root = read_schema(schema, strictness, store);
      const Terms terms = {store.add({.types = ValueType::object, .is_arguments = true}),
                           root != nullptr ? root : store.add({.other_properties = store.nothing()})};
      const ChoiceId choice = Compiler(store, grammar_).compile(terms);
      charge();
      effort.finish();
      return choice;
    } catch (const Error&) {
      charge();
      throw;
    }
  }

  Grammar& grammar_;
  MemoryMeter* memory_;
  Allowance left_;
  const ChoiceId any_arguments_ = attempt("true", Strictness::strict, {"", left_, memory_});
};

}  // namespace

Grammar compile_answer(std::string_view schema, MemoryMeter* memory) {
  // A tool may have no schema, but this is what jq writes for a key that is missing.
  if (trim(schema) == "null") fail(ErrorKind::usage, "The schema must be a JSON object, not a JSON null.");
  Effort effort("The schema", Allowance(), memory);
  SchemaStore store(effort);
  const Subschema* root = read_schema(schema, Strictness::strict, store);
  Grammar grammar{.notation = Notation::json};
  grammar.root = Compiler(store, grammar).compile(root != nullptr ? Terms{root} : Terms());
  check_possible(grammar, grammar.root, "No answer can fit the schema", schema);
  effort.finish();
  return grammar;
}

Grammar compile_calls(std::span<const Tool* const> tools, MemoryMeter* memory) {
  // The strict ones go first, so that the others cannot use up what they need.
  std::vector<const Tool*> in_order(tools.begin(), tools.end());
  std::stable_partition(in_order.begin(), in_order.end(), [](const Tool* tool) { return tool->strict; });

  Grammar grammar{.notation = Notation::gemma};
  ToolCompiler compiler(grammar, memory);
  CallRule call;
  for (const Tool* tool : in_order) {
    if (tool->name.empty() || tool->name.find('{') != std::string::npos || repair_utf8(tool->name) != tool->name) {
      fail(ErrorKind::usage, R"(A tool cannot be named "{}": the name must be text, not empty and without a "{{".)",
           repair_utf8(tool->name));
    }
    call.heads.push_back({std::string(kCallLabel) + tool->name, compiler.compile(*tool)});
  }
  std::sort(call.heads.begin(), call.heads.end());
  grammar.root = static_cast<ChoiceId>(grammar.choices.size());
  grammar.choices.push_back({.rules = {{.form = std::move(call), .height = 0}}, .height = 0});
  return grammar;
}

}  // namespace gemlet::grammar
