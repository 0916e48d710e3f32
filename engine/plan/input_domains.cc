#include "engine/plan/input_domains.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <vector>

#include "engine/base/status.h"

namespace shardwise {
namespace {

// Two ranges give what they have in common. Of other kinds, the newer says more.
void Narrow(Domain& domain, const Domain& newer) {
  if (newer.kind == Domain::Kind::kAny) return;
  if (domain.kind != Domain::Kind::kRange || newer.kind != Domain::Kind::kRange) {
    domain = newer;
    return;
  }
  const double low = std::max(domain.low, newer.low);
  const double high = std::min(domain.high, newer.high);
  if (low >= high) return;
  domain = {.kind = Domain::Kind::kRange,
            .low = low,
            .high = high,
            .also = domain.also == newer.also ? domain.also : std::nullopt};
}

// Only an op that copies elements lets both maxima and products through.
bool Copies(const Rows& rows, int input, int output) {
  const auto passes = [&](Reduce reduce) {
    const Placement pending = Placement::Partial(reduce);
    return std::ranges::any_of(std::views::iota(0, rows.size()), [&](int row) {
      return rows[row][input] == pending && rows[row][output] == pending;
    });
  };
  return passes(Reduce::kMax) && passes(Reduce::kProduct);
}

absl::Status NarrowInputs(const Call& call, std::vector<Domain>& by_tensor) {
  ASSIGN_OR_RETURN(const std::vector<Domain> own, Domains::Of(call));
  ASSIGN_OR_RETURN(const Rows rows, Rows::Of(call));
  for (int input = 0; input < own.size(); ++input) {
    if (!call.inputs()[input]) continue;
    Domain& domain = by_tensor[call.inputs()[input]->id];
    for (int output = static_cast<int>(own.size()); output < call.slots().size(); ++output) {
      const Slot& result = call.slots()[output];
      if (!result || by_tensor[result->id].kind != Domain::Kind::kRange) continue;
      if (Copies(rows, input, output)) Narrow(domain, by_tensor[result->id]);
    }
    Narrow(domain, own[input]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Hints> InputDomains(const Graph& graph, Hints hints, Integers integers) {
  std::vector<Domain> by_tensor(graph.tensors().size());
  for (const GraphNode& node : std::views::reverse(graph.nodes())) {
    RETURN_IF_ERROR(NarrowInputs(node.call, by_tensor));
  }
  hints.resize(graph.inputs().size());
  for (int id = 0; id < hints.size(); ++id) {
    if (hints[id].kind == Domain::Kind::kAny) hints[id] = by_tensor[id];
    if (hints[id].kind != Domain::Kind::kAny) continue;
    const DType dtype = graph.tensors()[id].spec.dtype;
    if (IsFloating(dtype)) {
      hints[id] = {.kind = Domain::Kind::kRange, .low = -0.5, .high = 0.5};
    } else if (IsInteger(dtype) && integers != Integers::kAny) {
      hints[id] = {.kind = Domain::Kind::kRange, .high = integers == Integers::kZero ? 1.0 : 2.0};
    }
  }
  return hints;
}

Hints LopsidedHints(const Graph& graph, Hints hints, Lopsided lopsided) {
  for (int id = 0; id < hints.size(); ++id) {
    Domain& range = hints[id];
    if (range.kind != Domain::Kind::kRange || !IsInteger(graph.tensors()[id].spec.dtype)) continue;
    if (lopsided == Lopsided::kHighest) {
      range.low = std::max(range.low, std::ceil(range.high) - 1);
    } else {
      range.high = std::min(range.high, range.low + (lopsided == Lopsided::kLowest ? 1 : 3));
    }
  }
  return hints;
}

}  // namespace shardwise
