#include "server/catalog.h"

#include "base/ascii.h"

namespace gemlet::server {
namespace {

std::string plain_name(std::string_view name) {
  constexpr std::string_view kLatest = ":latest";
  std::string plain = lower_case(name);
  if (plain.ends_with(kLatest)) plain.resize(plain.size() - kLatest.size());
  return plain;
}

}  // namespace

Catalog::Catalog(Model model)
    : names{{model.name, 0, model.lora}},
      memory(model.memory ? model.memory : MemoryLedger::make(UINT64_MAX, /*share=*/uint64_t{1} << 60)) {
  sources.push_back({.report = {.context = model.context, .embedding_size = model.embedding_size}});
  sources.back().open = [loaded = std::move(model)] { return loaded; };
}

const ModelName* Catalog::find(std::string_view name) const {
  constexpr size_t kLongestName = 4096;
  auto found = std::ranges::find(names, name, &ModelName::name);
  if (found == names.end() && name.size() <= kLongestName) {
    found = std::ranges::find(names, plain_name(name), [](const ModelName& known) { return plain_name(known.name); });
  }
  return found == names.end() ? nullptr : &*found;
}

const ModelName& Catalog::choose(std::string_view name, Purpose purpose) const {
  if (const ModelName* known = find(name)) return *known;
  const auto suitable = std::ranges::find_if(names, [&](const ModelName& candidate) {
    return purpose == Purpose::any || (report_of(candidate).embedding_size > 0) == (purpose == Purpose::embedding);
  });
  return suitable == names.end() ? names.front() : *suitable;
}

}  // namespace gemlet::server
