// An optimiser updates each element on its own. So the tensors of a parameter's shape split alike,
// those of one element stay R, and nothing may be a pending reduction.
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

namespace shardwise {
namespace {

absl::Status ExpectLikeParam(const Call& call, Names tensors) {
  for (const std::string_view name : tensors) {
    RETURN_IF_ERROR(ExpectFloating(call, name));
    RETURN_IF_ERROR(ExpectShape(call, name, call.Tensor("param").shape));
  }
  return absl::OkStatus();
}

absl::Status ExpectOneElement(const Call& call, Names tensors) {
  for (const std::string_view name : tensors) {
    if (call.Has(name) && call.Tensor(name).elements() != 1) {
      return BadArgument(call, name, "a tensor of one element");
    }
  }
  return absl::OkStatus();
}

// For the optional tensor that the bool argument `flag` needs.
absl::Status ExpectWith(const Call& call, std::string_view flag, std::string_view tensor) {
  if (!call.Bool(flag) || call.Has(tensor)) return absl::OkStatus();
  return BadArgument(call, tensor, absl::StrCat("a tensor, since ", Quoted(flag), " is true"));
}

void SplitLikeParam(const Call& call, Strategies& s, Operands operands) {
  for (int dim = 0; dim < call.Tensor("param").dims(); ++dim) s.Row().Shard(dim, operands);
}

// ---- Paddle's AdamW.

absl::Status InferPaddleAdamW(Call& call) {
  RETURN_IF_ERROR(ExpectLikeParam(
      call, {"param", "grad", "moment1", "moment2", "moment2_max", "master_param"}));
  RETURN_IF_ERROR(
      ExpectOneElement(call, {"learning_rate", "beta1_pow", "beta2_pow", "skip_update"}));
  RETURN_IF_ERROR(ExpectFloating(call, "beta1_pow"));
  RETURN_IF_ERROR(ExpectFloating(call, "beta2_pow"));
  RETURN_IF_ERROR(ExpectDType(call, "skip_update", DType::kBool));
  RETURN_IF_ERROR(ExpectWith(call, "amsgrad", "moment2_max"));
  RETURN_IF_ERROR(ExpectWith(call, "multi_precision", "master_param"));
  for (const Parameter& argument : call.schema().arguments) {
    if (!argument.is_written()) continue;
    if (call.Has(argument.name)) {
      call.AddOutput(call.Tensor(argument.name).shape, call.Tensor(argument.name).dtype);
    } else {
      call.AddUndefinedOutput();
    }
  }
  return absl::OkStatus();
}

void PaddleAdamW(const Call& call, Strategies& s) {
  SplitLikeParam(call, s,
                 {"param", "grad", "moment1", "moment2", "moment2_max", "master_param", "param_out",
                  "moment1_out", "moment2_out", "moment2_max_out", "master_param_out"});
}

void PaddleAdamWDomain(const Call& /*call*/, Domains& d) {
  d.Positive("moment2").Positive("moment2_max").Range("learning_rate", 0.0625, 0.5);
  d.Range("beta1_pow", 0.125, 0.875).Range("beta2_pow", 0.125, 0.875);
}

OpDef PaddleAdamWOp() {
  return {
      .schema =
          "adamw_(Tensor(a!) param, Tensor grad, Tensor learning_rate, Tensor(b!) moment1, "
          "Tensor(c!) moment2, Tensor(d!)? moment2_max, Tensor(e!) beta1_pow, "
          "Tensor(f!) beta2_pow, Tensor(g!)? master_param=None, Tensor? skip_update=None, "
          "float beta1=0.9, float beta2=0.999, float epsilon=1e-08, float lr_ratio=1.0, "
          "float coeff=0.01, bool with_decay=False, bool lazy_mode=False, "
          "int min_row_size_to_use_multithread=1000, bool multi_precision=False, "
          "bool use_global_beta_pow=False, bool amsgrad=False) -> (Tensor(a!) param_out, "
          "Tensor(b!) moment1_out, Tensor(c!) moment2_out, Tensor(d!)? moment2_max_out, "
          "Tensor(e!) beta1_pow_out, Tensor(f!) beta2_pow_out, Tensor(g!)? master_param_out)",
      .infer = InferPaddleAdamW,
      .rule = PaddleAdamW,
      .domain = PaddleAdamWDomain,
      .samples = {"f32[6,5], f32[6,5], f32[1], f32[6,5], f32[6,5], None, f32[1], f32[1]",
                  "bf16[5], bf16[5], f32[], f32[5], f32[5], f32[5], f32[1], f32[1], f32[5], "
                  "bool[1], lr_ratio=0.5, with_decay=True, multi_precision=True, amsgrad=True",
                  "f32[4], f32[4], f32[1], f32[4], f32[4], f32[4], f32[1], f32[1], f32[4], "
                  "use_global_beta_pow=True"},
  };
}

// ---- PyTorch's fused optimisers: each is a form over lists of a step for one parameter.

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
  ops.push_back(PaddleAdamWOp());
  ops.push_back(AdamStepOp("shardwise::adam_step_", "aten::_fused_adam_"));
  ops.push_back(AdamStepOp("shardwise::adamw_step_", "aten::_fused_adamw_"));
  ops.push_back(SgdStepOp());
}

}  // namespace shardwise
