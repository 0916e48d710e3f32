// Taking tokens to their rows and back by `order`, which has the visit of each row, as an argsort
// of the visits' experts gives it. The planner puts these in the place of indexing that does the
// same, for they can say what an index cannot: that no visit comes twice.
//
//   moe_gather_rows   result[row] = tokens[order[row] div K]
//   moe_sum_rows      result[token] = the sum of the K rows whose visits are that token's
#include <cstdint>
#include <optional>

#include "engine/base/status.h"
#include "engine/op/domain.h"
#include "engine/op/infer.h"
#include "engine/op/program.h"
#include "engine/op/ragged.h"
#include "moe/ops.h"

namespace shardwise {
namespace {

bool Gathers(const Call& call) { return call.Has("tokens"); }
Operand ByToken(const Call& call) { return Gathers(call) ? "tokens" : "result"; }
Operand ByRow(const Call& call) { return Gathers(call) ? "result" : "rows"; }
const char* Source(const Call& call) { return Gathers(call) ? "tokens" : "rows"; }

int64_t TokenCount(const Call& call) {
  return Gathers(call) ? call.Tensor("tokens").size(0) : call.Int("token_count");
}

absl::Status Infer(Call& call) {
  RETURN_IF_ERROR(ExpectDims(call, "order", 1));
  RETURN_IF_ERROR(ExpectIndices(call, "order"));
  const int64_t visits = call.Tensor("order").size(0);
  const TensorSpec& source = call.Tensor(Source(call));
  if (source.dims() == 0) return BadArgument(call, Source(call), "at least 1 dim");
  const int64_t tokens = TokenCount(call);
  if (tokens == 0 ? visits != 0 : tokens < 0 || tokens > visits || visits % tokens != 0) {
    return BadArgument(call, Gathers(call) ? "tokens" : "token_count",
                       absl::StrCat("a count of tokens that divides the ", visits, " of 'order'"));
  }
  if (!Gathers(call) && (source.size(0) != visits || source.dtype == DType::kBool)) {
    return BadArgument(call, "rows", absl::StrCat(visits, " rows of numbers, as in 'order'"));
  }
  Shape shape = source.shape;
  shape[0] = Gathers(call) ? visits : tokens;
  call.AddOutput(shape, source.dtype);
  return absl::OkStatus();
}

std::optional<RoutedBy> RoutedByOrder(const Call& call) {
  if (TokenCount(call) == 0) return std::nullopt;
  return RoutedBy{.argument = "order",
                  .holds = RoutedBy::Holds::kVisits,
                  .rows = call.Tensor("order").size(0),
                  .tokens = TokenCount(call)};
}

// The rank's visits, in the order of their rows, are an order of their own.
void OwnTokens(const Call& call, LocalProgram& p) {
  const Piece tokens = p.PieceOf(ByToken(call));
  const int64_t each = call.Tensor("order").size(0) / TokenCount(call);
  const Value row_of_visit = p.RunAll("aten.sort.default", {p.Arg("order")})[1];
  const Value own = p.Run("aten.slice.Tensor", {row_of_visit, 0, tokens.offsets[0] * each,
                                                (tokens.offsets[0] + tokens.shape[0]) * each});
  Keywords changed = {{"order", p.RunAll("aten.sort.default", {own})[1]}};
  if (!Gathers(call)) changed.emplace_back("token_count", tokens.shape[0]);
  p.Return(p.RunItself(changed));
}

constexpr Rewrite kOwnTokens = {.name = "own_tokens", .build = OwnTokens, .takes_ragged = true};

void Rule(const Call& call, Strategies& s) {
  for (int dim = 1; dim < call.output().dims(); ++dim) s.Row().Shard(dim, {Source(call), "result"});
  Gathers(call) ? s.Selects({"tokens"}) : s.LinearIn({"rows"});
  if (!s.features().ragged || !RoutedByOrder(call)) return;
  MakeRagged(s.Row().Shard(0, {Source(call), "result"}).WithRewrite(kOwnTokens), Pattern::ByToken(),
             {ByRow(call)});
}

void OrderDomain(const Call& call, Domains& d) {
  d.Distinct("order", call.Tensor("order").size(0));
}

}  // namespace

void AddOrderedRowOps(OpList& ops) {
  ops.push_back({
      .schema = "moe_gather_rows(Tensor tokens, Tensor order) -> Tensor",
      .infer = Infer,
      .rule = Rule,
      .domain = OrderDomain,
      .samples = {"f32[6,5], i64[12]", "bf16[5], i32[5]", "i64[5,2,3], i64[15]"},
      .routed_by = RoutedByOrder,
  });
  ops.push_back({
      .schema = "moe_sum_rows(Tensor rows, Tensor order, int token_count) -> Tensor",
      .infer = Infer,
      .rule = Rule,
      .domain = OrderDomain,
      .samples = {"f32[12,5], i64[12], 6", "bf16[5], i32[5], 5", "f32[15,2,3], i64[15], 5"},
      .routed_by = RoutedByOrder,
  });
}

}  // namespace shardwise
