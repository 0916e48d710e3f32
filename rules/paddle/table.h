// Paddle's ops as lines of tables.
//
//   {"acos(Tensor x)"},                                        ATen's op of that name
//   {"swish(Tensor x)", "silu"},                               an adapter; see engine/op/adapter.h
//   Own("numel(Tensor x) -> Tensor size", InferNumel, Numel, "f32[5,4]"),
//
// A signature with no result returns `out`, or `x_grad` if it is a gradient's. Samples have "; "
// between them, and an adapter with none has its target's.
#ifndef SHARDWISE_RULES_PADDLE_TABLE_H_
#define SHARDWISE_RULES_PADDLE_TABLE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "engine/op/domain.h"
#include "engine/op/program.h"
#include "engine/op/strategies.h"

namespace shardwise::paddle {

using InferStep = absl::Status (*)(Call& call);
using RuleStep = void (*)(const Call& call, Strategies& s);
using DomainStep = void (*)(const Call& call, Domains& domains);

// The members mean what those of OpDef do.
struct Line {
  std::string_view signature;
  std::string_view same_as;
  std::string_view samples;
  InferStep infer = nullptr;
  RuleStep rule = nullptr;
  DomainStep domain = nullptr;
  std::string_view size_argument;
  double (*flops)(const Call& call) = nullptr;
};

// An op that is no other op, and so has a kernel of its own.
constexpr Line Own(std::string_view signature, InferStep infer, RuleStep rule,
                   std::string_view samples, DomainStep domain = nullptr) {
  return {signature, "", samples, infer, rule, domain};
}

// What a gradient needs of the tensors that it is the gradient of.
enum class Reads : uint8_t {
  kValues,
  kShapes,
  kFactors,  // The forward op is their product, so each bears linearly on the others' gradients.
};

// A gradient that takes its shapes, rows and domains from its forward op. See gradient.h.
struct GradientLine {
  std::string_view signature;
  std::string_view samples;
  Reads reads = Reads::kValues;
  // The forward call, as formulas. By default Paddle's op without "_grad", on the arguments that
  // the two name alike.
  std::string_view forward;
  RuleStep more_rows = nullptr;
  DomainStep more_domains = nullptr;
  absl::Status (*check)(const Call& call) = nullptr;
  // What a rank must run in place of the op wherever it is split. It may give null.
  const Rewrite* (*rewrite)(const Call& call) = nullptr;
};

struct Family {
  absl::Span<const Line> ops;
  absl::Span<const GradientLine> gradients;
};

Family AttentionOps();
Family ElementwiseOps();
Family IndexingOps();
Family LayerOps();
Family OptimiserOps();
Family ProductOps();
Family ReductionOps();
Family ShapeOps();

// The first release's three ops, whose names have no namespace.
void AddAdamW(OpList& ops);
void AddReshapeAndCast(OpList& ops);

// ---- What several families share.

// Whether the op has this bool argument, and it is true.
inline bool Flag(const Call& call, std::string_view name) {
  return call.Has(name) && call.Bool(name);
}

// The first argument, whatever its name.
inline const TensorSpec& First(const Call& call) {
  return call.Tensor(call.schema().arguments[0].name);
}

// The argument "axis" as a dim of a tensor with `dims` dims. Paddle may declare it a Scalar.
absl::StatusOr<int> CheckAxis(const Call& call, int dims);

// Refuses a string argument that is none of `words`.
absl::Status ExpectOneOf(const Call& call, std::string_view name,
                         absl::Span<const std::string_view> words);

// The dim of `tensor` that the argument "data_format" gives the channels.
absl::StatusOr<int> ChannelDim(const Call& call, const TensorSpec& tensor);

// A row for each of the first `dims` dims that `whole` lacks, which splits it in all of `operands`.
void SplitAllBut(DimSet whole, int dims, Operands operands, Strategies& s);

}  // namespace shardwise::paddle

#endif  // SHARDWISE_RULES_PADDLE_TABLE_H_
