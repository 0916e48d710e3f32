#include "engine/plan/roofline.h"

#include <algorithm>

#include "engine/base/status.h"
#include "engine/op/ragged.h"
#include "engine/plan/graph.h"
#include "engine/solve/routed.h"

namespace shardwise {
namespace {

double Roofline(double flops, double bytes, const Device& device) {
  return std::max(flops / device.flops, bytes / device.memory_bandwidth);
}

absl::StatusOr<double> OpSeconds(const Call& step, const Device& device) {
  if (ViewedSlot(step)) return 0;
  double bytes = 0;
  for (const Slot& tensor : step.slots()) {
    if (tensor) bytes += static_cast<double>(tensor->elements()) * ByteSize(tensor->dtype);
  }
  double flops = 0;
  if (const FlopsFn& count = step.op().def().flops) {
    RETURN_IF_ERROR(
        Within(step.op().name, Contained("its flops function", [&] { flops = count(step); })));
  }
  return Roofline(flops, bytes, device);
}

}  // namespace

int64_t PieceBytes(const TensorSpec& tensor, Layout layout, const Mesh& mesh) {
  return ElementCount(LargestPiece(tensor.shape, layout, mesh)) * ByteSize(tensor.dtype);
}

absl::StatusOr<Program> PricedProgram(const Registry& registry, const Call& call,
                                      const Strategy& strategy, const Mesh& mesh) {
  // Ragged pieces have the sizes that they are priced at, unless they must agree with the tokens'.
  std::optional<Mesh> routed;
  if (const std::optional<RoutedBy> by = RoutedByOf(call); by && by->tokens > 0) {
    ASSIGN_OR_RETURN(routed, Routed(mesh, {.call = call, .strategy = strategy}));
  }
  return ProgramAt(registry, call, strategy, routed ? *routed : mesh, Coordinate(),
                   Routing::kOmitted);
}

absl::StatusOr<double> ComputeSeconds(const Registry& registry, const Call& call,
                                      const Strategy& strategy, const Mesh& mesh,
                                      const Device& device) {
  if (strategy.rewrite == nullptr && ViewedSlot(call)) return 0;
  if (strategy.rewrite == nullptr && !call.op().def().flops) {
    double bytes = 0;
    for (int slot = 0; slot < call.slots().size(); ++slot) {
      const Slot& tensor = call.slots()[slot];
      if (tensor) bytes += static_cast<double>(PieceBytes(*tensor, strategy.layouts[slot], mesh));
    }
    return Roofline(0, bytes, device);
  }
  ASSIGN_OR_RETURN(const Program program, PricedProgram(registry, call, strategy, mesh));
  double seconds = 0;
  for (const Call& step : program.steps) {
    ASSIGN_OR_RETURN(const double of_step, OpSeconds(step, device));
    seconds += of_step;
  }
  return seconds;
}

}  // namespace shardwise
