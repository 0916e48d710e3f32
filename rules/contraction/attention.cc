// Fused attention, softmax(query key^T + mask) value, for each of ATen's back ends.
//
// Tensors are [batch, head, position, feature]. Several query heads may share one key head.
#include "rules/contraction/attention.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "engine/op/domain.h"
#include "engine/op/infer.h"
#include "engine/op/program.h"
#include "engine/op/strategies.h"
#include "rules/contraction/ops.h"

namespace shardwise {
namespace attention {
namespace {

// GPU kernels want the last dim of a value or a mask to be a multiple of this.
constexpr int64_t kVectorWidth = 8;

bool TiesValueToKeyWidth(Backend backend) {
  return backend == Backend::kCpu || backend == Backend::kFlash;
}

Shape ScoresShape(const Call& call) {
  Shape shape = call.Tensor("query").shape;
  shape[kKey] = call.Tensor("key").size(kPosition);
  return shape;
}

Shape OutputShape(const Call& call) {
  Shape shape = call.Tensor("query").shape;
  shape[kFeature] = call.Tensor("value").size(kFeature);
  return shape;
}

// ---- Shapes.

absl::Status CheckMask(const Call& call, Backend backend) {
  const std::string_view name = MaskName(backend);
  if (!call.Has(name)) return absl::OkStatus();
  const TensorSpec& mask = call.Tensor(name);
  if (mask.dtype != DType::kFloat32) {
    RETURN_IF_ERROR(ExpectDType(call, name, call.Tensor("query").dtype));
  }
  const Shape scores = ScoresShape(call);
  bool fits =
      mask.dims() == 2 || mask.dims() == 4 || (mask.dims() == 3 && backend == Backend::kCudnn);
  for (int dim = -4; dim < 0; ++dim) {
    fits &= mask.size(dim) == 1 || mask.size(dim) == scores.end()[dim];
  }
  if (fits) return absl::OkStatus();
  return BadArgument(call, name, absl::StrCat("2 or 4 dims that broadcast to ", ToString(scores)));
}

absl::Status CheckOperands(const Call& call, Backend backend) {
  const TensorSpec& query = call.Tensor("query");
  if (!IsFloating(query.dtype) || IsComplex(query.dtype)) {
    return BadArgument(call, "query", "a real floating dtype");
  }
  for (const std::string_view name : {"query", "key", "value"}) {
    RETURN_IF_ERROR(ExpectDims(call, name, 4));
    RETURN_IF_ERROR(ExpectDType(call, name, query.dtype));
  }
  if (query.size(kFeature) == 0) return BadArgument(call, "query", "a feature or more");
  Shape shape = call.Tensor("key").shape;
  if (shape[kHead] == 0 || query.size(kHead) % shape[kHead] != 0) {
    return BadArgument(call, "key",
                       absl::StrCat("heads that divide the query's ", query.size(kHead)));
  }
  shape[kBatch] = query.size(kBatch);
  shape[kFeature] = query.size(kFeature);
  RETURN_IF_ERROR(ExpectShape(call, "key", shape));
  if (!TiesValueToKeyWidth(backend)) shape[kFeature] = call.Tensor("value").size(kFeature);
  RETURN_IF_ERROR(ExpectShape(call, "value", shape));
  const double dropout = call.Float("dropout_p");
  if (dropout != 0 && backend == Backend::kCpu)
    return BadArgument(call, "dropout_p", "0 on the CPU");
  if (dropout >= 0 && dropout < 1) return CheckMask(call, backend);
  return BadArgument(call, "dropout_p", "a number from 0 up to but not 1");
}

TensorSpec LogSumExp(const Call& call, Backend backend) {
  const TensorSpec& query = call.Tensor("query");
  Shape shape(query.shape.begin(), query.shape.end() - 1);
  if (backend == Backend::kCudnn) shape.push_back(1);
  if (backend == Backend::kEfficient) {
    const bool is_kept = IsBackward(call) || call.Bool("compute_log_sumexp");
    const int64_t positions = std::min(shape[kQuery], kMaxTensorBytes);
    shape[kQuery] = is_kept ? CeilDiv(positions, kPaddedPositions) * kPaddedPositions : 0;
  }
  const bool is_double = backend == Backend::kCpu && query.dtype == DType::kFloat64;
  return {std::move(shape), is_double ? DType::kFloat64 : DType::kFloat32};
}

// Empty unless it is asked for. Its last dim follows the kernel's blocks.
Shape DebugMaskShape(const Call& call) {
  if (!call.Bool("return_debug_mask")) return {0};
  Shape shape = ScoresShape(call);
  const int64_t block = call.Tensor("query").size(kFeature) > 64 ? 128 : 256;
  shape[kKey] = shape[kKey] <= 128 ? 128 : shape[kKey] <= 256 ? 256 : CeilDiv(shape[kQuery], block);
  return shape;
}

// The results that GPU kernels keep for their backward ops.
void AddSavedState(Call& call, Backend backend) {
  // The offsets of ragged sequences, which dense ones lack, and two lengths.
  for (int i = 0; i < 4 && backend != Backend::kEfficient; ++i) call.AddUndefinedOutput();
  if (backend == Backend::kFlash) {
    call.AddOutput({2}, DType::kUInt64);
    call.AddOutput({}, DType::kUInt64);
    call.AddOutput(DebugMaskShape(call), call.Tensor("query").dtype);
    return;
  }
  call.AddOutput({}, DType::kInt64);
  call.AddOutput({}, DType::kInt64);
  if (backend == Backend::kCudnn) call.AddUndefinedOutput();
}

absl::Status InferForward(Call& call, Backend backend) {
  RETURN_IF_ERROR(CheckOperands(call, backend));
  for (const std::string_view name : {"query", "key"}) {
    if (call.Tensor(name).size(kPosition) == 0)
      return BadArgument(call, name, "a position or more");
  }
  call.AddOutput(OutputShape(call), call.Tensor("query").dtype);
  TensorSpec log_sum_exp = LogSumExp(call, backend);
  call.AddOutput(std::move(log_sum_exp.shape), log_sum_exp.dtype);
  if (backend != Backend::kCpu) AddSavedState(call, backend);
  return absl::OkStatus();
}

absl::Status InferBackward(Call& call, Backend backend) {
  RETURN_IF_ERROR(CheckOperands(call, backend));
  const DType dtype = call.Tensor("query").dtype;
  for (const std::string_view name : {GradName(call), std::string_view("out")}) {
    RETURN_IF_ERROR(ExpectShape(call, name, OutputShape(call)));
    RETURN_IF_ERROR(ExpectDType(call, name, dtype));
  }
  RETURN_IF_ERROR(ExpectShape(call, "logsumexp", LogSumExp(call, backend).shape));
  RETURN_IF_ERROR(ExpectFloating(call, "logsumexp"));
  for (const std::string_view name : {"query", "key", "value"}) {
    call.AddOutput(call.Tensor(name).shape, dtype);
  }
  if (backend != Backend::kEfficient) return absl::OkStatus();
  if (call.Has("attn_bias") && call.Bool("grad_input_mask", 3)) {
    call.AddOutput(call.Tensor("attn_bias").shape, call.Tensor("attn_bias").dtype);
  } else {
    call.AddUndefinedOutput();
  }
  return absl::OkStatus();
}

// Each score meets the key's features and the value's: once forward, and 3 and 2 times backward.
double Flops(const Call& call) {
  const double scores = ElementCount(ScoresShape(call)) * (call.Bool("is_causal") ? 0.5 : 1);
  const double key = call.Tensor("key").size(kFeature);
  const double value = call.Tensor("value").size(kFeature);
  return 2 * scores * (IsBackward(call) ? 3 * key + 2 * value : key + value);
}

// ---- Rules.

void StateLocalLengths(const Call& /*call*/, LocalProgram& p) {
  p.Return(p.RunItself({{"max_q", p.PieceOf("query").shape[kPosition]},
                        {"max_k", p.PieceOf("key").shape[kPosition]}}));
}

constexpr Rewrite kLocalLengths = {"local_lengths", StateLocalLengths};

// Splits the dims of the scores, in either direction.
class ScoreSplitter {
 public:
  ScoreSplitter(const Call& call, Backend backend, Strategies& s)
      : call_(call), backend_(backend), s_(s), scores_(ScoresShape(call)) {}

  void AddRows() {
    SplitKeys(kBatch, SplitQueries(kBatch, Start(kBatch)));
    ByHead();
    // A causal mask counts positions from the start of a rank's own piece.
    if (call_.Bool("is_causal")) return;
    ByQueryPosition();
    // Forward, the softmax spans all keys. Backward, it is known from the log-sum-exp.
    if (is_backward_) ByKeyPosition();
  }

  // Those that need Features::collectives, without dropout and with it.
  void AddBlockRows() {
    const int64_t key_heads = call_.Tensor("key").size(kHead);
    if (key_heads > 1)
      SplitQueries(kHead, Start(kHead)).NonEmpty("query").WithRewrite(kOwnKeyHeads);
    const bool is_causal = call_.Bool("is_causal");
    if (is_causal && call_.Has(MaskName(backend_))) return;
    rewrite_ = is_backward_ ? &kAddBlockGradients : &kMergeBlocks;
    if (is_causal) ByQueryPosition();
    if (is_causal || !is_backward_) ByKeyPosition();
  }
  void AddDropoutRows() {
    rewrite_ = &kDrawApart;
    SplitKeys(kBatch, SplitQueries(kBatch, Start(kBatch)));
    ByHead();
  }

 private:
  // An empty piece has no block, and so meets no kernel.
  bool RunsBlocks() const { return rewrite_ == &kMergeBlocks || rewrite_ == &kAddBlockGradients; }

  // A gradient sums over the dim, unless its tensor has it.
  RowBuilder Start(int dim) {
    RowBuilder row = s_.Row();
    if (is_backward_) row.Partial(Reduce::kSum, {"result"});
    if (backend_ != Backend::kFlash) row.ShardBroadcast(dim, scores_, {MaskName(backend_)});
    if (is_backward_ && backend_ == Backend::kEfficient) {
      row.ShardBroadcast(dim, scores_, {Result(3)});
    }
    if (dim == kKey && !is_backward_) row.Partial(Reduce::kSum, {Result(0)});
    if (dim >= kQuery && call_.Has("max_q")) row.WithRewrite(kLocalLengths);
    if (rewrite_ != nullptr) row.WithRewrite(*rewrite_);
    return row;
  }

  RowBuilder SplitQueries(int dim, RowBuilder row) const {
    row.Shard(dim, {"query", Result(0)});
    if (is_backward_) {
      row.Shard(dim, {GradName(call_), "out", "logsumexp"});
    } else if (call_.output(1).size(dim) != 0 || dim != kQuery) {
      row.Shard(dim, {Result(1)});
    }
    return is_gpu_ && !RunsBlocks() ? row.NonEmpty("query") : row;
  }

  RowBuilder SplitKeys(int dim, RowBuilder row) const {
    row.Shard(dim, {"key", "value"});
    return is_backward_ ? row.Shard(dim, {Result(1), Result(2)}) : row;
  }

  // A rank needs the key heads of its query heads. A lone key head serves all, and stays whole.
  void ByHead() {
    if (scores_[kHead] == 1) return;
    const int64_t key_heads = call_.Tensor("key").size(kHead);
    const RowBuilder row = SplitQueries(kHead, Start(kHead));
    if (key_heads > 1) SplitKeys(kHead, row).Aligned("query", key_heads).NonEmpty("key");
  }

  void ByQueryPosition() {
    const bool is_padded =
        backend_ == Backend::kEfficient && (is_backward_ || call_.Bool("compute_log_sumexp"));
    if (is_padded && scores_[kQuery] % kPaddedPositions != 0) return;
    RowBuilder row = SplitQueries(kPosition, Start(kQuery));
    if (is_padded) row.Aligned("query", scores_[kQuery] / kPaddedPositions);
    if (!is_gpu_ && !is_backward_ && !RunsBlocks()) row.NonEmpty("query");
  }

  void ByKeyPosition() {
    const bool is_vectorised = call_.Has("attn_bias");
    if (is_vectorised && scores_[kKey] % kVectorWidth != 0) return;
    RowBuilder row = SplitKeys(kPosition, Start(kKey));
    if (is_vectorised) row.Aligned("key", scores_[kKey] / kVectorWidth);
    if (is_gpu_ && !RunsBlocks()) row.NonEmpty("key");
  }

  const Call& call_;
  Backend backend_;
  Strategies& s_;
  Shape scores_;
  bool is_backward_ = IsBackward(call_);
  bool is_gpu_ = backend_ != Backend::kCpu;
  const Rewrite* rewrite_ = nullptr;  // Of the rows from now on.
};

// Each feature of the value gives that of the output. The scores' gradient sums over them all.
void SplitValueFeatures(const Call& call, Backend backend, Strategies& s) {
  const int64_t width = call.Tensor("value").size(kFeature);
  if (TiesValueToKeyWidth(backend) || width % kVectorWidth != 0) return;
  RowBuilder row = s.Row();
  if (IsBackward(call)) {
    row.Partial(Reduce::kSum, {"result"}).Shard(kFeature, {GradName(call), "out", Result(2)});
  } else {
    row.Shard(kFeature, {Result(0)});
  }
  row.Shard(kFeature, {"value"}).Aligned("value", width / kVectorWidth).NonEmpty("value");
}

void PassSums(const Call& call, Backend backend, Strategies& s) {
  if (!IsBackward(call)) {
    s.LinearIn({"value"}, {Result(0)});
    return;
  }
  // The value and the output bear on every gradient but the value's own.
  const std::array<Operand, 3> others = {Result(0), Result(1), Result(3)};
  s.LinearIn({GradName(call)});
  s.LinearIn({"value", "out"}, {others.data(), backend == Backend::kEfficient ? 3U : 2U});
}

void Rule(const Call& call, Backend backend, Strategies& s) {
  // Only the kernel knows how ragged sequences and its debug mask are laid out.
  if (call.Has("cum_seq_q") || call.Has("cum_seq_k")) return;
  if (call.Has("return_debug_mask") && call.Bool("return_debug_mask")) return;
  // Dropout draws by the position among a rank's own scores, and no argument can shift that. With
  // the scores split, every rank would drop the same pattern, unless its executor draws apart.
  const bool drops = call.Float("dropout_p") != 0;
  if (!drops) ScoreSplitter(call, backend, s).AddRows();
  SplitValueFeatures(call, backend, s);
  PassSums(call, backend, s);
  if (!s.features().collectives) return;
  ScoreSplitter splitter(call, backend, s);
  drops ? splitter.AddDropoutRows() : splitter.AddBlockRows();
}

// ---- Definitions.

OpDef Attention(Backend backend, absl::Status (*infer)(Call&, Backend), OpDef def) {
  def.infer = [backend, infer](Call& call) { return infer(call, backend); };
  def.rule = [backend](const Call& call, Strategies& s) { Rule(call, backend, s); };
  def.flops = Flops;
  // Kernels differ on a query whose scores are all -inf, and only a mask tells a rewrite of one.
  def.domain = [](const Call&, Domains& d) { d.Range("query", -4, 4).Range("key", -4, 4); };
  return def;
}

void AddCpu(OpList& ops) {
  ops.push_back(Attention(
      Backend::kCpu, InferForward,
      {.schema = "aten::_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, "
                 "Tensor value, float dropout_p=0., bool is_causal=False, *, "
                 "Tensor? attn_mask=None, float? scale=None) -> (Tensor output, Tensor logsumexp)",
       .samples = {"f32[3,4,3,2], f32[3,2,2,2], f32[3,2,2,2], attn_mask=f32[3,1,3,2]",
                   "f32[2,6,3,2], f32[2,6,4,2], f32[2,6,4,2], 0., True, scale=0.5",
                   "f32[1,3,4,2], f32[1,1,3,2], f32[1,1,3,2], attn_mask=f32[1,3]",
                   "f32[1,6,7,1], f32[1,2,5,1], f32[1,2,5,1], 0., True"}}));
  ops.push_back(Attention(
      Backend::kCpu, InferBackward,
      {.schema = "aten::_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, "
                 "Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, "
                 "float dropout_p, bool is_causal, *, Tensor? attn_mask=None, float? scale=None) "
                 "-> (Tensor grad_query, Tensor grad_key, Tensor grad_value)",
       .samples = {"f32[2,4,3,2], f32[2,4,3,2], f32[2,2,4,2], f32[2,2,4,2], f32[2,4,3,2], "
                   "f32[2,4,3], 0., False, attn_mask=f32[2,1,3,4]",
                   "f32[3,3,2,2], f32[3,3,2,2], f32[3,1,3,2], f32[3,1,3,2], f32[3,3,2,2], "
                   "f32[3,3,2], 0., True, scale=0.5",
                   "f32[1,6,5,1], f32[1,6,5,1], f32[1,2,7,1], f32[1,2,7,1], f32[1,6,5,1], "
                   "f32[1,6,5], 0., True"}}));
}

// The results of the flash and the cuDNN kernel up to their random state.
constexpr std::string_view kRaggedResults =
    "-> (Tensor output, Tensor logsumexp, Tensor cum_seq_q, Tensor cum_seq_k, SymInt max_q, "
    "SymInt max_k, ";

void AddFlash(OpList& ops) {
  ops.push_back(Attention(
      Backend::kFlash, InferForward,
      {.schema = absl::StrCat(
           "aten::_scaled_dot_product_flash_attention(Tensor query, Tensor key, Tensor value, "
           "float dropout_p=0., bool is_causal=False, bool return_debug_mask=False, *, "
           "float? scale=None) ",
           kRaggedResults, "Tensor rng_state, Tensor unused, Tensor debug_attn_mask)"),
       .samples = {"bf16[3,4,4,2], bf16[3,2,2,2], bf16[3,2,2,2]",
                   "bf16[2,2,2,2], bf16[2,2,3,2], bf16[2,2,3,2], 0., True",
                   "bf16[2,2,3,2], bf16[2,2,3,2], bf16[2,2,3,2], 0.25",
                   "bf16[1,1,6,1], bf16[1,1,4,1], bf16[1,1,4,1], 0., True"}}));
  ops.push_back(Attention(
      Backend::kFlash, InferBackward,
      {.schema = "aten::_scaled_dot_product_flash_attention_backward(Tensor grad_out, "
                 "Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, "
                 "Tensor cum_seq_q, Tensor cum_seq_k, SymInt max_q, SymInt max_k, float dropout_p, "
                 "bool is_causal, Tensor philox_seed, Tensor philox_offset, *, float? scale=None) "
                 "-> (Tensor grad_query, Tensor grad_key, Tensor grad_value)",
       .may_be_undefined = {"cum_seq_q", "cum_seq_k"},
       .samples = {"bf16[2,4,3,2], bf16[2,4,3,2], bf16[2,2,4,2], bf16[2,2,4,2], bf16[2,4,3,2], "
                   "f32[2,4,3], None, None, 3, 4, 0., False, uint64[2], uint64[]",
                   "bf16[2,2,2,2], bf16[2,2,2,2], bf16[2,2,2,2], bf16[2,2,2,2], bf16[2,2,2,2], "
                   "f32[2,2,2], None, None, 2, 2, 0.25, True, uint64[2], uint64[]",
                   "bf16[1,1,4,1], bf16[1,1,4,1], bf16[1,1,6,1], bf16[1,1,6,1], bf16[1,1,4,1], "
                   "f32[1,1,4], None, None, 4, 6, 0., True, uint64[2], uint64[]"}}));
}

void AddEfficient(OpList& ops) {
  ops.push_back(Attention(
      Backend::kEfficient, InferForward,
      {.schema = "aten::_scaled_dot_product_efficient_attention(Tensor query, Tensor key, "
                 "Tensor value, Tensor? attn_bias, bool compute_log_sumexp, float dropout_p=0., "
                 "bool is_causal=False, *, float? scale=None) "
                 "-> (Tensor output, Tensor log_sumexp, Tensor philox_seed, Tensor philox_offset)",
       .samples = {"f32[2,2,3,2], f32[2,2,2,2], f32[2,2,2,16], f32[1,2,3,2], False",
                   "f32[1,2,64,1], f32[1,2,2,1], f32[1,2,2,1], None, True",
                   "f32[1,2,2,2], f32[1,2,3,2], f32[1,2,3,16], None, True, 0.25, True"}}));
  ops.push_back(Attention(
      Backend::kEfficient, InferBackward,
      {.schema = "aten::_scaled_dot_product_efficient_attention_backward(Tensor grad_out_, "
                 "Tensor query, Tensor key, Tensor value, Tensor attn_bias, Tensor out, "
                 "Tensor logsumexp, Tensor philox_seed, Tensor philox_offset, float dropout_p, "
                 "bool[4] grad_input_mask, bool is_causal=False, *, float? scale=None) "
                 "-> (Tensor, Tensor, Tensor, Tensor)",
       .may_be_undefined = {"attn_bias"},
       .samples = {"f32[2,2,2,1], f32[2,2,2,1], f32[2,2,16,1], f32[2,2,16,1], f32[1,2,2,16], "
                   "f32[2,2,2,1], f32[2,2,32], i64[], i64[], 0., [True, True, True, True]",
                   "f32[1,1,64,1], f32[1,1,64,1], f32[1,1,2,1], f32[1,1,2,1], None, f32[1,1,64,1], "
                   "f32[1,1,64], i64[], i64[], 0., [True, True, True, False]",
                   "f32[1,1,2,16], f32[1,1,2,2], f32[1,1,3,2], f32[1,1,3,16], f32[1,1,2,3], "
                   "f32[1,1,2,16], f32[1,1,32], i64[], i64[], 0.25, [True, True, True, True]",
                   "f32[1,1,3,1], f32[1,1,3,1], f32[1,1,5,1], f32[1,1,5,1], None, f32[1,1,3,1], "
                   "f32[1,1,32], i64[], i64[], 0., [True, True, True, False], True"}}));
}

void AddCudnn(OpList& ops) {
  ops.push_back(Attention(
      Backend::kCudnn, InferForward,
      {.schema = absl::StrCat(
           "aten::_scaled_dot_product_cudnn_attention(Tensor query, Tensor key, Tensor value, "
           "Tensor? attn_bias, bool compute_log_sumexp, float dropout_p=0., bool is_causal=False, "
           "bool return_debug_mask=False, *, float? scale=None) ",
           kRaggedResults, "Tensor philox_seed, Tensor philox_offset, Tensor debug_attn_mask)"),
       .samples = {"bf16[2,4,3,2], bf16[2,2,2,2], bf16[2,2,2,2], bf16[2,1,3,2], True",
                   "bf16[2,1,2,2], bf16[2,1,3,2], bf16[2,1,3,16], None, True, 0., True"}}));
  ops.push_back(Attention(
      Backend::kCudnn, InferBackward,
      {.schema = "aten::_scaled_dot_product_cudnn_attention_backward(Tensor grad_out, "
                 "Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, "
                 "Tensor philox_seed, Tensor philox_offset, Tensor attn_bias, Tensor cum_seq_q, "
                 "Tensor cum_seq_k, SymInt max_q, SymInt max_k, float dropout_p, bool is_causal, "
                 "*, float? scale=None) -> (Tensor, Tensor, Tensor)",
       .may_be_undefined = {"attn_bias", "cum_seq_q", "cum_seq_k"},
       .samples = {"bf16[2,2,3,2], bf16[2,2,3,2], bf16[2,2,2,2], bf16[2,2,2,2], bf16[2,2,3,2], "
                   "f32[2,2,3,1], i64[], i64[], bf16[2,1,3,2], None, None, 3, 2, 0., False",
                   "bf16[1,2,2,16], bf16[1,2,2,2], bf16[1,1,2,2], bf16[1,1,2,16], bf16[1,2,2,16], "
                   "f32[1,2,2,1], i64[], i64[], None, None, None, 2, 2, 0., True"}}));
}

}  // namespace
}  // namespace attention

void AddAttentionOps(OpList& ops) {
  attention::AddCpu(ops);
  attention::AddFlash(ops);
  attention::AddEfficient(ops);
  attention::AddCudnn(ops);
}

}  // namespace shardwise
