// The strategies that the planner chooses among. Repeated layers share them.
#ifndef SHARDWISE_ENGINE_PLAN_MENU_H_
#define SHARDWISE_ENGINE_PLAN_MENU_H_

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/op/program.h"
#include "engine/plan/options.h"
#include "engine/solve/cache_key.h"

namespace shardwise {

// One tensor's layout under each option of a menu. Equal columns have one address.
struct Column {
  std::vector<Layout> layouts;
  std::vector<Layout> distinct;
  std::vector<int> index;  // For each option, where its layout is in `distinct`.
};

struct Menu {
  std::vector<Strategy> strategies;
  std::vector<double> seconds;         // Of compute, for each strategy.
  std::vector<const Column*> columns;  // For each slot.

  int size() const { return static_cast<int>(strategies.size()); }
};

// Makes menus and owns them. A menu takes a row for each axis of two or more ranks. Where all
// combinations would be more than `most_options`, it keeps those in which neighbouring axes least
// often differ.
class Menus {
 public:
  // The references must outlive it.
  Menus(const Registry& registry, const Mesh& mesh, const Device& device, int most_options)
      : registry_(registry), mesh_(mesh), device_(device), most_options_(most_options) {}

  // `arrivals` says how each input may arrive, and is null for None. A row that divides no work is
  // left out unless it takes an input as that may arrive, since all-R does as well.
  absl::StatusOr<const Menu*> OfCall(const Call& call, absl::Span<const Column* const> arrivals,
                                     bool with_rewrites);
  // These two have one slot. A free tensor is whole or split, never a pending reduction.
  const Menu* OfFreeTensor(const Shape& shape);
  const Menu* OfLayout(Layout layout);

 private:
  using Key = std::vector<uint64_t>;

  std::vector<std::vector<int>> RowsByAxis(int rows) const;
  const Menu* OfLayouts(const std::vector<Layout>& layouts);
  const Menu* Store(Menu menu);
  const Column* Intern(std::vector<Layout> layouts);

  const Registry& registry_;
  const Mesh& mesh_;
  const Device& device_;
  const int most_options_;
  CacheKey call_key_;
  std::deque<Menu> menus_;
  std::map<Key, const Menu*> by_call_;
  std::map<Key, const Menu*> by_layouts_;
  std::map<Key, Column> columns_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_MENU_H_
