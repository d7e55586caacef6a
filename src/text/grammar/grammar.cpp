#include "text/grammar/grammar.h"

#include <algorithm>

namespace gemlet::grammar {
namespace {

// The height of a rule, given what is known so far of the choices within it.
struct Height {
  const std::vector<Choice>& choices;

  int operator()(const LiteralRule& rule) const { return rule.values.empty() ? kImpossibleHeight : 0; }
  int operator()(const SharedStringRule& rule) const { return rule->is_viable({}) ? 0 : kImpossibleHeight; }
  int operator()(const NumberRule& rule) const { return rule.is_possible() ? 0 : kImpossibleHeight; }
  int operator()(const CallRule&) const { return 0; }

  int operator()(const ArrayRule& rule) const {
    if (rule.count.min > rule.count.max) return kImpossibleHeight;
    int tallest = 0;
    for (uint32_t index = 0; index < rule.count.min && index < rule.items.size(); ++index) {
      tallest = std::max(tallest, choices[rule.items[index].value].height);
    }
    for (size_t which = 0; which < rule.hit_counts.size(); ++which) {
      const CountRange hits = rule.hit_counts[which];
      if (hits.min > std::min(hits.max, rule.count.max)) return kImpossibleHeight;
      if (hits.min > 0) tallest = std::max(tallest, of_hit(rule, which));
    }
    return tallest + 1;
  }

  int of_hit(const ArrayRule& rule, size_t which) const {
    int least = kImpossibleHeight;
    int before = 0;  // The tallest of the items on the way.
    for (size_t index = 0; index < rule.items.size() && index < rule.count.max; ++index) {
      const ItemRule& item = rule.items[index];
      for (uint32_t hits = 0; hits < item.by_hits.size(); ++hits) {
        if ((hits >> which & 1) != 0) least = std::min(least, std::max(before, choices[item.by_hits[hits]].height));
      }
      before = std::max(before, choices[item.value].height);
    }
    return least;
  }

  int operator()(const ObjectRule& rule) const {
    if (std::max(rule.count.min, rule.required) > rule.count.max) return kImpossibleHeight;
    int tallest = 0;
    std::vector<int> optional;
    for (const PropertyRule& property : rule.properties) {
      int height = choices[property.value].height;
      for (const uint32_t needed : property.needs) {
        height = std::max(height, choices[rule.properties[needed].value].height);
      }
      if (rule.required + 1 + property.needs.size() > rule.count.max && !property.turn) height = kImpossibleHeight;
      if (property.turn) {
        tallest = std::max(tallest, height);
      } else {
        optional.push_back(height);
      }
    }
    if (rule.count.min > rule.required) {
      const size_t wanted = rule.count.min - rule.required;
      std::sort(optional.begin(), optional.end());
      const int by_declared = wanted <= optional.size() ? optional[wanted - 1] : kImpossibleHeight;
      int by_extra = kImpossibleHeight;
      for (const ExtraRule& extra : rule.extras) {
        if (!extra.quoted_key || extra.quoted_key->is_viable({})) {
          by_extra = std::min(by_extra, choices[extra.value].height);
        }
      }
      tallest = std::max(tallest, std::min(by_declared, by_extra));
    }
    return tallest + 1;
  }
};

}  // namespace

// Each pass settles at least one more level. Inner choices mostly come later, so going backwards needs only a few.
void Grammar::measure(ChoiceId first) {
  for (bool changed = true; changed;) {
    changed = false;
    for (auto choice = choices.rbegin(); choice != choices.rend() - first; ++choice) {
      for (Rule& rule : choice->rules) {
        const int height = std::visit(Height{choices}, rule.form);
        if (height >= rule.height) continue;
        rule.height = height;
        choice->height = std::min(choice->height, height);
        changed = true;
      }
    }
  }
}

}  // namespace gemlet::grammar
