#include "engine/sim/routings.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/sim/limits.h"

namespace shardwise {
namespace {

// For each of `count` rows, one of `choices`: the same for all, one of two, or any.
std::vector<int64_t> DrawChoices(int64_t count, int64_t choices, Random& random) {
  const std::array<int64_t, 2> favourites = {random.Below(choices), random.Below(choices)};
  const int64_t spread = random.Below(4);
  std::vector<int64_t> drawn(count);
  for (int64_t& choice : drawn) {
    choice = spread < 2 ? favourites[random.Below(spread + 1)] : random.Below(choices);
  }
  return drawn;
}

}  // namespace

TokenRouting DrawRouting(const RaggedRows& ragged, const Mesh& mesh, Random& random) {
  const int64_t rows = ragged.rows.value_or(0);
  TokenRouting routing = {.tokens = random.Between(1, 2 * mesh.rank_count() + 1)};
  routing.runs.emplace();
  for (const int64_t token : DrawChoices(rows, routing.tokens, random)) {
    routing.runs->push_back({1, token});
  }
  if (ragged.experts == 0) return routing;
  // A row of the expert past the last is in no group.
  routing.ends.resize(ragged.experts + 1);
  for (const int64_t expert : DrawChoices(rows, ragged.experts + random.OneIn(4), random)) {
    ++routing.ends[expert];
  }
  routing.ends.pop_back();
  for (size_t i = 1; i < routing.ends.size(); ++i) routing.ends[i] += routing.ends[i - 1];
  return routing;
}

absl::Status ReadRouting(const RoutedBy& by, const Tensor& value, TokenRouting& routing) {
  const std::vector<int64_t> values(value.values().begin(), value.values().end());
  const absl::Status status = ReadRouting(by, values, routing);
  return status.ok() ? status : NotChecked("ragged rows cannot run: ", status.message());
}

absl::StatusOr<Mesh> RoutedFor(const Call& call, const SlotData& inputs, const RaggedRows& ragged,
                               const Mesh& mesh, Random& random) {
  TokenRouting routing = DrawRouting(ragged, mesh, random);
  if (const std::optional<RoutedBy> by = RoutedByOf(call)) {
    RETURN_IF_ERROR(ReadRouting(*by, *inputs[call.Find(by->argument)->first], routing));
  }
  return mesh.WithRouting(std::move(routing));
}

}  // namespace shardwise
