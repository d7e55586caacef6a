// Finds what a reference within a JSON Schema points to. Nothing is ever fetched.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/grammar/effort.h"

namespace gemlet::grammar {

using OrderedJson = nlohmann::ordered_json;

// Null if `value` lacks it or is no object.
const OrderedJson& keyword(const OrderedJson& value, std::string_view name);

// The whole schema, or a part of it that has an `$id`.
struct Resource {
  const OrderedJson* root;
  std::string uri;
  std::map<std::string, const OrderedJson*> anchors;
  std::map<std::string, const OrderedJson*> dynamic_anchors;  // A `$recursiveAnchor` has the empty name.
};

struct Location {
  const OrderedJson* value;
  const Resource* resource;  // The innermost that holds it.
};

class References {
 public:
  // `id_keyword` is "$id", or "id" for draft 4.
  References(const OrderedJson& root, std::string_view id_keyword, Effort& effort);

  Location root() const { return {root_, &resources_.at(root_)}; }
  Location within(const Resource& outer, const OrderedJson& value) const;
  std::optional<Location> resolve(std::string_view reference, const Resource& from) const;

 private:
  // What lies under unknown keywords, such as OpenAPI's `components`. An id there yields to one in a proper place.
  using Elsewhere = std::vector<std::pair<const OrderedJson*, Resource*>>;

  void index(const OrderedJson& value, Resource* resource, Elsewhere* elsewhere);
  std::optional<Location> find(const Resource& resource, std::string_view fragment) const;

  const OrderedJson* root_;
  std::string_view id_keyword_;
  Effort& effort_;
  std::map<const OrderedJson*, Resource> resources_;  // By root.
  std::map<std::string, const Resource*> by_uri_;
};

// What follows the "#" of a reference.
std::string_view fragment_of(std::string_view reference);

}  // namespace gemlet::grammar
