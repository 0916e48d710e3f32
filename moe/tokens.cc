// torch_npu's token permutation, and Paddle's combine.
//
// Each of T tokens has K slots, one for each of its experts. `sorted_indices` gives the permuted
// row of every slot, and a slot whose row is past the last one is dropped.
#include "moe/tokens.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "engine/base/status.h"
#include "engine/op/call.h"
#include "engine/op/domain.h"
#include "engine/op/infer.h"
#include "engine/op/program.h"
#include "engine/op/strategies.h"
#include "moe/ops.h"

namespace shardwise {
namespace {

constexpr int64_t kMostExpertsPerToken = 512;

// ---- Inference.

absl::Status CheckNotPadded(const Call& call) {
  if (!call.Bool("padded_mode")) return absl::OkStatus();
  return Invalid("argument 'padded_mode': true is not supported, here or in torch_npu");
}

absl::Status CheckMatrix(const Call& call, std::string_view name) {
  RETURN_IF_ERROR(ExpectDims(call, name, 2));
  return ExpectFloating(call, name);
}

// For a tensor with an entry for each slot.
absl::Status CheckExpertsPerToken(const Call& call, std::string_view name) {
  if (call.Tensor(name).size(1) <= kMostExpertsPerToken) return absl::OkStatus();
  return BadArgument(call, name,
                     absl::StrCat("at most ", kMostExpertsPerToken, " experts a token"));
}

absl::Status CheckRouting(const Call& call) {
  RETURN_IF_ERROR(CheckNotPadded(call));
  RETURN_IF_ERROR(ExpectDims(call, "tokens", 2));
  RETURN_IF_ERROR(ExpectIndices(call, "indices"));
  const TensorSpec& indices = call.Tensor("indices");
  const int64_t tokens = call.Tensor("tokens").size(0);
  if (indices.dims() < 1 || indices.dims() > 2 || indices.size(0) != tokens) {
    return BadArgument(call, "indices", absl::StrCat("shape [", tokens, "] or [", tokens, ", K]"));
  }
  return CheckExpertsPerToken(call, "indices");
}

// The count of slots.
absl::StatusOr<int64_t> CheckSortedIndices(const Call& call) {
  RETURN_IF_ERROR(CheckNotPadded(call));
  RETURN_IF_ERROR(ExpectDims(call, "sorted_indices", 1));
  RETURN_IF_ERROR(ExpectIndices(call, "sorted_indices"));
  return call.Tensor("sorted_indices").size(0);
}

// The count of tokens that unpermuting gives.
absl::StatusOr<int64_t> CheckSlots(const Call& call) {
  ASSIGN_OR_RETURN(const int64_t slots, CheckSortedIndices(call));
  if (!call.Has("probs")) return slots;
  RETURN_IF_ERROR(CheckMatrix(call, "probs"));
  RETURN_IF_ERROR(CheckExpertsPerToken(call, "probs"));
  if (call.Tensor("probs").elements() != slots) {
    return BadArgument(call, "probs", absl::StrCat(slots, " elements, as in 'sorted_indices'"));
  }
  return call.Tensor("probs").size(0);
}

absl::StatusOr<DType> CheckFloatingDType(const Call& call, std::string_view name) {
  const DType dtype = call.DTypeOr(name, DType::kBool);
  if (IsFloating(dtype)) return dtype;
  return BadArgument(call, name, "a floating dtype");
}

absl::Status InferPermute(Call& call) {
  RETURN_IF_ERROR(CheckRouting(call));
  const int64_t slots = call.Tensor("indices").elements();
  const int64_t wanted = call.IntOr("num_out_tokens", 0);
  if (wanted < -slots)
    return BadArgument(call, "num_out_tokens", absl::StrCat("at least ", -slots));
  const TensorSpec& tokens = call.Tensor("tokens");
  call.AddOutput({wanted > 0 ? std::min(wanted, slots) : slots + wanted, tokens.size(1)},
                 tokens.dtype);
  call.AddOutput({slots}, DType::kInt32);
  return absl::OkStatus();
}

absl::Status InferPermuteGrad(Call& call) {
  RETURN_IF_ERROR(CheckRouting(call));
  RETURN_IF_ERROR(ExpectFloating(call, "tokens"));
  RETURN_IF_ERROR(ExpectFloating(call, "grad_permuted_tokens"));
  RETURN_IF_ERROR(ExpectIndices(call, "sorted_indices"));
  RETURN_IF_ERROR(ExpectShape(call, "sorted_indices", {call.Tensor("indices").elements()}));
  return InferFactors(call, "th,_h->th", call.Tensor("tokens").dtype);
}

absl::Status InferPermuteGradV2(Call& call) {
  ASSIGN_OR_RETURN(const int64_t slots, CheckSortedIndices(call));
  RETURN_IF_ERROR(CheckMatrix(call, "grad_permuted_tokens"));
  ASSIGN_OR_RETURN(const DType dtype, CheckFloatingDType(call, "tokens_dtype"));
  const int64_t experts = call.Int("num_topK");
  if (experts < 1 || experts > kMostExpertsPerToken || slots % experts != 0) {
    return BadArgument(call, "num_topK",
                       absl::StrCat("a number from 1 to ", kMostExpertsPerToken,
                                    " that divides the ", slots, " of 'sorted_indices'"));
  }
  if (call.Int("tokens_size_0") != slots / experts) {
    return BadArgument(call, "tokens_size_0",
                       absl::StrCat(slots / experts, ", for ", slots, " sorted indices"));
  }
  call.AddOutput({slots / experts, call.Tensor("grad_permuted_tokens").size(1)}, dtype);
  return absl::OkStatus();
}

absl::Status InferUnpermute(Call& call) {
  ASSIGN_OR_RETURN(const int64_t tokens, CheckSlots(call));
  RETURN_IF_ERROR(CheckMatrix(call, "permuted_tokens"));
  const TensorSpec& permuted = call.Tensor("permuted_tokens");
  call.AddOutput({tokens, permuted.size(1)}, permuted.dtype);
  return absl::OkStatus();
}

absl::Status InferUnpermuteAndSave(Call& call) {
  RETURN_IF_ERROR(InferUnpermute(call));
  return InferLikeFirst(call);
}

// `rows` and `dtype` are those of the permuted tokens.
absl::Status AddUnpermuteGradients(Call& call, int64_t rows, DType dtype) {
  ASSIGN_OR_RETURN(const int64_t tokens, CheckSlots(call));
  RETURN_IF_ERROR(CheckMatrix(call, "grad_unpermuted_tokens"));
  RETURN_IF_ERROR(CheckMatrix(call, "permuted_tokens"));
  const int64_t hidden = call.Tensor("grad_unpermuted_tokens").size(1);
  RETURN_IF_ERROR(ExpectShape(call, "grad_unpermuted_tokens", {tokens, hidden}));
  RETURN_IF_ERROR(ExpectShape(call, "permuted_tokens", {rows, hidden}));
  call.AddOutput({rows, hidden}, dtype);
  if (call.Has("probs")) {
    call.AddOutput(call.Tensor("probs").shape, call.Tensor("probs").dtype);
  } else {
    call.AddUndefinedOutput();
  }
  return absl::OkStatus();
}

absl::Status InferUnpermuteGrad(Call& call) {
  const TensorSpec& permuted = call.Tensor("permuted_tokens");
  return AddUnpermuteGradients(call, permuted.size(0), permuted.dtype);
}

absl::Status InferUnpermuteGradV2(Call& call) {
  if (call.Has("probs") && !call.Has("permuted_tokens")) {
    return BadArgument(call, "permuted_tokens", "a tensor, which the gradient of 'probs' needs");
  }
  const int64_t rows = call.Int("permuted_tokens_size_0");
  if (rows < 0) return BadArgument(call, "permuted_tokens_size_0", "at least 0");
  ASSIGN_OR_RETURN(const DType dtype, CheckFloatingDType(call, "permuted_tokens_dtype"));
  return AddUnpermuteGradients(call, rows, dtype);
}

constexpr std::string_view kCombineFactors = "_h,sk,sk->sh";

absl::Status InferCombine(Call& call) {
  RETURN_IF_ERROR(CheckMatrix(call, "x"));
  RETURN_IF_ERROR(ExpectFloating(call, "combine_weights"));
  RETURN_IF_ERROR(ExpectIndices(call, "scatter_index"));
  if (call.Tensor("x").size(0) == 0 && call.Tensor("scatter_index").elements() > 0) {
    return BadArgument(call, "x", "at least one row for 'scatter_index' to name");
  }
  return InferFactors(call, kCombineFactors, call.Tensor("x").dtype);
}

// ---- The split of the permuted rows, as expert parallelism leaves them.

// Numbers the rows from this rank's first, and wraps around. The indices stay a permutation, and
// other ranks' rows land past the end of the piece, where the op drops them.
Value RotatedIndices(const Call& call, LocalProgram& p, std::string_view permuted) {
  const int64_t first = p.PieceOf(permuted).offsets[0];
  if (first == 0) return p.Arg("sorted_indices");
  const int64_t rows =
      std::max(call.Tensor("sorted_indices").size(0), call.Tensor(permuted).size(0));
  const Value shifted = p.Run("aten.sub.Scalar", {p.Arg("sorted_indices"), first});
  return p.Run("aten.remainder.Scalar", {shifted, rows});
}

// The `_v2` ops state counts of rows as integers, which become local too.
void LocalRows(const Call& call, LocalProgram& p) {
  const char* permuted = call.Has("permuted_tokens") ? "permuted_tokens" : "grad_permuted_tokens";
  Keywords changed = {{"sorted_indices", RotatedIndices(call, p, permuted)}};
  if (call.Has("permuted_tokens_size_0")) {
    changed.emplace_back("permuted_tokens_size_0", p.PieceOf(permuted).shape[0]);
  }
  if (call.Has("tokens_size_0")) {
    changed.emplace_back("tokens_size_0", p.PieceOf("grad_tokens").shape[0]);
  }
  p.Return(p.RunItself(changed));
}

constexpr Rewrite kLocalRows = {"local_rows", LocalRows};

// ---- Rules.

// A row's place depends on every token's experts, so `indices` never splits.
void Permute(const Call& call, Strategies& s) {
  s.Row().Shard(1, {"tokens", "permuted_tokens"});
  s.Selects({"tokens"}, {"permuted_tokens"});
  AddOwnTokensRow(call, s, {"tokens"}, {"permuted_tokens"});
}

// What both gradients of permute share, by the rows' gradient alone.
void SumOfPermutedRows(Strategies& s) {
  s.LinearIn({"grad_permuted_tokens"});
  s.Row()
      .Shard(0, {"grad_permuted_tokens"})
      .Partial(Reduce::kSum, {"grad_tokens"})
      .WithRewrite(kLocalRows);
}

void PermuteGrad(const Call& call, Strategies& s) {
  SumOfPermutedRows(s);
  s.IgnoresValuesOf("tokens");
  s.Row().Shard(1, {"tokens", "grad_permuted_tokens", "grad_tokens"});
  s.Row()
      .Shard(0, {"tokens", "indices", "sorted_indices", "grad_tokens"})
      .Aligned("sorted_indices", call.output().size(0));
  AddOwnTokensRow(call, s, {"tokens", "indices", "grad_tokens"}, {"grad_permuted_tokens"});
}

void PermuteGradV2(const Call& call, Strategies& s) {
  SumOfPermutedRows(s);
  s.Row().Shard(1, {"grad_permuted_tokens", "grad_tokens"});
  s.Row()
      .Shard(0, {"sorted_indices", "grad_tokens"})
      .Aligned("sorted_indices", call.output().size(0))
      .WithRewrite(kLocalRows);
  AddOwnTokensRow(call, s, {"grad_tokens"}, {"grad_permuted_tokens"});
}

// A second result, where there is one, is `permuted_tokens` and is placed like it.
void Unpermute(const Call& call, Strategies& s) {
  s.Row().Shard(1, {"permuted_tokens", "result"});
  s.Row()
      .Shard(0, {"sorted_indices", "probs", "unpermuted_tokens"})
      .Aligned("sorted_indices", call.output().size(0));
  s.LinearIn({"permuted_tokens"}).LinearIn({"probs"}, {"unpermuted_tokens"});
  if (!call.Has("probs")) s.SelectsOr(0, {"permuted_tokens"});
  s.Row()
      .Shard(0, {"permuted_tokens", "result"})
      .Partial(Reduce::kSum, {"unpermuted_tokens"})
      .WithRewrite(kLocalRows);
  const Operand saved = call.outputs().size() > 1 ? Result(1) : Operand("permuted_tokens");
  AddOwnTokensRow(call, s, {"probs", "unpermuted_tokens"}, {"permuted_tokens", saved});
}

void UnpermuteGrad(const Call& call, Strategies& s) {
  // Each hidden column is restored on its own, but a weight's gradient sums over all of them.
  s.Row()
      .Shard(1, {"grad_unpermuted_tokens", "permuted_tokens", "grad_permuted_tokens"})
      .Partial(Reduce::kSum, {"grad_probs"});
  // Each rank fills the rows of its own tokens, and leaves zeros in the rest.
  s.Row()
      .Shard(0, {"grad_unpermuted_tokens", "sorted_indices", "probs", "grad_probs"})
      .Partial(Reduce::kSum, {"grad_permuted_tokens"})
      .Aligned("sorted_indices", call.Tensor("grad_unpermuted_tokens").size(0));
  UnpermuteGradAlgebra(call, s);
  s.Row()
      .Shard(0, {"permuted_tokens", "grad_permuted_tokens"})
      .Partial(Reduce::kSum, {"grad_probs"})
      .WithRewrite(kLocalRows);
  AddOwnTokensRow(call, s, {"grad_unpermuted_tokens", "probs", "grad_probs"},
                  {"permuted_tokens", "grad_permuted_tokens"});
}

// Any token may name any row of `x`, so those rows stay whole, unless they come by token already.
void Combine(const Call& call, Strategies& s) {
  s.Factors(kCombineFactors).LinearInEach({"x", "combine_weights"});
  AddOwnTokensRow(call, s, {"combine_weights", "y"}, {"x"});
}

// With a row for each visit, the rows may be split by token, which takes a routing.
void CombineDomain(const Call& call, Domains& d) {
  const int64_t rows = call.Tensor("x").size(0);
  RoutedByTokens(call) ? d.Distinct("scatter_index", rows) : d.Index("scatter_index", rows);
}

void RoutingDomain(const Call& call, Domains& d) {
  if (call.Has("indices")) d.Index("indices", kSimulatedExperts);
  if (call.Has("sorted_indices")) {
    d.Distinct("sorted_indices", call.Tensor("sorted_indices").size(0));
  }
}

void AddPermuteOps(OpList& ops) {
  ops.push_back({
      .schema = "moe_token_permute(Tensor tokens, Tensor indices, int? num_out_tokens=None, "
                "bool padded_mode=False) -> (Tensor permuted_tokens, Tensor sorted_indices)",
      .infer = InferPermute,
      .rule = Permute,
      .domain = RoutingDomain,
      .aliases = {"npu.npu_moe_token_permute.default"},
      .samples = {"f32[6,5], i32[6,2]", "bf16[5,4], i64[5], 3", "f32[4,6], i32[4,3], -2"},
  });
  ops.push_back({
      .schema = "moe_token_permute_grad(Tensor tokens, Tensor grad_permuted_tokens, "
                "Tensor indices, Tensor sorted_indices, bool padded_mode=False) "
                "-> Tensor grad_tokens",
      .infer = InferPermuteGrad,
      .rule = PermuteGrad,
      .domain = RoutingDomain,
      .aliases = {"npu.npu_moe_token_permute_grad.default"},
      .samples = {"f32[6,5], f32[12,5], i32[6,2], i32[12]", "f32[5,4], f32[3,4], i64[5], i64[5]"},
  });
  ops.push_back({
      .schema = "moe_token_permute_grad_v2(Tensor grad_permuted_tokens, Tensor sorted_indices, "
                "int tokens_size_0, ScalarType tokens_dtype, int num_topK, "
                "bool padded_mode=False) -> Tensor grad_tokens",
      .infer = InferPermuteGradV2,
      .rule = PermuteGradV2,
      .domain = RoutingDomain,
      .aliases = {"npu.npu_moe_token_permute_grad_v2.default"},
      .samples = {"f32[12,5], i32[12], 6, float32, 2", "bf16[7,4], i64[9], 3, bfloat16, 3"},
  });
}

void AddUnpermuteOps(OpList& ops) {
  constexpr std::string_view kOptions =
      "Tensor? probs=None, bool padded_mode=False, int[]? restore_shape=None";
  constexpr std::string_view kGradients = ") -> (Tensor grad_permuted_tokens, Tensor grad_probs)";
  const std::vector<std::string> samples = {"f32[12,5], i32[12], f32[6,2]", "f32[5,4], i64[6]",
                                            "bf16[7,3], i32[10], f32[5,2]"};
  ops.push_back({
      .schema = absl::StrCat("moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices, ",
                             kOptions, ") -> Tensor unpermuted_tokens"),
      .infer = InferUnpermute,
      .rule = Unpermute,
      .domain = RoutingDomain,
      .aliases = {"npu.npu_moe_token_unpermute.default"},
      .samples = samples,
  });
  ops.push_back({
      .schema = absl::StrCat(
          "_moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices, ", kOptions,
          ") -> (Tensor unpermuted_tokens, Tensor permuted_tokens_for_backward)"),
      .infer = InferUnpermuteAndSave,
      .rule = Unpermute,
      .domain = RoutingDomain,
      .aliases = {"npu._npu_moe_token_unpermute.default"},
      .samples = samples,
  });
  ops.push_back({
      .schema = absl::StrCat("moe_token_unpermute_grad(Tensor permuted_tokens, "
                             "Tensor grad_unpermuted_tokens, Tensor sorted_indices, ",
                             kOptions, kGradients),
      .infer = InferUnpermuteGrad,
      .rule = UnpermuteGrad,
      .domain = RoutingDomain,
      .samples = {"f32[12,5], f32[6,5], i32[12], f32[6,2]", "f32[5,4], f32[6,4], i64[6]",
                  "bf16[7,3], bf16[5,3], i32[10], f32[5,2]"},
  });
  ops.push_back({
      .schema = absl::StrCat(
          "moe_token_unpermute_grad_v2(Tensor grad_unpermuted_tokens, Tensor sorted_indices, "
          "int permuted_tokens_size_0, ScalarType permuted_tokens_dtype, ",
          kOptions, ", Tensor? permuted_tokens=None", kGradients),
      .infer = InferUnpermuteGradV2,
      .rule = UnpermuteGrad,
      .domain = RoutingDomain,
      .samples = {"f32[6,5], i32[12], 9, float32, f32[6,2], permuted_tokens=f32[9,5]",
                  "bf16[6,4], i64[6], 5, bfloat16",
                  "f32[5,3], i32[5], 5, float32, permuted_tokens=f32[5,3]"},
  });
}

}  // namespace

void UnpermuteGradAlgebra(const Call& call, Strategies& s) {
  s.LinearIn({"grad_unpermuted_tokens"})
      .LinearIn({"probs"}, {"grad_permuted_tokens"})
      .LinearIn({"permuted_tokens"}, {"grad_probs"});
  if (call.Has("probs")) {
    s.LinearIn({"probs", "permuted_tokens"});
  } else {
    s.SelectsOr(0, {"grad_unpermuted_tokens"}).IgnoresValuesOf("permuted_tokens");
  }
}

void AddTokenOps(OpList& ops) {
  const size_t first = ops.size();
  AddPermuteOps(ops);
  AddUnpermuteOps(ops);
  ops.push_back({
      .schema = "moe_combine(Tensor x, Tensor combine_weights, Tensor scatter_index) -> Tensor y",
      .infer = InferCombine,
      .rule = Combine,
      .domain = CombineDomain,
      .samples = {"f32[8,5], f32[6,2], i32[6,2]", "bf16[3,4], f32[5,3], i64[5,3]",
                  "f32[10,3], f32[5,2], i32[5,2]"},
  });
  for (size_t i = first; i < ops.size(); ++i) ops[i].routed_by = RoutedByTokens;
}

}  // namespace shardwise
