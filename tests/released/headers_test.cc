// The headers that 0.1.0 documented, and the macros that came with one of them.
#include "engine/op/infer.h"

#if !defined(RETURN_IF_ERROR) || !defined(ASSIGN_OR_RETURN)
#error "engine/op/infer.h was released with these macros"
#endif

#include <cstdio>
#include <vector>

#include "api/engine.h"
#include "api/prover.h"
#include "api/version.h"
#include "engine/interop/interop.h"
#include "engine/layout/layout_text.h"
#include "engine/op/domain.h"
#include "engine/sim/collectives.h"
#include "engine/sim/executor.h"

namespace shardwise {
namespace {

// The parts of the released interface that no example uses.
absl::Status UseTheRest() {
  ASSIGN_OR_RETURN(Engine engine, Engine::Create({.cache_capacity = 0}));
  RETURN_IF_ERROR(engine.SetRule("neg", [](const Call&, Strategies& s) { s.Pointwise(); }));
  ASSIGN_OR_RETURN(const Mesh mesh, Mesh::Create({.shape = {2}}));
  ASSIGN_OR_RETURN(const Layout rows, ParseLayout("S(0)", /*axes=*/1, /*dims=*/1));
  const TensorSpec x = {.shape = {4}, .layout = rows};
  const Request request = {.op = "neg", .args = {x}};
  ASSIGN_OR_RETURN(const std::vector<Strategy> offered, engine.Candidates(request, mesh));

  const Prover prover(engine);
  ASSIGN_OR_RETURN(const Report claim,
                   prover.ValidateClaim(request, offered.back(), mesh, ClaimRuns::kAsStated,
                                        {.seed = 1, .trials = 2, .combinations = 4}));
  ASSIGN_OR_RETURN(const Report reshard,
                   Prover::ValidateReshard(x, Layout(), mesh, Objective::kBytes));
  ASSIGN_OR_RETURN(const Discovery found, prover.Discover(request, mesh));
  const bool holds = offered.size() == 2 && claim.verdict == Verdict::kOk &&
                     reshard.verdict == Verdict::kOk && found.unsound.empty() &&
                     !found.missing.empty() && !kVersion.empty();
  return holds ? absl::OkStatus() : Invalid("an answer has changed");
}

}  // namespace
}  // namespace shardwise

int main() {
  const absl::Status status = shardwise::UseTheRest();
  std::puts(status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
