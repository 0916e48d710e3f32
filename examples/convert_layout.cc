// Prices the move from a layout in Paddle's notation to one in JAX's, and prints it in DTensor's.
#include <cstdio>
#include <string>
#include <vector>

#include "api/layouts.h"

namespace shardwise {
namespace {

absl::StatusOr<std::string> DescribeMove() {
  SHARDWISE_ASSIGN_OR_RETURN(const Mesh mesh,
                             Mesh::Create({.shape = {2, 4}, .names = {"dp", "tp"}}));
  const DimsMapping paddle = {.dims = {{1}, {-1}}, .partial = {{0, Reduce::kSum}}};
  const PartitionSpec jax = {.dims = {std::vector<std::string>{"tp", "dp"}}};

  TensorSpec tensor = {.shape = {64, 32}};
  SHARDWISE_ASSIGN_OR_RETURN(tensor.layout, FromDimsMapping(paddle, tensor.shape, mesh));
  SHARDWISE_ASSIGN_OR_RETURN(const Layout wanted, FromPartitionSpec(jax, tensor.shape, mesh));
  SHARDWISE_ASSIGN_OR_RETURN(const ReshardPlan plan, PlanReshard(tensor, wanted, mesh));
  tensor.layout = wanted;
  SHARDWISE_ASSIGN_OR_RETURN(const std::string placements, ToDTensorPlacements(tensor, mesh));
  return absl::StrCat(plan.cost.bytes, " bytes to ", placements);
}

}  // namespace
}  // namespace shardwise

int main() {
  const absl::StatusOr<std::string> move = shardwise::DescribeMove();
  const std::string text = move.ok() ? *move : move.status().ToString();
  std::puts(text.c_str());
  return text == "1024 bytes to (_StridedShard(dim=0, sf=4), Shard(dim=0))" ? 0 : 1;
}
