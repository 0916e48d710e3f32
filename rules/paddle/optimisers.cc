// Paddle's optimiser steps.
#include <string_view>

#include "engine/base/text.h"
#include "engine/op/domain.h"
#include "rules/paddle/ops.h"
#include "rules/training/parameter.h"

namespace shardwise {
namespace {

// For the optional tensor that the bool argument `flag` needs.
absl::Status ExpectWith(const Call& call, std::string_view flag, std::string_view tensor) {
  if (!call.Bool(flag) || call.Has(tensor)) return absl::OkStatus();
  return BadArgument(call, tensor, absl::StrCat("a tensor, since ", Quoted(flag), " is true"));
}

absl::Status InferAdamW(Call& call) {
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

void AdamW(const Call& call, Strategies& s) {
  SplitLikeParam(call, s,
                 {"param", "grad", "moment1", "moment2", "moment2_max", "master_param", "param_out",
                  "moment1_out", "moment2_out", "moment2_max_out", "master_param_out"});
}

void AdamWDomain(const Call& /*call*/, Domains& d) {
  d.Positive("moment2").Positive("moment2_max").Range("learning_rate", 0.0625, 0.5);
  d.Range("beta1_pow", 0.125, 0.875).Range("beta2_pow", 0.125, 0.875);
}

}  // namespace

void AddPaddleOptimiserOps(OpList& ops) {
  ops.push_back({
      .schema = "adamw_(Tensor(a!) param, Tensor grad, Tensor learning_rate, Tensor(b!) moment1, "
                "Tensor(c!) moment2, Tensor(d!)? moment2_max, Tensor(e!) beta1_pow, "
                "Tensor(f!) beta2_pow, Tensor(g!)? master_param=None, Tensor? skip_update=None, "
                "float beta1=0.9, float beta2=0.999, float epsilon=1e-08, float lr_ratio=1.0, "
                "float coeff=0.01, bool with_decay=False, bool lazy_mode=False, "
                "int min_row_size_to_use_multithread=1000, bool multi_precision=False, "
                "bool use_global_beta_pow=False, bool amsgrad=False) -> (Tensor(a!) param_out, "
                "Tensor(b!) moment1_out, Tensor(c!) moment2_out, Tensor(d!)? moment2_max_out, "
                "Tensor(e!) beta1_pow_out, Tensor(f!) beta2_pow_out, Tensor(g!)? master_param_out)",
      .infer = InferAdamW,
      .rule = AdamW,
      .domain = AdamWDomain,
      .samples = {"f32[6,5], f32[6,5], f32[1], f32[6,5], f32[6,5], None, f32[1], f32[1]",
                  "bf16[5], bf16[5], f32[], f32[5], f32[5], f32[5], f32[1], f32[1], f32[5], "
                  "bool[1], lr_ratio=0.5, with_decay=True, multi_precision=True, amsgrad=True",
                  "f32[4], f32[4], f32[1], f32[4], f32[4], f32[4], f32[1], f32[1], f32[4], "
                  "use_global_beta_pow=True"},
  });
}

}  // namespace shardwise
