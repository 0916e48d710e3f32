#include "rules/movement/indices.h"

#include <algorithm>
#include <optional>

#include "engine/op/domain.h"
#include "rules/movement/dims.h"

namespace shardwise {
namespace {

using Kind = Combination::Kind;

std::optional<Kind> ParseReduction(std::string_view name) {
  if (name == "sum") return Kind::kSum;
  if (name == "mean") return Kind::kMean;
  if (name == "prod") return Kind::kProduct;
  if (name == "amax" || name == "max") return Kind::kMax;
  if (name == "amin" || name == "min") return Kind::kMin;
  return std::nullopt;
}

Reduce ExtremeOf(Kind kind) { return kind == Kind::kMax ? Reduce::kMax : Reduce::kMin; }

}  // namespace

absl::Status ExpectSomewhereToPoint(const Call& call, std::string_view indices, int64_t size) {
  if (size > 0 || call.Tensor(indices).elements() == 0) return absl::OkStatus();
  return BadArgument(call, indices, "no indices into an empty dim");
}

absl::Status CheckIndexPerElement(const Call& call) {
  const TensorSpec& self = call.Tensor("self");
  const TensorSpec& index = call.Tensor("index");
  ASSIGN_OR_RETURN(const int along, CheckDim(call, "dim", self.dims()));
  if (index.elements() == 0) return absl::OkStatus();
  RETURN_IF_ERROR(ExpectIndices(call, "index"));
  if (std::max(index.dims(), 1) != std::max(self.dims(), 1)) {
    return BadArgument(call, "index", absl::StrCat(Counted(self.dims(), "dim"), " like 'self'"));
  }
  for (int dim = 0; dim < self.dims(); ++dim) {
    if (dim == along || index.size(dim) <= self.size(dim)) continue;
    return BadArgument(call, "index",
                       absl::StrCat("a size of at most ", self.size(dim), " on dim ", dim));
  }
  return ExpectSomewhereToPoint(call, "index", self.size(along));
}

absl::StatusOr<int> CheckIndexPerSlice(const Call& call) {
  const TensorSpec& self = call.Tensor("self");
  ASSIGN_OR_RETURN(const int dim, CheckDim(call, "dim", self.dims()));
  RETURN_IF_ERROR(ExpectIndices(call, "index"));
  if (call.Tensor("index").dims() > 1) return BadArgument(call, "index", "at most 1 dim");
  RETURN_IF_ERROR(ExpectSomewhereToPoint(call, "index", self.size(dim)));
  return dim;
}

void IndexAlongDim(const Call& call, Domains& d) {
  d.Index("index", call.Tensor("self").size(DimOfSelf(call)));
}

Combination CombinationOf(const Call& call) {
  if (call.Has("reduce")) {
    return {.kind = ParseReduction(call.String("reduce")).value_or(Kind::kAssign),
            .includes_self = call.Bool("include_self")};
  }
  const bool adds = call.Has("accumulate") ? call.Bool("accumulate")
                                           : call.op().origin().schema.name.ends_with("_add");
  return {.kind = adds ? Kind::kSum : Kind::kAssign, .scale = call.FloatOr("alpha", 1)};
}

absl::Status CheckReduction(const Call& call) {
  if (!call.Has("reduce") || ParseReduction(call.String("reduce"))) return absl::OkStatus();
  return BadArgument(call, "reduce", "sum, prod, mean, amax or amin");
}

void ShareOutValues(const Call& call, Strategies& s, absl::FunctionRef<void(RowBuilder)> split) {
  const Combination update = CombinationOf(call);
  // Otherwise a rank would have to know which elements the others write.
  if (!update.includes_self) return;
  if (update.kind == Kind::kSum) {
    split(s.Row().Partial(Reduce::kSum, {"self", "result"}));
  } else if (update.kind == Kind::kProduct) {
    split(s.Row().Partial(Reduce::kProduct, {"self", "result"}));
  } else if (update.kind == Kind::kMax || update.kind == Kind::kMin) {
    split(s.Row().Partial(ExtremeOf(update.kind), kAllResults));
    split(s.Row().Partial(ExtremeOf(update.kind), {"self", "result"}));
  }
}

void PassThroughUpdate(const Call& call, Operand values, bool is_one_value, Strategies& s) {
  const Combination update = CombinationOf(call);
  if (update.kind == Kind::kAssign || (is_one_value && !update.includes_self)) {
    s.Selects({"self", values});
    return;
  }
  // Each old element then stays or is lost.
  if (!update.includes_self) s.AffineIn({"self"}).MonotoneIn("self");
  if (update.kind == Kind::kProduct) {
    if (update.includes_self) s.LinearIn({"self"});
    if (is_one_value) s.AffineIn({values});
    return;
  }
  s.MonotoneIn("self");
  // As a bool, a negative scale is true.
  if (is_one_value) s.MonotoneIn(values, call.output().dtype == DType::kBool ? 1 : update.scale);
  if (update.kind == Kind::kMax || update.kind == Kind::kMin) {
    s.Row().Partial(ExtremeOf(update.kind), {values, "result"});
    s.Row().Partial(ExtremeOf(update.kind), {"self", values, "result"});
  } else if (update.kind == Kind::kSum || IsFloating(call.Tensor("self").dtype)) {
    // A mean of integers is rounded.
    s.LinearIn({"self", values});
  }
}

}  // namespace shardwise
