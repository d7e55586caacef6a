#include "text/grammar/references.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "text/schema.h"

namespace gemlet::grammar {
namespace {

constexpr std::string_view kDataKeywords[] = {"const", "default", "enum", "examples"};
constexpr std::string_view kMapKeywords[] = {
    "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"};
constexpr std::string_view kSchemaKeywords[] = {"additionalItems",
                                                "additionalProperties",
                                                "allOf",
                                                "anyOf",
                                                "contains",
                                                "else",
                                                "if",
                                                "items",
                                                "not",
                                                "oneOf",
                                                "prefixItems",
                                                "propertyNames",
                                                "then",
                                                "unevaluatedItems",
                                                "unevaluatedProperties"};

// By RFC 3986, and without the fragment.
std::string join_uri(std::string_view base, std::string_view reference) {
  reference = reference.substr(0, reference.find('#'));
  if (reference.empty()) return std::string(base);
  if (reference.find(':') < reference.find('/')) return std::string(reference);

  const size_t slashes = base.find("://");
  const size_t after_scheme = base.find(':') + 1;
  if (reference.starts_with("//")) return std::string(base.substr(0, after_scheme)).append(reference);
  const size_t after_host = slashes == base.npos ? after_scheme : std::min(base.find('/', slashes + 3), base.size());
  const std::filesystem::path folder = ("/" / std::filesystem::path(base.substr(after_host))).parent_path();
  return std::string(base.substr(0, after_host)).append((folder / reference).lexically_normal().generic_string());
}

const OrderedJson& follow(const OrderedJson& from, const std::string& step) {
  size_t index = 0;
  const bool is_index = std::from_chars(step.data(), step.data() + step.size(), index).ec == std::errc();
  return from.is_array() && is_index && index < from.size() ? from[index] : keyword(from, step);
}

}  // namespace

const OrderedJson& keyword(const OrderedJson& value, std::string_view name) {
  static const OrderedJson absent;
  if (!value.is_object()) return absent;
  for (const auto& entry : value.get_ref<const OrderedJson::object_t&>()) {
    if (entry.first == name) return entry.second;
  }
  return absent;
}

std::string_view fragment_of(std::string_view reference) {
  const size_t mark = reference.find('#');
  return mark == reference.npos ? std::string_view() : reference.substr(mark + 1);
}

References::References(const OrderedJson& root, std::string_view id_keyword, Effort& effort)
    : root_(&root), id_keyword_(id_keyword), effort_(effort) {
  Elsewhere elsewhere;
  index(root, nullptr, &elsewhere);
  for (const auto& [value, resource] : elsewhere) index(*value, resource, nullptr);
}

void References::index(const OrderedJson& value, Resource* resource, Elsewhere* elsewhere) {
  const auto* stated_id = keyword(value, id_keyword_).get_ptr<const std::string*>();
  const std::string_view id = stated_id != nullptr ? std::string_view(*stated_id) : "";
  if (resource == nullptr || !(id.empty() || id.starts_with('#'))) {
    const std::string uri = join_uri(resource != nullptr ? std::string_view(resource->uri) : "", id);
    effort_.spend(100 + 20 * uri.size(), sizeof(Resource) + 2 * uri.size());
    resource = &resources_.emplace(&value, Resource{&value, uri}).first->second;
    by_uri_.emplace(uri, resource);
  }
  if (!fragment_of(id).empty()) resource->anchors.emplace(fragment_of(id), &value);

  if (value.is_array()) {
    for (const OrderedJson& item : value) index(item, resource, elsewhere);
  }
  if (!value.is_object()) return;
  for (const auto& [name, inner] : value.get_ref<const OrderedJson::object_t&>()) {
    if (const auto* anchor = inner.get_ptr<const std::string*>()) {
      if (name == "$anchor" || name == "$dynamicAnchor") resource->anchors.emplace(*anchor, &value);
      if (name == "$dynamicAnchor") resource->dynamic_anchors.emplace(*anchor, &value);
    } else if (name == "$recursiveAnchor" && inner == true) {
      resource->dynamic_anchors.emplace("", resource->root);
    } else if (std::ranges::count(kMapKeywords, name) > 0 && inner.is_object()) {
      for (const OrderedJson& entry : inner) index(entry, resource, elsewhere);
    } else if (inner.is_structured() && std::ranges::count(kDataKeywords, name) == 0) {
      if (elsewhere == nullptr || std::ranges::count(kSchemaKeywords, name) > 0) {
        index(inner, resource, elsewhere);
      } else {
        elsewhere->emplace_back(&inner, resource);
      }
    }
  }
}

Location References::within(const Resource& outer, const OrderedJson& value) const {
  const auto own = resources_.find(&value);
  return {&value, own != resources_.end() ? &own->second : &outer};
}

std::optional<Location> References::resolve(std::string_view reference, const Resource& from) const {
  effort_.spend(100 + 20 * (from.uri.size() + reference.size()));
  if (reference.empty() || reference.starts_with('#')) {
    // Many schemas give their parts an id as a mere label, and still mean the whole by "#".
    const std::optional<Location> found = find(from, fragment_of(reference));
    return found ? found : find(*root().resource, fragment_of(reference));
  }
  const auto named = by_uri_.find(join_uri(from.uri, reference));
  return named != by_uri_.end() ? find(*named->second, fragment_of(reference)) : std::nullopt;
}

std::optional<Location> References::find(const Resource& resource, std::string_view fragment) const {
  if (!fragment.empty() && !fragment.starts_with('/')) {
    const auto anchor = resource.anchors.find(std::string(fragment));
    return anchor != resource.anchors.end() ? std::optional(Location{anchor->second, &resource}) : std::nullopt;
  }
  Location location{resource.root, &resource};
  while (!fragment.empty()) {
    effort_.spend(location.value->size());
    location = within(*location.resource, follow(*location.value, take_pointer_step(fragment)));
  }
  return location.value->is_object() || location.value->is_boolean() ? std::optional(location) : std::nullopt;
}

}  // namespace gemlet::grammar
