#include "engine/plan/lifetimes.h"

#include <algorithm>
#include <vector>

namespace shardwise {
namespace {

struct Need {
  int heir = -1;
  int end = 0;               // Past the last moment at which the item or a view of it is read.
  int end_without_heir = 0;  // The same, but for the heir and its views.
};

bool CanInherit(const Model& model, int view, int base) {
  return model.BytesOf(view, Layout()) == model.BytesOf(base, Layout());
}

std::vector<Need> FindNeeds(const Model& model) {
  std::vector<Need> needs(model.items.size());
  const auto extend = [&](int item, int end) {
    needs[item].end_without_heir = std::max(needs[item].end_without_heir, end);
  };
  for (const Use& use : model.uses) extend(use.item, model.stations[use.port.station].moment + 1);
  // Views come after their bases.
  for (int i = static_cast<int>(model.items.size()) - 1; i >= 0; --i) {
    const Item& item = model.items[i];
    extend(i, item.outlives_graph ? model.moments() : model.stations[item.home.station].moment + 1);
    Need& need = needs[i];
    need.end = std::max(need.end_without_heir, need.heir < 0 ? 0 : needs[need.heir].end);
    if (item.base_use < 0) continue;
    const int base = model.uses[item.base_use].item;
    int& heir = needs[base].heir;
    int other = i;
    if (CanInherit(model, i, base) && (heir < 0 || need.end > needs[heir].end)) {
      std::swap(heir, other);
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
    const int moment = model.stations[use.port.station].moment;
    use.buffer = {moment, moment + 1};
  }
  const std::vector<Need> needs = FindNeeds(model);
  std::vector<bool> is_counted(model.items.size());
  for (int i = 0; i < model.items.size(); ++i) {
    Item& item = model.items[i];
    const int born = model.stations[item.home.station].moment;
    int start = born;
    is_counted[i] = true;
    if (item.base_use >= 0) {
      Use& use = model.uses[item.base_use];
      use.is_pinned |= IsWrittenDuring(model, i, {born, needs[i].end});
      start = model.items[use.item].counted.end;
      is_counted[i] = is_counted[use.item] && needs[use.item].heir == i && needs[i].end > start;
      use.buffer.end = std::max(use.buffer.end, is_counted[i] ? start : needs[i].end);
    }
    if (is_counted[i]) item.counted = {start, std::max(start, needs[i].end_without_heir)};
  }
}

}  // namespace shardwise
