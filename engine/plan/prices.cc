#include "engine/plan/prices.h"

#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace shardwise {

struct Prices::Memo {
  absl::flat_hash_map<std::tuple<int, uint64_t, uint64_t>, Cost> moves;
};

Prices::Prices(const Model& model, Objective objective)
    : model_(model), objective_(objective), memo_(std::make_unique<Memo>()) {
  absl::flat_hash_map<std::pair<Shape, int>, int> kinds;
  for (int item = 0; item < model.items.size(); ++item) {
    const TensorSpec& tensor = model.SpecOf(item);
    const int next = static_cast<int>(kinds.size());
    kinds_.push_back(kinds.try_emplace({tensor.shape, ByteSize(tensor.dtype)}, next).first->second);
  }
}

Prices::~Prices() = default;

Cost Prices::OfMove(int item, Layout from, Layout to) {
  if (from == to) return {};
  const auto [place, is_new] = memo_->moves.try_emplace({kinds_[item], from.bits(), to.bits()});
  if (is_new) {
    TensorSpec tensor = model_.SpecOf(item);
    tensor.layout = from;
    // The graph has checked the tensor, and its layouts come from there or from a rule.
    place->second = PlanReshard(tensor, to, model_.graph->mesh(), objective_).value().cost;
  }
  return place->second;
}

std::optional<Cost> Prices::OfUse(const Use& use, Layout home, int option) {
  const Layout wanted = model_.ColumnAt(use.port).layouts[option];
  if (use.is_pinned) return model_.Differ(home, wanted) ? std::nullopt : std::optional(Cost());
  Cost cost = OfMove(use.item, home, wanted);
  if (use.restored_slot >= 0) {
    const Column& written = model_.ColumnAt({use.port.station, use.restored_slot});
    cost += OfMove(use.item, written.layouts[option], home);
  }
  return cost;
}

std::optional<Cost> Prices::OfPicks(const Picks& picks) {
  Cost total;
  for (int s = 0; s < picks.size(); ++s)
    total.seconds += model_.stations[s].menu->seconds[picks[s]];
  for (const Use& use : model_.uses) {
    const Layout home = model_.LayoutAt(model_.items[use.item].home, picks);
    const std::optional<Cost> cost = OfUse(use, home, picks[use.port.station]);
    if (!cost) return std::nullopt;
    total += *cost;
  }
  return total;
}

}  // namespace shardwise
