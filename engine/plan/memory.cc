#include "engine/plan/memory.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

#include "engine/plan/range_max_tree.h"

namespace shardwise {
namespace {

// A buffer, and the one before it that holds the same data.
struct Repeat {
  int block = 0;
  int previous = 0;
  Lifetime gap;  // For which the data would have to be kept. It may be empty.
  Cost cost;
  double worth = 0;  // Of not paying that again.
};

// In the order of execution.
std::vector<Repeat> FindRepeats(const Model& model, const Assignment& assignment, Prices& prices,
                                const std::vector<Block>& blocks) {
  struct Last {
    int block = 0;
    int end = 0;
  };
  std::map<std::pair<int, Layout>, Last> last_by_data;
  std::vector<Repeat> repeats;
  for (int i = 0; i < blocks.size(); ++i) {
    const Block& block = blocks[i];
    if (block.use < 0 || !model.graph->WritersOf(block.holding.tensor).empty()) continue;
    const Use& use = model.uses[block.use];
    if (model.variables[use.at.variable].is_target) continue;
    const Layout source = model.LayoutAt(model.items[use.item].producer, assignment);
    const Cost cost = prices.OfMove(use, source, block.holding.layout);
    if (cost.bytes == 0) continue;
    const auto [place, is_new] = last_by_data.try_emplace({use.item, block.holding.layout});
    const Last last = place->second;
    if (!is_new) {
      const int start = block.lifetime.start;
      repeats.push_back({i,
                         last.block,
                         {std::min(last.end, start), start},
                         cost,
                         Measure(cost, prices.objective()) * prices.WeightOf(use)});
    }
    place->second = {i, std::max(last.end, block.lifetime.end)};
  }
  return repeats;
}

// Drops the repeats whose data there is no room to keep.
void KeepWhatFits(const Model& model, const std::vector<Block>& blocks, int64_t limit,
                  std::vector<Repeat>& repeats) {
  RangeMaxTree profile(Profile(model, blocks));
  std::ranges::stable_sort(repeats, std::greater<>(), &Repeat::worth);
  std::vector<Repeat> kept;
  for (const Repeat& repeat : repeats) {
    const int64_t bytes = blocks[repeat.block].holding.bytes;
    if (repeat.gap.length() > 0) {
      if (profile.Most(repeat.gap) + bytes > limit) continue;
      profile.Add(repeat.gap, bytes);
    }
    kept.push_back(repeat);
  }
  std::ranges::sort(kept, {}, &Repeat::block);
  repeats = std::move(kept);
}

}  // namespace

MemoryKind KindOf(Role role) {
  if (role == Role::kParameter || role == Role::kBuffer) return MemoryKind::kParameters;
  return role == Role::kGradient ? MemoryKind::kGradients : MemoryKind::kActivations;
}

std::vector<Block> BlocksOf(const Model& model, const Assignment& assignment) {
  std::vector<Block> blocks;
  for (int i = 0; i < model.items.size(); ++i) {
    const Item& item = model.items[i];
    if (item.counted.length() == 0) continue;
    const Layout layout = model.LayoutAt(item.producer, assignment);
    blocks.push_back(
        {{item.tensor, layout, KindOf(item.role), model.BytesOf(i, layout)}, item.counted});
    for (int kind = 0; kind < item.beside.size(); ++kind) {
      const int64_t bytes = model.CompanionBytesOf(i, layout, kind);
      if (bytes == 0) continue;
      blocks.push_back({{item.tensor, layout, static_cast<MemoryKind>(kind), bytes}, item.counted});
    }
  }
  for (int i = 0; i < model.uses.size(); ++i) {
    const Use& use = model.uses[i];
    if (!model.Copies(use, assignment)) continue;
    const Layout layout = model.LayoutAt(use.at, assignment);
    const Holding holding = {model.items[use.item].tensor, layout, MemoryKind::kReshardBuffers,
                             model.BytesOf(use.item, layout)};
    blocks.push_back({holding, use.buffer, i});
  }
  return blocks;
}

std::vector<int64_t> Profile(const Model& model, const std::vector<Block>& blocks,
                             std::optional<MemoryKind> kind) {
  std::vector<int64_t> profile(model.moments() + 1);
  for (const Block& block : blocks) {
    if (kind && block.holding.kind != *kind) continue;
    profile[block.lifetime.start] += block.holding.bytes;
    profile[block.lifetime.end] -= block.holding.bytes;
  }
  profile.pop_back();
  std::partial_sum(profile.begin(), profile.end(), profile.begin());
  return profile;
}

Sharing ShareReshards(const Model& model, const Assignment& assignment, Prices& prices,
                      std::optional<int64_t> limit) {
  Sharing sharing = {.blocks = BlocksOf(model, assignment),
                     .first_use = std::vector<int>(model.uses.size(), -1)};
  std::vector<Block>& blocks = sharing.blocks;
  std::vector<Repeat> repeats = FindRepeats(model, assignment, prices, blocks);
  if (limit) KeepWhatFits(model, blocks, *limit, repeats);
  for (const Repeat& repeat : repeats) {
    const int previous = blocks[repeat.previous].use;
    const int first = sharing.first_use[previous];
    sharing.first_use[blocks[repeat.block].use] = first < 0 ? previous : first;
    sharing.saved += repeat.cost;
    blocks.push_back({blocks[repeat.block].holding, repeat.gap});
  }
  return sharing;
}

}  // namespace shardwise
