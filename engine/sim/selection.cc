#include "engine/sim/selection.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/base/status.h"
#include "engine/op/ragged.h"
#include "engine/solve/candidates.h"

namespace shardwise {
namespace {

using Choices = absl::InlinedVector<Choice, kMaxAxes>;

// Rows often cannot go together, so a random combination gets this many tries.
constexpr int kTries = 8;

// Collects distinct strategies of a call that has no entries.
class Selector {
 public:
  Selector(const Rows& rows, const Mesh& mesh, Random& random)
      : rows_(rows), mesh_(mesh), random_(random), covered_(rows.size()) {}

  void Add(const Strategy& strategy) {
    const auto same = [&](const Strategy& other) {
      return other.layouts == strategy.layouts && other.rewrite == strategy.rewrite &&
             other.inner == strategy.inner;
    };
    if (std::ranges::none_of(strategies_, same)) strategies_.push_back(strategy);
  }

  void AddCandidates() {
    for (int row = 0; row < rows_.size(); ++row) Try({{.axis = 0, .row = row}});
  }

  // A row that is right on one axis is most often wrong where it meets itself.
  void AddRepeatedRows() {
    for (int row = 1; row < rows_.size(); ++row) {
      Choices choices = DrawChoices();
      for (Choice& choice : choices) choice.row = row;
      // Its conditions may allow only some of the axes.
      while (choices.size() >= 2 && !Try(choices)) choices.pop_back();
    }
  }

  void AddAll(Choices choices = {}) {
    if (choices.size() == mesh_.axes()) return void(Try(choices));
    choices.push_back({.axis = static_cast<int>(choices.size())});
    for (; choices.back().row < rows_.size(); ++choices.back().row) AddAll(choices);
  }

  void AddRandom() {
    for (int i = 0; i < kTries && !Try(DrawChoices());) ++i;
  }

  void CoverRows() {
    for (int row = 1; row < rows_.size(); ++row) {
      for (int axis = 0; axis < mesh_.axes(); ++axis) {
        for (int i = 0; i < kTries && !Contains(covered_[row], axis); ++i) {
          Choices choices = DrawChoices();
          std::ranges::find(choices, axis, &Choice::axis)->row = row;
          Try(choices);
        }
        if (!Contains(covered_[row], axis)) Try({{axis, row}});
      }
    }
  }

  std::vector<Strategy> Take() { return std::move(strategies_); }

 private:
  // A row for each axis. The axes split in any order, as the solver may have them.
  Choices DrawChoices() {
    Choices choices;
    for (int axis = 0; axis < mesh_.axes(); ++axis) {
      choices.push_back({axis, static_cast<int>(random_.Below(rows_.size()))});
    }
    if (random_.OneIn(2)) random_.Shuffle(choices);
    return choices;
  }

  bool Try(const Choices& choices) {
    const std::optional<Strategy> strategy = Combine(rows_, choices, mesh_);
    if (!strategy) return false;
    Add(*strategy);
    for (const auto [axis, row] : choices) covered_[row] |= 1U << axis;
    return true;
  }

  const Rows& rows_;
  const Mesh& mesh_;
  Random& random_;
  std::vector<AxisSet> covered_;  // By row.
  std::vector<Strategy> strategies_;
};

// Each row once more, in the fewest groups that leave more than one element in each.
void AddStridedRows(const Call& call, Rows& rows) {
  for (int row = 1, count = rows.size(); rows.features().strided && row < count; ++row) {
    const auto slot = std::ranges::find_if(rows[row], &Placement::is_shard) - rows[row].begin();
    if (slot == rows[row].size()) continue;
    const int dim = rows[row][slot].dim();
    const int64_t size = call.slots()[slot]->shape[dim];
    const int groups = size % 2 == 0 ? 2 : 3;
    if (size > groups && size % groups == 0)
      rows.AddPattern(call, static_cast<int>(slot), dim, {.count = groups});
  }
}

// An op with a routing of its own gets all its ragged rows. Any other gets those of one dim, since
// each builds its programs anew for every trial.
void AddRaggedRows(const Call& call, Rows& rows, Random& random) {
  std::vector<std::pair<int, int>> splits;
  for (int row = 1; rows.features().ragged && row < rows.size(); ++row) {
    for (int slot = 0; slot < rows[row].size(); ++slot) {
      if (rows[row][slot].is_shard()) splits.emplace_back(slot, rows[row][slot].dim());
    }
  }
  if (splits.empty()) return;
  if (RoutedByOf(call)) {
    for (const auto [slot, dim] : splits) rows.AddPattern(call, slot, dim, Pattern::ByToken());
    return;
  }
  const auto [slot, dim] = random.Pick(splits);
  rows.AddPattern(call, slot, dim, random.OneIn(2) ? Pattern::ByToken() : Pattern::ByExpert(3));
}

absl::StatusOr<std::vector<Strategy>> SelectOwn(const Call& call, const Mesh& mesh,
                                                const SelectionOptions& options, Random& random) {
  ASSIGN_OR_RETURN(Rows rows, Rows::Of(call, options.features));
  AddStridedRows(call, rows);
  // The entries of a list would share one routing, and so one size.
  if (!call.is_entry()) AddRaggedRows(call, rows, random);
  Selector selector(rows, mesh, random);
  if (options.candidates || mesh.axes() == 1) selector.AddCandidates();
  if (mesh.axes() == 1) return selector.Take();
  selector.AddRepeatedRows();
  if (std::pow(rows.size(), mesh.axes()) <= options.combinations) {
    selector.AddAll();
  } else {
    for (int i = 0; i < options.combinations; ++i) selector.AddRandom();
    selector.CoverRows();
  }
  return selector.Take();
}

}  // namespace

Strategy Replicated(const Call& call) {
  Strategy strategy;
  strategy.layouts.resize(call.slots().size());
  return strategy;
}

absl::StatusOr<Selection> SelectStrategies(const Call& call, const Mesh& mesh,
                                           const SelectionOptions& options, Random& random) {
  Selection selection;
  if (call.entries().empty()) {
    ASSIGN_OR_RETURN(selection.strategies, SelectOwn(call, mesh, options, random));
    selection.proven = static_cast<int64_t>(selection.strategies.size());
    return selection;
  }
  const Strategy replicated = Replicated(call);
  selection = {.strategies = {replicated}, .proven = 1};
  for (int entry = 0; entry < call.entries().size(); ++entry) {
    ASSIGN_OR_RETURN(std::vector<Strategy> own,
                     SelectOwn(call.entries()[entry], mesh, options, random));
    std::erase_if(own, [](const Strategy& strategy) {
      return std::ranges::all_of(strategy.layouts,
                                 [](Layout layout) { return layout == Layout(); });
    });
    // Like entries should not all be placed alike.
    random.Shuffle(own);
    selection.proven += static_cast<int64_t>(own.size());
    if (selection.strategies.size() <= own.size()) {
      selection.strategies.resize(own.size() + 1, replicated);
    }
    for (int i = 0; i < own.size(); ++i)
      MergeEntry(call, entry, own[i], selection.strategies[i + 1]);
  }
  return selection;
}

}  // namespace shardwise
