// torch_npu's fused attention, softmax(mask(scale * (pse + query key^T))) value, and its gradient.
#include "rules/npu/attention.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "engine/op/domain.h"
#include "engine/op/strategies.h"
#include "rules/npu/arguments.h"
#include "rules/npu/ops.h"

namespace shardwise {
namespace npu {
namespace {

constexpr std::array<std::string_view, 5> kLayouts = {"BSH", "SBH", "BSND", "BNSD", "TND"};

// The dims of the scores.
constexpr int kBatch = 0;
constexpr int kHead = 1;
constexpr int kQuery = 2;
constexpr int kKey = 3;

constexpr Operand kGradQuery = Result(0);
constexpr Operand kGradKey = Result(1);
constexpr Operand kGradValue = Result(2);
constexpr Operand kGradPse = Result(3);
constexpr Operand kGradSink = Result(4);

bool IsBackward(const Call& call) { return call.Has("dy"); }
bool IsV3(const Call& call) { return call.schema().name.ends_with("_v3"); }

// ---- Shapes.

Shape ShapeFor(const Attention& a, int64_t heads, int64_t positions, int64_t width) {
  Shape shape(a.joins_heads || a.is_packed() ? 3 : 4, width);
  if (!a.is_packed()) shape[a.batch_dim] = a.batch;
  shape[a.position_dim] = positions;
  shape[a.head_dim] = a.joins_heads ? heads * width : heads;
  return shape;
}

Shape OutputShape(const Attention& a) { return ShapeFor(a, a.heads, a.queries, a.value_width); }

Shape StatisticShape(const Attention& a) {
  if (a.is_packed()) return {a.queries, a.heads, kStatisticCopies};
  return {a.batch, a.heads, a.queries, kStatisticCopies};
}

absl::Status ReadHeads(const Call& call, Attention& a) {
  const int64_t of_query = call.Tensor("query").size(a.head_dim);
  a.heads = call.Int("head_num");
  if (a.heads < 1 || (a.joins_heads ? of_query % a.heads != 0 : of_query != a.heads)) {
    return BadArgument(call, "head_num",
                       absl::StrCat(a.joins_heads ? "a divisor of " : "", "the query's ", of_query,
                                    " on dim ", a.head_dim));
  }
  a.width = a.joins_heads ? of_query / a.heads : call.Tensor("query").size(-1);
  a.key_heads = call.Tensor("key").size(a.head_dim) / (a.joins_heads ? a.width : 1);
  if (a.key_heads == 0 || a.heads % a.key_heads != 0) {
    return BadArgument(call, "key", absl::StrCat("heads that divide the query's ", a.heads));
  }
  a.value_width = call.Tensor("value").size(-1) / (a.joins_heads ? a.key_heads : 1);
  if (a.value_width == 0 || a.value_width > a.width) {
    return BadArgument(call, "value", absl::StrCat("from 1 to ", a.width, " features a head"));
  }
  return absl::OkStatus();
}

// How many sequences a list or a tensor of their ends names; 0 for None.
int64_t SequenceCount(const Call& call, std::string_view ends) {
  if (!call.Has(ends)) return 0;
  return IsV3(call) ? call.Tensor(ends).elements() : static_cast<int64_t>(call.Ints(ends).size());
}

absl::Status CheckSequences(const Call& call, const Attention& a) {
  const int64_t sequences = SequenceCount(call, "actual_seq_qlen");
  if (SequenceCount(call, "actual_seq_kvlen") != sequences) {
    return BadArgument(call, "actual_seq_kvlen",
                       absl::StrCat(sequences, " ends, as in 'actual_seq_qlen'"));
  }
  for (const auto& [ends, length] :
       {std::pair("actual_seq_qlen", a.queries), std::pair("actual_seq_kvlen", a.keys)}) {
    const auto is_outside = [length](int64_t end) { return end < 0 || end > length; };
    if (IsV3(call)) {
      RETURN_IF_ERROR(ExpectDims(call, ends, 1));
      RETURN_IF_ERROR(ExpectIndices(call, ends));
    } else if (a.is_packed() && std::ranges::any_of(call.Ints(ends), is_outside)) {
      return BadArgument(call, ends, absl::StrCat("ends from 0 to ", length));
    }
  }
  const int64_t prefixes = a.is_packed() ? std::max<int64_t>(sequences, 1) : a.batch;
  if (a.reads_prefix() && call.Ints("prefix").size() != prefixes) {
    return BadArgument(call, "prefix", absl::StrCat(prefixes, " lengths, one for each sequence"));
  }
  return absl::OkStatus();
}

// Whether each dim is that of the scores, or is 1 and comes before `first_whole`.
bool FitsScores(const TensorSpec& tensor, const Attention& a, int first_whole) {
  const Shape scores = a.scores();
  for (int dim = 0; dim < scores.size(); ++dim) {
    const int64_t size = tensor.size(dim - 4);
    if (size != scores[dim] && (size != 1 || dim >= first_whole)) return false;
  }
  return !a.is_packed();
}

absl::Status CheckMask(const Call& call, const Attention& a) {
  if (call.Has("padding_mask")) {
    return BadArgument(call, "padding_mask", "None, as torch_npu supports no other");
  }
  if (!call.Has("atten_mask")) return absl::OkStatus();
  const TensorSpec& mask = call.Tensor("atten_mask");
  if (mask.dtype != DType::kBool && mask.dtype != DType::kUInt8) {
    return BadArgument(call, "atten_mask", "dtype bool or uint8");
  }
  if (a.is_packed()) return ExpectDims(call, "atten_mask", 2);
  if (mask.dims() == 2 && !a.reads_mask()) return absl::OkStatus();
  if ((mask.dims() == 2 || mask.dims() == 4) && FitsScores(mask, a, kQuery)) {
    return absl::OkStatus();
  }
  return BadArgument(call, "atten_mask",
                     absl::StrCat("shape [", a.queries, ", ", a.keys,
                                  "], or that after a batch and heads that may be 1"));
}

absl::StatusOr<Attention> CheckAttention(const Call& call) {
  ASSIGN_OR_RETURN(const Attention a, AttentionOf(call));
  RETURN_IF_ERROR(CheckSequences(call, a));
  RETURN_IF_ERROR(CheckMask(call, a));
  RETURN_IF_ERROR(ExpectAllFloating(call, {"pse", "sink"}));
  RETURN_IF_ERROR(ExpectDims(call, "pse", 4));
  if (call.Has("pse") && !FitsScores(call.Tensor("pse"), a, kKey)) {
    return BadArgument(call, "pse",
                       a.is_packed() ? "None in layout TND"
                                     : "a shape that broadcasts to " + ToString(a.scores()));
  }
  RETURN_IF_ERROR(ExpectShape(call, "sink", {a.heads}));
  if (const double kept = call.Float("keep_prob"); kept > 0 && kept <= 1) return a;
  return BadArgument(call, "keep_prob", "a number above 0 and at most 1");
}

absl::Status InferForward(Call& call) {
  ASSIGN_OR_RETURN(const Attention a, CheckAttention(call));
  const DType dtype = call.Tensor("query").dtype;
  call.AddOutput(OutputShape(a), dtype);
  call.AddOutput(StatisticShape(a), DType::kFloat32);
  call.AddOutput(StatisticShape(a), DType::kFloat32);
  call.AddOutput({0}, dtype);
  // Dropout's seed and offset: two tensors, or integers with the length of its mask.
  for (size_t i = 4; i < call.schema().results.size(); ++i) {
    IsV3(call) ? call.AddOutput({1}, DType::kInt64) : call.AddUndefinedOutput();
  }
  return absl::OkStatus();
}

absl::Status InferBackward(Call& call) {
  ASSIGN_OR_RETURN(const Attention a, CheckAttention(call));
  RETURN_IF_ERROR(ExpectAllFloating(call, {"dy", "attention_in", "softmax_max", "softmax_sum"}));
  RETURN_IF_ERROR(ExpectAllShaped(call, {"dy", "attention_in"}, OutputShape(a)));
  RETURN_IF_ERROR(ExpectAllShaped(call, {"softmax_max", "softmax_sum"}, StatisticShape(a)));
  for (const std::string_view name : {"query", "key", "value", "pse"}) {
    if (call.Has(name)) call.AddOutput(call.Tensor(name).shape, call.Tensor(name).dtype);
  }
  if (!call.Has("pse")) call.AddUndefinedOutput();
  call.AddOutput({call.Has("sink") ? a.heads : 0}, DType::kFloat32);
  return absl::OkStatus();
}

// Each score meets the key's features and the value's: once forward, and 3 and 2 times backward.
double Flops(const Call& call) {
  const Attention a = *AttentionOf(call);
  const int64_t sequences = a.is_packed() ? SequenceCount(call, "actual_seq_qlen") : 1;
  double flops = 2.0 / static_cast<double>(std::max<int64_t>(sequences, 1));
  for (const int64_t size : a.scores()) flops *= static_cast<double>(size);
  return flops * (IsBackward(call) ? 3.0 * a.width + 2.0 * a.value_width : a.width + a.value_width);
}

// ---- The rule. The device takes no empty piece.

class AttentionRule {
 public:
  AttentionRule(const Call& call, Strategies& s) : call_(call), a_(*AttentionOf(call)), s_(s) {}

  void AddRows() {
    // Dropout draws by the place among a rank's own scores, from the rank's own seed.
    if (call_.Float("keep_prob") != 1) return;
    const bool has_batch = !a_.is_packed() && SequenceCount(call_, "actual_seq_qlen") == 0;
    if (has_batch && !a_.reads_prefix()) {
      SplitKeys(a_.batch_dim, SplitQueries(kBatch, a_.batch_dim));
    }
    SplitHeads();
    if (is_backward_) s_.LinearIn({"dy"}, Gradients());
    // What a sink does within one head is not confirmed.
    if (call_.Has("sink")) return;
    if (has_batch && !HidesByPosition()) SplitPositions();
    if (!a_.joins_heads) SplitValueFeatures();
    is_backward_ ? s_.LinearIn({"value", "attention_in"}, {kGradQuery, kGradKey, kGradPse})
                 : s_.LinearIn({"value"}, {Result(0)});
  }

 private:
  std::vector<Operand> Gradients() const {
    std::vector<Operand> gradients = {kGradQuery, kGradKey, kGradValue, kGradPse};
    if (call_.Has("sink")) gradients.push_back(kGradSink);
    return gradients;
  }

  // A rank would count the positions from the start of its own piece.
  bool HidesByPosition() const {
    if (a_.sparsity != Sparsity::kMaskAndWindow) return a_.sparsity != Sparsity::kMask;
    return call_.Int("pre_tockens") < a_.queries - 1 || call_.Int("next_tockens") < a_.keys - 1;
  }

  // A gradient sums over the dim, unless its tensor has it.
  RowBuilder Start(int of_scores) {
    RowBuilder row = s_.Row().ShardBroadcast(of_scores, a_.scores(), {"pse", "atten_mask"});
    if (!is_backward_) return row;
    return row.Partial(Reduce::kSum, Gradients())
        .ShardBroadcast(of_scores, a_.scores(), {kGradPse});
  }

  // The statistics have the first three dims of the scores, or in TND the heads on the same dim.
  RowBuilder SplitQueries(int of_scores, int dim) {
    RowBuilder row = Start(of_scores).Shard(dim, {"query", Result(0)}).NonEmpty("query");
    if (!is_backward_) return row.Shard(of_scores, {Result(1), Result(2)});
    return row.Shard(dim, {"dy", "attention_in"}).Shard(of_scores, {"softmax_max", "softmax_sum"});
  }

  RowBuilder SplitKeys(int dim, RowBuilder row) const {
    row.Shard(dim, {"key", "value"}).NonEmpty("key");
    return is_backward_ ? row.Shard(dim, {kGradKey, kGradValue}) : row;
  }

  // A rank needs the key heads of its query heads. A lone key head serves all, and stays whole.
  void SplitHeads() {
    if (a_.heads == 1) return;
    RowBuilder row = SplitQueries(kHead, a_.head_dim).Shard(0, {"sink"});
    row.Local("head_num", "query");
    if (a_.joins_heads) row.Aligned(is_backward_ ? "dy" : Result(0), a_.heads);
    if (is_backward_ && call_.Has("sink")) row.Shard(0, {kGradSink});
    if (a_.key_heads == 1) return;
    SplitKeys(a_.head_dim, row);
    for (const char* name : {"query", "key", "value"}) row.Aligned(name, a_.key_heads);
  }

  // Forward, the softmax spans all keys. Backward, it is known from what the forward saved.
  void SplitPositions() {
    SplitQueries(kQuery, a_.position_dim);
    if (call_.Has("softmax_max") && call_.Has("softmax_sum") && call_.Has("attention_in")) {
      SplitKeys(a_.position_dim, Start(kKey));
    }
  }

  // Each feature of the value gives that of the output. The scores' gradient sums over them all.
  void SplitValueFeatures() {
    RowBuilder row = s_.Row().Shard(-1, {"value"}).NonEmpty("value");
    is_backward_
        ? row.Partial(Reduce::kSum, Gradients()).Shard(-1, {"dy", "attention_in", kGradValue})
        : row.Shard(-1, {Result(0)});
  }

  const Call& call_;
  const Attention a_;
  Strategies& s_;
  const bool is_backward_ = IsBackward(call_);
};

// The scores stay small enough for a statistic that is drawn, and not worked out from them.
void Draw(const Call& call, Domains& d) {
  for (const char* name : {"query", "key", "pse", "sink"}) d.Range(name, -2, 2);
  d.Range("atten_mask", 0, 2);
  if (IsBackward(call)) d.Range("softmax_max", -2, 2).Positive("softmax_sum");
  if (!IsV3(call)) return;
  const Attention a = *AttentionOf(call);
  d.Set("actual_seq_qlen", EndsUpTo(a.queries, SequenceCount(call, "actual_seq_qlen")));
  d.Set("actual_seq_kvlen", EndsUpTo(a.keys, SequenceCount(call, "actual_seq_kvlen")));
}

// ---- Definitions.

// One for all four ops. A packed one is given the ends of two sequences.
struct Sample {
  std::string_view inputs;
  std::string_view output;
  std::string_view statistic;  // Nothing where the backward op is to work it out again.
  std::string_view options;
  bool is_packed = false;
};

constexpr Sample kSamples[] = {
    {"f32[2,4,3,2], f32[2,2,2,2], f32[2,2,2,2]", "f32[2,4,3,2]", "f32[2,4,3,8]",
     "4, 'BNSD', pse=f32[1,4,3,2], atten_mask=bool[2,1,3,2]"},
    {"bf16[3,2,8], bf16[3,3,4], bf16[3,3,2]", "bf16[3,2,4]", "f32[3,4,2,8]",
     "4, 'BSH', atten_mask=uint8[3,4,2,3], pre_tockens=0, next_tockens=1, sink=f32[4]"},
    {"f32[3,2,3], f32[2,2,1], f32[2,2,1]", "f32[3,2,3]", "f32[2,3,3,8]", "3, 'SBH'"},
    {"f32[2,3,2,1], f32[2,4,2,1], f32[2,4,2,1]", "f32[2,3,2,1]", "",
     "2, 'BSND', atten_mask=bool[5,5], pre_tockens=1, next_tockens=0, sparse_mode=4"},
    {"f32[2,2,2,1], f32[2,2,3,1], f32[2,2,3,1]", "f32[2,2,2,1]", "",
     "2, 'BNSD', atten_mask=bool[3,2], prefix=[3,1], sparse_mode=6"},
    {"f32[2,2,2], f32[2,2,2], f32[2,2,2]", "f32[2,2,2]", "", "2, 'BSH', keep_prob=0.75"},
    {"f32[4,4,2], f32[5,2,2], f32[5,2,2]", "f32[4,4,2]", "f32[4,4,8]",
     "4, 'TND', atten_mask=bool[2,2], sparse_mode=3", /*is_packed=*/true},
};

void AddPair(OpList& ops, std::string_view version, const std::string& forward,
             const std::string& backward, std::string_view ends) {
  const auto op = [&](std::string_view name, const std::string& rest, InferFn infer) {
    return OpDef{.schema = absl::StrCat("npu::npu_fusion_attention", name, version,
                                        "(Tensor query, Tensor key, Tensor value, ", rest),
                 .infer = std::move(infer),
                 .rule = [](const Call& call, Strategies& s) { AttentionRule(call, s).AddRows(); },
                 .domain = Draw,
                 .flops = Flops};
  };
  OpDef attention = op("", forward, InferForward);
  OpDef gradient = op("_grad", backward, InferBackward);
  for (const auto& [inputs, output, statistic, options, is_packed] : kSamples) {
    const std::string all = absl::StrCat(options, is_packed ? ends : "");
    attention.samples.push_back(absl::StrCat(inputs, ", ", all, ", scale=0.5"));
    gradient.samples.push_back(absl::StrCat(inputs, ", ", output, ", ", all, ", scale_value=0.5"));
    if (statistic.empty()) continue;
    absl::StrAppend(&gradient.samples.back(), ", softmax_max=", statistic,
                    ", softmax_sum=", statistic, ", attention_in=", output);
  }
  ops.push_back(std::move(attention));
  ops.push_back(std::move(gradient));
}

}  // namespace

absl::StatusOr<Attention> AttentionOf(const Call& call) {
  const std::string_view layout = call.String("input_layout");
  if (std::ranges::count(kLayouts, layout) == 0) {
    return BadArgument(call, "input_layout", "'BSH', 'SBH', 'BSND', 'BNSD' or 'TND'");
  }
  const TensorSpec& query = call.Tensor("query");
  RETURN_IF_ERROR(ExpectFloating(call, "query"));
  for (const std::string_view name : {"query", "key", "value"}) {
    RETURN_IF_ERROR(ExpectDims(call, name, static_cast<int>(layout.size())));
    RETURN_IF_ERROR(ExpectDType(call, name, query.dtype));
    if (call.Tensor(name).elements() > 0) continue;
    return BadArgument(call, name, "no size of 0, which the device refuses");
  }
  Attention a = {.batch_dim = static_cast<int>(layout.find('B')),
                 .position_dim = static_cast<int>(layout.find_first_of("ST")),
                 .head_dim = static_cast<int>(layout.find_first_of("NH")),
                 .joins_heads = layout.ends_with('H')};
  a.batch = a.is_packed() ? 1 : query.size(a.batch_dim);
  a.queries = query.size(a.position_dim);
  a.keys = call.Tensor("key").size(a.position_dim);
  RETURN_IF_ERROR(ReadHeads(call, a));
  RETURN_IF_ERROR(ExpectShape(call, "key", ShapeFor(a, a.key_heads, a.keys, a.width)));
  RETURN_IF_ERROR(ExpectShape(call, "value", ShapeFor(a, a.key_heads, a.keys, a.value_width)));
  const int64_t mode = call.Int("sparse_mode");
  if (mode < 0 || mode > static_cast<int>(Sparsity::kFirstSequenceBanded)) {
    return BadArgument(call, "sparse_mode", "a number from 0 to 8");
  }
  if (call.Has("atten_mask")) a.sparsity = static_cast<Sparsity>(mode);
  return a;
}

}  // namespace npu

void AddNpuAttentionOps(OpList& ops) {
  constexpr std::string_view kHeads = "int head_num, str input_layout, ";
  constexpr std::string_view kMasks =
      "Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, ";
  constexpr std::string_view kWindow =
      "float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647, "
      "int inner_precise=0, ";
  constexpr std::string_view kListedEnds =
      "int[]? prefix=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None, ";
  constexpr std::string_view kTensorEnds =
      "SymInt[]? prefix=None, Tensor? actual_seq_qlen=None, Tensor? actual_seq_kvlen=None, ";
  constexpr std::string_view kModes =
      "int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False, str softmax_layout=\"\", "
      "Tensor? sink=None";
  constexpr std::string_view kGradients = ") -> (Tensor, Tensor, Tensor, Tensor, Tensor)";
  const std::string forward = absl::StrCat(kHeads, kMasks, "float scale=1., ", kWindow);
  const std::string backward =
      absl::StrCat("Tensor dy, ", kHeads, "*, ", kMasks,
                   "Tensor? softmax_max=None, Tensor? softmax_sum=None, Tensor? softmax_in=None, "
                   "Tensor? attention_in=None, float scale_value=1., ",
                   kWindow);
  npu::AddPair(ops, "",
               absl::StrCat(forward, kListedEnds, kModes,
                            ", Tensor? dropout_mask=None, int seed=0, int offset=0) "
                            "-> (Tensor, Tensor, Tensor, Tensor, int, int, int)"),
               absl::StrCat(backward, "int seed=0, int offset=0, int numels=0, ", kListedEnds,
                            kModes, kGradients),
               ", actual_seq_qlen=[1,4], actual_seq_kvlen=[3,5]");
  npu::AddPair(ops, "_v3",
               absl::StrCat(forward, kTensorEnds, kModes,
                            ") -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"),
               absl::StrCat(backward, "Tensor? seed=None, Tensor? offset=None, ", kTensorEnds,
                            kModes, kGradients),
               ", actual_seq_qlen=i64[2], actual_seq_kvlen=i64[2]");
}

}  // namespace shardwise
