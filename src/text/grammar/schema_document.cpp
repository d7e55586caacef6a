#include "text/grammar/schema_document.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/fail.h"
#include "base/numbers.h"
#include "text/schema.h"
#include "text/utf8.h"

namespace gemlet::grammar {
namespace {

constexpr size_t kMaxTextBytes = kMiB;
constexpr size_t kMaxMembers = 5000;  // An object that keeps its order is searched from the start.
constexpr size_t kMaxSteps = 100'000'000;
constexpr size_t kMaxBytes = 32 * kMiB;

size_t most_members(const Json& value) {
  if (!value.is_structured()) return 0;
  size_t most = value.is_object() ? value.size() : 0;
  for (const Json& inner : value) most = std::max(most, most_members(inner));
  return most;
}

Schema parse_schema(std::string_view text, const std::string& subject) {
  if (text.size() > kMaxTextBytes) {
    fail(ErrorKind::usage, "{} must not be larger than {} bytes, but has {}.", subject, kMaxTextBytes, text.size());
  }
  if (trim(text) == "true" || trim(text) == "false") return trim(text) == "true";
  const Json checked = parse_object(text, subject);
  if (most_members(checked) > kMaxMembers) {
    fail(ErrorKind::usage, "{} must not have an object of more than {} members.", subject, kMaxMembers);
  }
  return checked.empty() ? Schema::object() : Schema::parse(text);
}

const Schema& follow(const Schema& from, const std::string& step) {
  size_t index = 0;
  const bool is_index = std::from_chars(step.data(), step.data() + step.size(), index).ec == std::errc();
  return from.is_array() && is_index && index < from.size() ? from[index] : keyword(from, step);
}

}  // namespace

const Schema& keyword(const Schema& schema, std::string_view name) {
  static const Schema absent;
  if (!schema.is_object()) return absent;
  for (const auto& entry : schema.get_ref<const Schema::object_t&>()) {
    if (entry.first == name) return entry.second;
  }
  return absent;
}

SchemaDocument::SchemaDocument(std::string_view text, std::string subject, Flaws flaws, Effort& effort)
    : root_(parse_schema(text, subject)), subject_(std::move(subject)), flaws_(flaws), effort_(effort) {}

std::vector<Terms> SchemaDocument::alternatives(const Terms& terms) {
  std::vector<Terms> found;
  std::vector<Draft> drafts = {{.pending = {terms.rbegin(), terms.rend()}}};
  while (!drafts.empty()) {
    Draft draft = std::move(drafts.back());
    drafts.pop_back();
    if (complete(draft, drafts)) found.push_back(std::move(draft.taken));
  }
  return found;
}

// False if the draft came to nothing, or was replaced by `others`.
bool SchemaDocument::complete(Draft& draft, std::vector<Draft>& others) {
  static const Schema only_null = {{"type", "null"}};
  while (!draft.pending.empty()) {
    const Schema& term = *draft.pending.back();
    draft.pending.pop_back();
    spend(1 + draft.taken.size());

    if (term == false) return false;
    if (term.is_array()) {
      for (auto option = term.rbegin(); option != term.rend(); ++option) branch(draft, *option, others);
      return false;
    }
    if (!term.is_object() || std::ranges::count(draft.taken, &term) > 0) continue;
    if (keyword(term, "nullable") == true) branch(draft, only_null, others);
    take(term, draft);
  }
  return true;
}

void SchemaDocument::take(const Schema& term, Draft& draft) {
  const Schema& parts = keyword(term, "allOf");
  spend(20 * term.size() + parts.size(), sizeof(void*));  // Its keywords are about to be looked through many times.
  draft.taken.push_back(&term);
  for (const char* name : {"anyOf", "oneOf"}) {
    if (const Schema& options = keyword(term, name); options.is_array()) draft.pending.push_back(&options);
  }
  if (parts.is_array()) {
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) draft.pending.push_back(&*part);
  }
  if (const auto* reference = keyword(term, "$ref").get_ptr<const std::string*>()) {
    if (const Schema* target = resolve(*reference)) draft.pending.push_back(target);
  }
}

void SchemaDocument::branch(const Draft& draft, const Schema& term, std::vector<Draft>& others) {
  spend(1, sizeof(Draft) + (draft.pending.size() + draft.taken.size()) * sizeof(void*));
  others.emplace_back(draft).pending.push_back(&term);
}

// Nothing is ever fetched.
const Schema* SchemaDocument::resolve(const std::string& reference) {
  const Schema* target = reference == "#" || reference.starts_with("#/") ? &root_ : nullptr;
  for (std::string_view pointer = target ? std::string_view(reference).substr(1) : ""; !pointer.empty();) {
    const std::string step = take_pointer_step(pointer);
    spend(target->size() + step.size());
    target = &follow(*target, step);
  }
  if (target != nullptr && (target->is_object() || target->is_boolean())) return target;
  report_flaw(fmt::format(R"(refers to "{:.100}", which is no schema within it. Write "#/$defs/NAME")", reference));
  return nullptr;
}

void SchemaDocument::report_flaw(std::string_view flaw) const {
  if (flaws_ == Flaws::refuse) fail(ErrorKind::usage, "{} {}.", subject_, repair_utf8(flaw));
}

void SchemaDocument::spend(size_t steps, size_t bytes) {
  effort_.steps += steps;
  effort_.bytes += bytes;
  if (effort_.steps > kMaxSteps || effort_.bytes > kMaxBytes) {
    fail(ErrorKind::usage, "{} is too complex to enforce. Use fewer anyOf, oneOf and allOf, or fewer tools.", subject_);
  }
}

}  // namespace gemlet::grammar
