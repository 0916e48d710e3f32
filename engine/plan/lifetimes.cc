#include "engine/plan/lifetimes.h"

#include <algorithm>
#include <vector>

namespace shardwise {
namespace {

struct Need {
  int last_view = -1;             // The longest-lived view that is as large as the item.
  int end = 0;                    // Past the last moment at which the item or a view of it is read.
  int end_without_last_view = 0;  // The same, but for that view and its own views.
};

bool IsAsLarge(const Model& model, int view, int base) {
  return model.BytesOf(view, Layout()) == model.BytesOf(base, Layout());
}

std::vector<Need> FindNeeds(const Model& model) {
  std::vector<Need> needs(model.items.size());
  const auto extend = [&](int item, int end) {
    needs[item].end_without_last_view = std::max(needs[item].end_without_last_view, end);
  };
  for (const Use& use : model.uses) extend(use.item, model.variables[use.at.variable].moment + 1);
  // Views come after their bases.
  for (int i = static_cast<int>(model.items.size()) - 1; i >= 0; --i) {
    const Item& item = model.items[i];
    extend(i, item.outlives_graph ? model.moments()
                                  : model.variables[item.producer.variable].moment + 1);
    Need& need = needs[i];
    need.end =
        std::max(need.end_without_last_view, need.last_view < 0 ? 0 : needs[need.last_view].end);
    if (item.base_use < 0) continue;
    const int base = model.uses[item.base_use].item;
    int& last_view = needs[base].last_view;
    int other = i;
    if (IsAsLarge(model, i, base) && (last_view < 0 || need.end > needs[last_view].end)) {
      std::swap(last_view, other);
    }
    if (other >= 0) extend(base, needs[other].end);
  }
  return needs;
}

bool IsWrittenDuring(const Model& model, int item, Lifetime lifetime) {
  const absl::Span<const int> writers = model.graph->WritersOf(model.items[item].tensor);
  const auto* next = std::ranges::lower_bound(writers, lifetime.start);
  return next != writers.end() && *next < lifetime.end;
}

}  // namespace

void SetLifetimes(Model& model) {
  for (Use& use : model.uses) {
    const int moment = model.variables[use.at.variable].moment;
    use.buffer = {moment, moment + 1};
  }
  const std::vector<Need> needs = FindNeeds(model);
  std::vector<bool> is_counted(model.items.size());
  for (int i = 0; i < model.items.size(); ++i) {
    Item& item = model.items[i];
    const int born = model.variables[item.producer.variable].moment;
    int start = born;
    is_counted[i] = true;
    if (item.base_use >= 0) {
      Use& use = model.uses[item.base_use];
      use.is_pinned |= IsWrittenDuring(model, i, {born, needs[i].end});
      start = model.items[use.item].counted.end;
      is_counted[i] =
          is_counted[use.item] && needs[use.item].last_view == i && needs[i].end > start;
      use.buffer.end = std::max(use.buffer.end, is_counted[i] ? start : needs[i].end);
    }
    if (is_counted[i]) item.counted = {start, std::max(start, needs[i].end_without_last_view)};
  }
}

}  // namespace shardwise
