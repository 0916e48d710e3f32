// Optimiser steps and loss scaling.
#include <algorithm>
#include <string_view>
#include <vector>

#include "engine/base/text.h"
#include "engine/op/domain.h"
#include "rules/paddle/table.h"
#include "rules/training/parameter.h"

namespace shardwise::paddle {
namespace {

// For the optional tensor that the bool argument `flag` needs.
absl::Status ExpectWith(const Call& call, std::string_view flag, std::string_view tensor) {
  if (!call.Bool(flag) || call.Has(tensor)) return absl::OkStatus();
  return BadArgument(call, tensor, absl::StrCat("a tensor, since ", Quoted(flag), " is true"));
}

// A result for each tensor that is written in place.
absl::Status ReturnWritten(Call& call) {
  for (const Parameter& argument : call.schema().arguments) {
    if (!argument.is_written()) continue;
    for (const Slot& slot : call.Tensors(argument.name)) {
      slot ? call.AddOutput(slot->shape, slot->dtype) : call.AddUndefinedOutput();
    }
  }
  return absl::OkStatus();
}

// ---- Steps.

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
  return ReturnWritten(call);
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

absl::Status InferSgd(Call& call) {
  RETURN_IF_ERROR(ExpectLikeParam(call, {"param", "grad", "master_param"}));
  RETURN_IF_ERROR(ExpectOneElement(call, {"learning_rate"}));
  RETURN_IF_ERROR(ExpectWith(call, "multi_precision", "master_param"));
  return ReturnWritten(call);
}

void Sgd(const Call& call, Strategies& s) {
  SplitLikeParam(call, s, {"param", "grad", "master_param", "result"});
}

// ---- Loss scaling, over a list "x" whose entries come back as the first results.

// A dim of each entry, or -1 for one that stays whole.
using EntryDims = std::vector<int>;

// The entries are independent, but a row must place them all. Where there are too many ways, it
// splits all on one dim or just one of them.
std::vector<EntryDims> WaysToSplit(absl::Span<const Slot> entries) {
  constexpr size_t kMostWays = 256;
  const EntryDims whole(entries.size(), -1);
  std::vector<EntryDims> ways = {whole};
  const auto vary = [&](int entry, size_t count) {
    for (int dim = 0; dim < entries[entry]->dims(); ++dim) {
      for (size_t i = 0; i < count; ++i) ways.emplace_back(EntryDims(ways[i]))[entry] = dim;
    }
  };
  for (int entry = 0; entry < entries.size() && ways.size() <= kMostWays; ++entry) {
    vary(entry, ways.size());
  }
  if (ways.size() <= kMostWays) return ways;
  ways = {whole};
  for (const int wanted : {0, 1, kMaxDims}) {
    EntryDims& dims = ways.emplace_back();
    for (const Slot& entry : entries) dims.push_back(std::min(wanted, entry->dims() - 1));
  }
  for (int entry = 0; entry < entries.size() && ways.size() <= kMostWays; ++entry) vary(entry, 1);
  return ways;
}

void SplitEntries(const Call& call, Strategies& s) {
  for (const EntryDims& dims : WaysToSplit(call.Tensors("x"))) {
    if (std::ranges::count(dims, -1) == dims.size()) continue;
    RowBuilder row = s.Row();
    for (int i = 0; i < dims.size(); ++i) {
      if (dims[i] >= 0) row.Shard(dims[i], {Entry("x", i), Result(i)});
    }
    // Each rank sees only its own pieces.
    if (call.Has("scale")) row.Partial(Reduce::kMax, {"found_infinite"});
  }
}

absl::Status ExpectFloatingEntries(const Call& call) {
  const auto is_floating = [](const Slot& entry) { return IsFloating(entry->dtype); };
  if (std::ranges::all_of(call.Tensors("x"), is_floating)) return absl::OkStatus();
  return BadArgument(call, "x", "floating dtypes");
}

absl::Status InferUnscale(Call& call) {
  RETURN_IF_ERROR(ExpectFloatingEntries(call));
  RETURN_IF_ERROR(ExpectOneElement(call, {"scale"}));
  RETURN_IF_ERROR(ReturnWritten(call));
  call.AddOutput({1}, DType::kBool);
  return absl::OkStatus();
}

void PositiveScale(const Call& /*call*/, Domains& d) { d.Positive("scale"); }

absl::Status InferLossScaling(Call& call) {
  RETURN_IF_ERROR(ExpectFloatingEntries(call));
  RETURN_IF_ERROR(ExpectOneElement(
      call, {"found_infinite", "prev_loss_scaling", "in_good_steps", "in_bad_steps"}));
  RETURN_IF_ERROR(ExpectDType(call, "found_infinite", DType::kBool));
  RETURN_IF_ERROR(ExpectFloating(call, "prev_loss_scaling"));
  RETURN_IF_ERROR(ExpectIndices(call, "in_good_steps"));
  RETURN_IF_ERROR(ExpectIndices(call, "in_bad_steps"));
  return ReturnWritten(call);
}

void StepCounts(const Call& /*call*/, Domains& d) {
  d.Positive("prev_loss_scaling").Index("in_good_steps", 3).Index("in_bad_steps", 3);
}

constexpr std::string_view kAdamSamples =
    "f32[5,4], f32[5,4], f32[1], f32[5,4], f32[5,4], f32[1], f32[1], None, None; bf16[5], bf16[5], "
    "f32[], f32[5], f32[5], f32[1], f32[1], f32[5], bool[1], multi_precision=True";

constexpr Line kOps[] = {
    {"adam_(Tensor(a!) param, Tensor grad, Tensor learning_rate, Tensor(b!) moment1, Tensor(c!) "
     "moment2, Tensor(d!) beta1_pow, Tensor(e!) beta2_pow, Tensor(f!)? master_param, Tensor? "
     "skip_update, Scalar beta1=0.9, Scalar beta2=0.999, Scalar epsilon=1e-08, bool "
     "lazy_mode=False, int min_row_size_to_use_multithread=1000, bool multi_precision=False, bool "
     "use_global_beta_pow=False) -> (Tensor(a!) param_out, Tensor(b!) moment1_out, Tensor(c!) "
     "moment2_out, Tensor(d!) beta1_pow_out, Tensor(e!) beta2_pow_out, Tensor(f!)? "
     "master_param_out)",
     "adamw_(param, grad, learning_rate, moment1, moment2, None, beta1_pow, beta2_pow, "
     "master_param, skip_update, beta1, beta2, epsilon, multi_precision=multi_precision, "
     "use_global_beta_pow=use_global_beta_pow)[0, 1, 2, 4, 5, 6]",
     kAdamSamples},
    {"adamw_(Tensor(a!) param, Tensor grad, Tensor learning_rate, Tensor(b!) moment1, Tensor(c!) "
     "moment2, Tensor(d!) beta1_pow, Tensor(e!) beta2_pow, Tensor(f!)? master_param, Tensor? "
     "skip_update, Scalar beta1=0.9, Scalar beta2=0.999, Scalar epsilon=1e-08, float lr_ratio=1.0, "
     "float coeff=0.01, bool with_decay=False, bool lazy_mode=False, int "
     "min_row_size_to_use_multithread=1000, bool multi_precision=False, bool "
     "use_global_beta_pow=False) -> (Tensor(a!) param_out, Tensor(b!) moment1_out, Tensor(c!) "
     "moment2_out, Tensor(d!) beta1_pow_out, Tensor(e!) beta2_pow_out, Tensor(f!)? "
     "master_param_out)",
     "adamw_(param, grad, learning_rate, moment1, moment2, None, beta1_pow, beta2_pow, "
     "master_param, skip_update, beta1, beta2, epsilon, lr_ratio, coeff, with_decay, "
     "multi_precision=multi_precision, use_global_beta_pow=use_global_beta_pow)[0, 1, 2, 4, 5, 6]",
     kAdamSamples},
    Own("sgd_(Tensor(a!) param, Tensor learning_rate, Tensor grad, Tensor(b!)? master_param, bool "
        "multi_precision=False) -> (Tensor(a!) param_out, Tensor(b!)? master_param_out)",
        InferSgd, Sgd, "f32[5,4], f32[1], f32[5,4], None; bf16[5], f32[], bf16[5], f32[5], True"),
    Own("check_finite_and_unscale_(Tensor(a!)[] x, Tensor scale) -> (Tensor(a!)[] out, Tensor "
        "found_infinite)",
        InferUnscale, SplitEntries, "[f32[4,3], f32[5]], f32[1]", PositiveScale),
    Own("update_loss_scaling_(Tensor(a!)[] x, Tensor found_infinite, Tensor(b!) prev_loss_scaling, "
        "Tensor(c!) in_good_steps, Tensor(d!) in_bad_steps, int incr_every_n_steps, int "
        "decr_every_n_nan_or_inf, float incr_ratio, float decr_ratio, Scalar stop_update=False) -> "
        "(Tensor(a!)[] out, Tensor(b!) loss_scaling, Tensor(c!) out_good_steps, Tensor(d!) "
        "out_bad_steps)",
        InferLossScaling, SplitEntries,
        "[f32[4,3], f32[5]], bool[1], f32[1], i32[1], i32[1], 2, 2, 2, 0.5", StepCounts),
};

}  // namespace

Family OptimiserOps() { return {kOps}; }

void AddAdamW(OpList& ops) {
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

}  // namespace shardwise::paddle
