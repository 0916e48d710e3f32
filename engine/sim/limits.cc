#include "engine/sim/limits.h"

#include <algorithm>

namespace shardwise {
namespace {

constexpr double kFlopsPerElement = 8;
// What it costs to have a tensor at all, in elements.
constexpr double kTensorOverhead = 16;
constexpr std::string_view kTooLarge = "shardwise/too_large";

double FlopsOf(const Call& call) {
  const FlopsFn& count = call.op().def().flops;
  if (!count) return 0;
  double flops = call.entries().empty() ? count(call) : 0;
  for (const Call& entry : call.entries()) flops += count(entry);
  return flops;
}

}  // namespace

double LoadOf(const TensorSpec& tensor, int64_t ranks) {
  // A kernel may loop over the other dims of an empty tensor.
  double elements = 1;
  for (const int64_t size : tensor.shape) elements *= std::max<int64_t>(size, 1);
  return (elements + kTensorOverhead) * ranks;
}

double LoadOf(const Call& call, int64_t ranks) {
  double load = FlopsOf(call) / kFlopsPerElement * ranks;
  for (const Slot& slot : call.slots()) load += slot ? LoadOf(*slot, ranks) : 0;
  return load;
}

bool IsTooLarge(const absl::Status& status) { return status.GetPayload(kTooLarge).has_value(); }

absl::Status CheckRanks(const Mesh& mesh) {
  if (mesh.rank_count() <= kMaxSimulatedRanks) return absl::OkStatus();
  return NotChecked("a mesh of ", mesh.rank_count(), " ranks is past the simulator's limit of ",
                    kMaxSimulatedRanks, " ranks");
}

absl::Status CheckLoad(double load, int64_t limit) {
  if (load <= limit) return absl::OkStatus();
  absl::Status status =
      NotChecked("too large to simulate: ", load, " elements on all ranks (", kFlopsPerElement,
                 " flops count as one) are past the limit of ", limit);
  status.SetPayload(kTooLarge, absl::Cord());
  return status;
}

}  // namespace shardwise
