#include "engine/transfer/program.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/base/status.h"
#include "engine/solve/whole_program.h"
#include "engine/transfer/crossing.h"

namespace shardwise {

absl::StatusOr<Program> TransferProgramOf(const TensorSpec& tensor, const TransferPlan& transfer,
                                          const Mesh& mesh, const Mesh& to_mesh, int64_t rank) {
  const std::optional<int64_t> position = mesh.PositionOfRank(rank);
  if (!position && !to_mesh.PositionOfRank(rank)) return Program();
  Program program = {.results = {0}, .variables = 1};
  if (position) {
    ASSIGN_OR_RETURN(program, WholeProgramAt(tensor, StepsOnFirstMesh(transfer), mesh,
                                             mesh.CoordinateAt(*position)));
  }
  if (!transfer.crossing) return program;
  const MeshPair meshes(mesh, to_mesh);
  const int64_t member = std::ranges::find(meshes.ranks(), rank) - meshes.ranks().begin();
  ASSIGN_OR_RETURN(CollectiveStep step,
                   CrossingRoutes(tensor, *transfer.crossing, meshes).StepOf(member));
  step.input = program.results[0];
  program.results[0] = program.Append(std::move(step)).id;
  return program;
}

}  // namespace shardwise
