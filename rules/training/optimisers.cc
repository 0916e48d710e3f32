// PyTorch's fused optimisers: each is a form over lists of a step for one parameter.
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/call.h"
#include "engine/op/domain.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"
#include "rules/training/ops.h"
#include "rules/training/parameter.h"

namespace shardwise {
namespace {

// `state` is the optional tensor that exists exactly where `setting` is on.
absl::Status InferFusedStep(Call& call, std::string_view state, std::string_view setting) {
  RETURN_IF_ERROR(ExpectLikeParam(call, {"param", "grad", state}));
  RETURN_IF_ERROR(ExpectOneElement(call, {"lr", "grad_scale", "found_inf"}));
  const bool is_on = call.Float(setting) != 0;
  if (call.Has(state) != is_on) {
    return BadArgument(call, state,
                       absl::StrCat(is_on ? "a tensor" : "none", ", since ", Quoted(setting),
                                    " is ", ToString(call.Get(setting))));
  }
  // The gradient is stored back unscaled. Without a scale, restoring it would be wasted traffic.
  call.SetWritten("grad", call.Has("grad_scale"));
  return absl::OkStatus();
}

void FusedStepDomain(const Call& /*call*/, Domains& d) {
  d.Range("lr", 0.0625, 0.5).Set("grad_scale", {.kind = Domain::Kind::kValues, .values = {4}});
  // Only 1 skips the step.
  d.Set("found_inf", {.kind = Domain::Kind::kRange, .high = 0.5, .also = 1});
}

// A schema's arguments: those before `lr`, and those after it.
struct AroundLr {
  std::string_view before;
  std::string_view after;
};

std::string FusedSchema(std::string_view name, std::string_view tensors, AroundLr options,
                        std::string_view lr_type) {
  return absl::StrCat(name, "(", tensors, ", *, ", options.before, lr_type, " lr, ", options.after,
                      ", Tensor? grad_scale=None, Tensor? found_inf=None) -> ()");
}

std::vector<std::string> FusedForms(std::string_view name, std::string_view lists,
                                    AroundLr options) {
  return {FusedSchema(name, lists, options, "float"),
          FusedSchema(absl::StrCat(name, ".tensor_lr"), lists, options, "Tensor")};
}

absl::Status InferAdamStep(Call& call) {
  RETURN_IF_ERROR(InferFusedStep(call, "max_exp_avg_sq", "amsgrad"));
  RETURN_IF_ERROR(ExpectLikeParam(call, {"exp_avg", "exp_avg_sq"}));
  return ExpectOneElement(call, {"step"});
}

void AdamStep(const Call& call, Strategies& s) {
  SplitLikeParam(call, s, {"param", "grad", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"});
}

void AdamStepDomain(const Call& call, Domains& d) {
  FusedStepDomain(call, d);
  d.Positive("exp_avg_sq").Positive("max_exp_avg_sq");
  d.Set("step", {.kind = Domain::Kind::kValues, .values = {3}});
}

OpDef AdamStepOp(std::string_view name, std::string_view fused_name) {
  constexpr AroundLr kOptions = {
      .after =
          "float beta1, float beta2, float weight_decay, float eps, bool amsgrad, "
          "bool maximize"};
  return {
      .schema = FusedSchema(name,
                            "Tensor(a!) param, Tensor(b!) grad, Tensor(c!) exp_avg, "
                            "Tensor(d!) exp_avg_sq, Tensor(e!)? max_exp_avg_sq, Tensor step",
                            kOptions, "Tensor"),
      .infer = InferAdamStep,
      .rule = AdamStep,
      .domain = AdamStepDomain,
      .forms = FusedForms(fused_name,
                          "Tensor(a!)[] self, Tensor(b!)[] grads, Tensor(c!)[] exp_avgs, "
                          "Tensor(d!)[] exp_avg_sqs, Tensor(e!)[] max_exp_avg_sqs, "
                          "Tensor[] state_steps",
                          kOptions),
      .samples = {"f32[6,5], f32[6,5], f32[6,5], f32[6,5], None, f32[], lr=0.1, beta1=0.9, "
                  "beta2=0.99, weight_decay=0.25, eps=1e-8, amsgrad=False, maximize=False",
                  "f32[5], f32[5], f32[5], f32[5], f32[5], f32[], lr=f32[], beta1=0.5, beta2=0.75, "
                  "weight_decay=0.1, eps=0.01, amsgrad=True, maximize=True, grad_scale=f32[], "
                  "found_inf=f32[]"},
  };
}

OpDef SgdStepOp() {
  constexpr AroundLr kOptions = {
      .before = "float weight_decay, float momentum, ",
      .after = "float dampening, bool nesterov, bool maximize, bool is_first_step"};
  return {
      .schema = FusedSchema("shardwise::sgd_step_",
                            "Tensor(a!) param, Tensor(b!) grad, Tensor(c!)? momentum_buffer",
                            kOptions, "Tensor"),
      .infer = [](Call& call) { return InferFusedStep(call, "momentum_buffer", "momentum"); },
      .rule = [](const Call& call,
                 Strategies& s) { SplitLikeParam(call, s, {"param", "grad", "momentum_buffer"}); },
      .domain = FusedStepDomain,
      .forms = FusedForms(
          "aten::_fused_sgd_",
          "Tensor(a!)[] self, Tensor(b!)[] grads, Tensor(c!)[] momentum_buffer_list", kOptions),
      .samples = {"f32[6,5], f32[6,5], None, weight_decay=0.25, momentum=0, lr=0.1, dampening=0, "
                  "nesterov=False, maximize=False, is_first_step=False",
                  "f32[5], f32[5], f32[5], weight_decay=0, momentum=0.5, lr=0.1, dampening=0.25, "
                  "nesterov=False, maximize=False, is_first_step=True",
                  "f32[5], f32[5], f32[5], weight_decay=0.1, momentum=0.9, lr=f32[], "
                  "dampening=0.25, nesterov=True, maximize=True, is_first_step=False, "
                  "grad_scale=f32[], found_inf=f32[]"},
  };
}

}  // namespace

void AddTrainingOps(OpList& ops) {
  ops.push_back(AdamStepOp("shardwise::adam_step_", "aten::_fused_adam_"));
  ops.push_back(AdamStepOp("shardwise::adamw_step_", "aten::_fused_adamw_"));
  ops.push_back(SgdStepOp());
}

}  // namespace shardwise
