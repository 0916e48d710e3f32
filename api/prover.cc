#include "api/prover.h"

#include <exception>
#include <map>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "moe/kernels.h"
#include "moe/ops.h"
#include "rules/builtin.h"
#include "rules/builtin_kernels.h"
#include "rules/paddle/kernels.h"
#include "rules/paddle/ops.h"

namespace shardwise {
namespace {

// Turns whatever a user's kernel throws into its refusal.
KernelFn Guarded(KernelFn kernel) {
  return [kernel = std::move(kernel)](const Call& call, Tensors& tensors) {
    try {
      kernel(call, tensors);
    } catch (const KernelRefusal&) {
      throw;
    } catch (const std::exception& exception) {
      Refuse(absl::StrCat("the kernel threw: ", exception.what()));
    } catch (...) {
      Refuse("the kernel threw");
    }
  };
}

// Those that no user's op has replaced. Each maps all sizes alike.
std::vector<const Op*> BuiltinAdapters(const Registry& registry) {
  OpList defs;
  AddBuiltinOps(defs);
  AddMoeOps(defs);
  std::map<std::string_view, std::string_view> mappings;
  for (const OpDef& def : defs) mappings[def.schema] = def.same_as;
  std::vector<const Op*> adapters = PaddleAdapters(registry);
  for (const Op* op : registry.ops()) {
    if (op->adapter != nullptr && mappings[op->def().schema] == op->def().same_as) {
      adapters.push_back(op);
    }
  }
  return adapters;
}

}  // namespace

Prover::Prover(const Engine& engine) : engine_(&engine) {
  AddBuiltinKernels(kernels_);
  AddMoeKernels(kernels_);
  AddPaddleKernels(kernels_);
  kernels_.VouchForAll();
  for (const Op* adapter : BuiltinAdapters(engine.registry())) {
    if (kernels_.ModelOf(*adapter) == nullptr) kernels_.VouchAsFor(*adapter, *adapter);
  }
}

absl::Status Prover::AddKernel(std::string_view op, KernelFn kernel) {
  return AddKernel(op, std::move(kernel), /*lender=*/nullptr);
}

absl::Status Prover::AddKernel(std::string_view op, KernelFn kernel, const Op* lender) {
  ASSIGN_OR_RETURN(const absl::Span<const Op* const> overloads, engine_->registry().Find(op));
  RETURN_IF_ERROR(AddKernel(*overloads[0], std::move(kernel)));
  if (lender != nullptr) kernels_.VouchAsFor(*overloads[0], *lender);
  return absl::OkStatus();
}

absl::Status Prover::AddKernel(const Op& op, KernelFn kernel) {
  if (!kernel) return Invalid("the kernel for ", Quoted(op.name), " is empty");
  if (op.base != nullptr) {
    return Invalid(Quoted(op.name), " runs the kernel of ", op.origin().id,
                   "; give the kernel to that op");
  }
  kernels_.Add(op.id, Guarded(std::move(kernel)));
  return absl::OkStatus();
}

absl::StatusOr<Report> Prover::ValidateCall(const Request& request, const Mesh& mesh,
                                            const SolveOptions& solve,
                                            const SimOptions& options) const {
  ASSIGN_OR_RETURN(const Call call, engine_->registry().Bind(request));
  return shardwise::ValidateCall(runtime(), call, mesh, solve, options);
}

absl::StatusOr<Report> Prover::ValidateClaim(const Request& request, const Strategy& claim,
                                             const Mesh& mesh, ClaimRuns runs,
                                             const SimOptions& options) const {
  ASSIGN_OR_RETURN(const Call call, engine_->registry().Bind(request));
  return shardwise::ValidateClaim(runtime(), call, claim, mesh, runs, options);
}

absl::StatusOr<Report> Prover::ValidateReshard(const TensorSpec& tensor, Layout to,
                                               const Mesh& mesh, Objective objective,
                                               const SimOptions& options, Features features) {
  return shardwise::ValidateReshard(tensor, to, mesh, objective, options, features);
}

absl::StatusOr<std::vector<OpReport>> Prover::ValidateAll(const ValidateAllOptions& options) const {
  return shardwise::ValidateAll(runtime(), options);
}

absl::StatusOr<Discovery> Prover::Discover(const Request& request, const Mesh& mesh,
                                           const SimOptions& options) const {
  ASSIGN_OR_RETURN(const Call call, engine_->registry().Bind(request));
  return shardwise::Discover(runtime(), call, mesh, options);
}

}  // namespace shardwise
