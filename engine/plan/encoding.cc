#include "engine/plan/encoding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "absl/functional/function_ref.h"

namespace shardwise {
namespace {

using optimise::kForbidden;

// A power of two, in which a very dear plan costs about 2^46: the optimiser adds that exactly.
double ChooseUnit(const Model& model, Objective objective) {
  const Mesh& mesh = model.graph->mesh();
  double dear = 0;
  for (const Use& use : model.uses) {
    const auto bytes = static_cast<double>(model.BytesOf(use.item, Layout()));
    for (int axis = 0; axis < mesh.axes(); ++axis) {
      dear += objective == Objective::kBytes ? bytes
                                             : mesh.latency(axis) + bytes / mesh.bandwidth(axis);
    }
  }
  for (const DecisionVariable& variable : model.variables) {
    double dearest = 0;
    for (int option = 0; option < variable.set->size(); ++option) {
      dearest = std::max(dearest, Measure(variable.set->CostOf(option), objective));
    }
    dear += dearest;
  }
  return dear > 0 ? std::ldexp(1, std::ilogb(dear) - 46) : 1;
}

// An option of a use's auxiliary node.
int AuxiliaryOption(int layout_index, bool copies) { return 2 * layout_index + copies; }

}  // namespace

class Encoder {
 public:
  Encoder(const Model& model, Prices& prices, const Watch& watch,
          const std::function<bool()>& should_stop, Coarsening coarse, Encoding& encoding)
      : model_(model),
        prices_(prices),
        watch_(watch),
        should_stop_(should_stop),
        coarse_(coarse),
        encoding_(encoding),
        problem_(encoding.problem_) {}

  // In the problem's own time.
  Lifetime Seen(Lifetime lifetime) const {
    if (!watch_.moments) return lifetime;
    const auto before = [&](int moment) {
      return static_cast<int>(std::ranges::lower_bound(*watch_.moments, moment) -
                              watch_.moments->begin());
    };
    return {before(lifetime.start), before(lifetime.end)};
  }

  void AddVariable(int index) {
    const DecisionVariable& variable = model_.variables[index];
    const int options = variable.set->size();
    const int leader = model_.leaders.empty() ? index : model_.leaders[index];
    const int node = leader == index ? AddNode({.variable = index}, options) : NodeOf({leader});
    encoding_.variable_nodes_.push_back(node);
    for (int option = 0; option < options; ++option) {
      problem_.nodes[node].costs[option] += Units(variable.set->CostOf(option));
    }
    for (const int item : variable.items) {
      if (!problem_.usage_limit || Seen(model_.items[item].counted).length() == 0) continue;
      Hold(node, model_.items[item].counted,
           UsagesOf(item, model_.ColumnAt(model_.items[item].producer), /*with_companions=*/true));
    }
  }

  void AddUse(const Use& use) {
    const Column& source = model_.ColumnAt(model_.items[use.item].producer);
    AddEdge(SourceOf(use), NodeOf(use.at), KeyOf(use, Link::kDirect), [&](int from, int to) {
      if (!coarse_.Has(source.layouts[from]) || !coarse_.Has(model_.ColumnAt(use.at).layouts[to]))
        return kForbidden;
      const std::optional<Cost> cost =
          prices_.OfUse(use, source.layouts[from], to, Precision::kAtLeast);
      if (!cost) return kForbidden;
      return Units(*cost) +
             model_.Differ(source.layouts[from], model_.ColumnAt(use.at).layouts[to]);
    });
  }

  void AddWatchedUse(int index) {
    const Use& use = model_.uses[index];
    const Column& source = model_.ColumnAt(model_.items[use.item].producer);
    const Column& wanted = model_.ColumnAt(use.at);
    const int auxiliary = AuxiliaryOf(index);
    const std::vector<int64_t>& bytes = UsagesOf(use.item, wanted, /*with_companions=*/false);
    std::vector<int64_t> usages(2 * wanted.distinct.size());
    for (int i = 0; i < bytes.size(); ++i)
      usages[AuxiliaryOption(wanted.index[i], true)] = bytes[i];
    Hold(auxiliary, use.buffer, usages);
    // What a written item costs depends on more than the wanted layout, so it keeps its own edge.
    const bool is_written = use.restored_slot >= 0;
    if (is_written) AddUse(use);
    AddEdge(SourceOf(use), auxiliary, KeyOf(use, Link::kToAuxiliary),
            [&](int from, int to) -> int64_t {
              const Layout layout = wanted.distinct[to / 2];
              if (!coarse_.Has(source.layouts[from]) || !coarse_.Has(layout)) return kForbidden;
              if (!model_.Differ(source.layouts[from], layout)) return 0;
              if (to % 2 == 0) return kForbidden;
              if (is_written) return 0;
              const std::optional<Cost> cost =
                  prices_.OfReading(use, source.layouts[from], layout, Precision::kAtLeast);
              return cost ? Units(*cost) + 1 : kForbidden;
            });
    const StrategySet* set = model_.variables[use.at.variable].set;
    const StrategySet* viewer = use.is_viewed && !set->sent.empty() ? set : nullptr;
    AddEdge(auxiliary, NodeOf(use.at),
            {.link = Link::kFromAuxiliary, .wanted = &wanted, .viewer = viewer},
            [&](int from, int to) {
              const bool fits =
                  from / 2 == wanted.index[to] && (from % 2 != 0 || !model_.ViewsCopy(use, to));
              return fits ? 0 : kForbidden;
            });
  }

  // Gives each edge that stands for several a table of its own.
  void MultiplyEdges() {
    std::map<std::pair<int, int64_t>, int> multiples;
    for (size_t i = 0; i < edge_counts_.size(); ++i) {
      const int64_t count = edge_counts_[i];
      int& table = problem_.edges[i].table;
      if (count == 1) continue;
      const auto [place, is_new] = multiples.try_emplace({table, count}, problem_.tables.size());
      if (is_new) {
        std::vector<int64_t> costs = problem_.tables[table];
        for (int64_t& cost : costs) cost = cost == kForbidden ? cost : cost * count;
        problem_.tables.push_back(std::move(costs));
      }
      table = place->second;
    }
  }

 private:
  enum class Link : uint8_t { kDirect, kPinned, kToAuxiliary, kFromAuxiliary, kDuplicate };

  // All that a table depends on.
  struct TableKey {
    Link link = Link::kDirect;
    int kind = 0;
    const Column* source = nullptr;
    const Column* wanted = nullptr;
    const Column* restored = nullptr;
    const StrategySet* viewer = nullptr;  // Where some of its views are of copies.

    friend auto operator<=>(const TableKey&, const TableKey&) = default;
  };

  TableKey KeyOf(const Use& use, Link link) const {
    const bool is_written = use.restored_slot >= 0;
    return {use.is_pinned ? Link::kPinned : link, use.is_pinned ? 0 : prices_.KindOf(use),
            &model_.ColumnAt(model_.items[use.item].producer), &model_.ColumnAt(use.at),
            is_written ? &model_.ColumnAt({use.at.variable, use.restored_slot}) : nullptr};
  }

  // Rounded down, so that bounds stay true. A use adds 1 if it moves, which breaks ties.
  int64_t Units(const Cost& cost) const {
    return static_cast<int64_t>(Measure(cost, prices_.objective()) / encoding_.unit_);
  }

  int NodeOf(SlotRef at) const { return encoding_.variable_nodes_[at.variable]; }
  int SourceOf(const Use& use) const { return NodeOf(model_.items[use.item].producer); }

  int AddNode(Encoding::Origin origin, int options) {
    encoding_.origins_.push_back(origin);
    problem_.nodes.push_back({std::vector<int64_t>(options), std::vector<int64_t>(options)});
    return static_cast<int>(problem_.nodes.size()) - 1;
  }

  int AuxiliaryOf(int index) {
    const Use& use = model_.uses[index];
    const auto [place, is_new] = auxiliaries_.try_emplace(
        {SourceOf(use), model_.items[use.item].producer.slot, NodeOf(use.at), use.at.slot});
    if (is_new || model_.leaders.empty()) {
      place->second = AddNode({.variable = use.at.variable, .watched_use = index},
                              2 * static_cast<int>(model_.ColumnAt(use.at).distinct.size()));
    }
    return place->second;
  }

  // A node holds one thing, so any further one is held by a duplicate of it.
  void Hold(int node, Lifetime held, const std::vector<int64_t>& usages) {
    const int options = static_cast<int>(usages.size());
    const Lifetime lifetime = Seen(held);
    const auto [place, is_new] = holders_.try_emplace({node, lifetime.start, lifetime.end});
    int& holder = place->second;
    if (!is_new && watch_.moments) {
      for (int i = 0; i < options; ++i) problem_.nodes[holder].usages[i] += usages[i];
      return;
    }
    holder = problem_.nodes[node].end > 0 ? AddNode(encoding_.origins_[node], options) : node;
    problem_.nodes[holder].usages = usages;
    problem_.nodes[holder].start = lifetime.start;
    problem_.nodes[holder].end = lifetime.end;
    if (holder == node) return;
    AddEdge(node, holder, {.link = Link::kDuplicate, .kind = options},
            [](int a, int b) { return a == b ? 0 : kForbidden; });
  }

  const std::vector<int64_t>& UsagesOf(int item, const Column& column, bool with_companions) {
    const Companions beside = with_companions ? model_.items[item].beside : Companions();
    std::vector<int64_t>& usages = usages_[{prices_.KindOf(item), &column, beside}];
    if (!usages.empty()) return usages;
    for (const Layout layout : column.layouts) {
      int64_t& bytes = usages.emplace_back(model_.BytesOf(item, layout));
      for (int kind = 0; with_companions && kind < beside.size(); ++kind) {
        bytes += model_.CompanionBytesOf(item, layout, kind);
      }
    }
    return usages;
  }

  void AddEdge(int from, int to, const TableKey& key, absl::FunctionRef<int64_t(int, int)> cost) {
    const auto [table, is_new] = tables_.try_emplace(key, problem_.tables.size());
    if (!model_.leaders.empty()) {
      const auto [edge, is_first] =
          edges_.try_emplace({from, to, table->second}, edge_counts_.size());
      if (!is_first) return void(++edge_counts_[edge->second]);
      edge_counts_.push_back(1);
    }
    problem_.edges.push_back({from, to, table->second});
    if (!is_new) return;
    const int rows = static_cast<int>(problem_.nodes[from].costs.size());
    const int columns = static_cast<int>(problem_.nodes[to].costs.size());
    std::vector<int64_t>& costs = problem_.tables.emplace_back();
    costs.reserve(static_cast<size_t>(rows) * columns);
    for (int row = 0; row < rows && !should_stop_(); ++row) {
      for (int column = 0; column < columns; ++column) costs.push_back(cost(row, column));
    }
  }

  const Model& model_;
  Prices& prices_;
  const Watch& watch_;
  const std::function<bool()>& should_stop_;
  const Coarsening coarse_;
  Encoding& encoding_;
  optimise::Problem& problem_;
  std::map<TableKey, int> tables_;
  std::map<std::tuple<int, const Column*, Companions>, std::vector<int64_t>> usages_;
  std::map<std::array<int, 4>, int> auxiliaries_;  // By the node and slot of each end.
  std::map<std::array<int, 3>, size_t> edges_;     // By their ends and table.
  std::vector<int64_t> edge_counts_;
  std::map<std::array<int, 3>, int>
      holders_;  // By the node that they hold for, and their lifetime.
};

std::optional<Encoding> Encoding::Create(const Model& model, Prices& prices,
                                         std::optional<int64_t> memory_limit, const Watch& watch,
                                         const std::function<bool()>& should_stop,
                                         Coarsening coarse) {
  Encoding encoding(model, prices.objective());
  encoding.unit_ = ChooseUnit(model, prices.objective());
  encoding.problem_.usage_limit = memory_limit;
  Encoder encoder(model, prices, watch, should_stop, coarse, encoding);
  for (int variable = 0; variable < model.variables.size(); ++variable) {
    encoder.AddVariable(variable);
    for (const int use : model.variables[variable].uses) {
      if (should_stop()) return std::nullopt;
      if (memory_limit && watch.uses[use] && !model.uses[use].is_pinned &&
          encoder.Seen(model.uses[use].buffer).length() > 0) {
        encoder.AddWatchedUse(use);
      } else {
        encoder.AddUse(model.uses[use]);
      }
    }
  }
  if (should_stop()) return std::nullopt;  // The last table may be cut short.
  encoder.MultiplyEdges();
  return encoding;
}

optimise::Solution Encoding::Encode(const Assignment& assignment) const {
  optimise::Solution solution;
  solution.reserve(origins_.size());
  for (const auto [variable, watched_use] : origins_) {
    int& option = solution.emplace_back(assignment[variable]);
    if (watched_use < 0) continue;
    const Use& use = model_->uses[watched_use];
    option =
        AuxiliaryOption(model_->ColumnAt(use.at).index[option], model_->Copies(use, assignment));
  }
  return solution;
}

Assignment Encoding::Decode(const optimise::Solution& solution) const {
  Assignment assignment;
  assignment.reserve(variable_nodes_.size());
  for (const int node : variable_nodes_) assignment.push_back(solution[node]);
  return assignment;
}

double Encoding::BoundOf(absl::int128 bound) const {
  const absl::int128 without_ties = bound - static_cast<int64_t>(model_->uses.size());
  const double scaled = std::max(0.0, static_cast<double>(without_ties) * unit_);
  return objective_ == Objective::kBytes ? std::ceil(scaled) : scaled;
}

}  // namespace shardwise
