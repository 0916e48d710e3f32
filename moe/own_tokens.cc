// The token ops under expert parallelism, where each rank has the permuted rows of its own tokens.
//
// Those rows keep their order, so they are what permuting the rank's tokens alone would give. Each
// rank runs the op as if its tokens were all, with its rows numbered from 0.
#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/op/program.h"
#include "engine/op/ragged.h"
#include "moe/tokens.h"

namespace shardwise {
namespace {

using Holds = RoutedBy::Holds;

// The first of `names` that is a tensor of the call.
std::string_view FirstOf(const Call& call, absl::Span<const std::string_view> names) {
  for (const std::string_view name : names) {
    const std::optional<SlotRange> slots = call.Find(name);
    if (slots && slots->count > 0 && call.slots()[slots->first]) return name;
  }
  return {};
}

std::string_view Permuted(const Call& call) {
  return FirstOf(call, {"permuted_tokens", "grad_permuted_tokens", "x"});
}

std::string_view ByToken(const Call& call) {
  return FirstOf(call,
                 {"tokens", "grad_tokens", "unpermuted_tokens", "grad_unpermuted_tokens", "y"});
}

int64_t RowsOf(const Call& call, std::string_view operand) {
  return call.slots()[call.Find(operand)->first]->size(0);
}

// For each element of a 1-d tensor, its place in a stable order of them.
Value Places(LocalProgram& p, const Value& values, DType dtype) {
  const auto order_of = [&](const Value& keys) {
    return p.RunAll("aten.sort.stable", {keys}, {{"stable", true}})[1];
  };
  return p.Run("aten._to_copy.default", {order_of(order_of(values))}, {{"dtype", dtype}});
}

Value Flat(LocalProgram& p, const Value& tensor) {
  return p.Run("aten.reshape.default", {tensor, IntList{tensor.If<TensorSpec>()->elements()}});
}

// A device's kernel may refuse an empty tensor, and with no rows every result is zero.
std::vector<Value> Zeros(const Call& call, LocalProgram& p, std::string_view like) {
  std::vector<Value> results(call.outputs().size());
  for (int i = 0; i < results.size(); ++i) {
    if (!call.outputs()[i]) continue;
    results[i] = p.Run("aten.new_zeros.default", {p.Arg(like), p.PieceOf(Result(i)).shape},
                       {{"dtype", call.output(i).dtype}});
  }
  return results;
}

void OwnTokens(const Call& call, LocalProgram& p) {
  const RoutedBy by = *RoutedByTokens(call);
  const TensorSpec& key = call.Tensor(by.argument);
  const Piece tokens = p.PieceOf(ByToken(call));
  const int64_t rows = p.PieceOf(Permuted(call)).shape[0];
  // A key of one dim has an entry for each visit.
  const int64_t each = key.size(0) / by.tokens;
  const auto own_part = [&] {
    return p.Run("aten.slice.Tensor", {p.Arg(by.argument), 0, tokens.offsets[0] * each,
                                       (tokens.offsets[0] + tokens.shape[0]) * each});
  };
  std::vector<Value> results;
  if (rows == 0 || ElementCount(tokens.shape) == 0) {
    results = Zeros(call, p, by.argument);
  } else if (by.holds == Holds::kExperts) {
    results = p.RunItself({{"indices", own_part()}, {"num_out_tokens", rows}});
  } else {
    // A dropped visit has a later row than any that is kept, so it stays past the last.
    const Value own = own_part();
    if (own.If<TensorSpec>() == nullptr) return;
    Value local = Places(p, Flat(p, own), key.dtype);
    if (key.dims() > 1) local = p.Run("aten.reshape.default", {local, own.If<TensorSpec>()->shape});
    Keywords changed = {{std::string(by.argument), local}};
    if (call.Has("tokens_size_0")) changed.emplace_back("tokens_size_0", tokens.shape[0]);
    if (call.Has("permuted_tokens_size_0")) changed.emplace_back("permuted_tokens_size_0", rows);
    results = p.RunItself(changed);
    results.resize(call.outputs().size());
  }
  if (by.holds == Holds::kExperts) {
    results = {results[0], Places(p, Flat(p, p.Arg("indices")), DType::kInt32)};
  }
  p.Return(results);
}

constexpr Rewrite kOwnTokens = {.name = "own_tokens", .build = OwnTokens, .takes_ragged = true};

}  // namespace

std::optional<RoutedBy> RoutedByTokens(const Call& call) {
  RoutedBy by = {.argument = "sorted_indices",
                 .holds = Holds::kRows,
                 .rows = RowsOf(call, Permuted(call)),
                 .tokens = RowsOf(call, ByToken(call))};
  if (call.Has("scatter_index")) {
    by.argument = "scatter_index";
    by.may_be_no_routing = true;
  } else if (!call.Has("sorted_indices")) {
    by.argument = "indices";
    by.holds = Holds::kExperts;
    by.rows_result = "sorted_indices";
  }
  const int64_t visits = call.Tensor(by.argument).elements();
  // A row that no visit names would be no token's.
  if (visits == 0 || by.rows > visits || (by.may_be_no_routing && by.rows < visits)) {
    return std::nullopt;
  }
  return by;
}

void AddOwnTokensRow(const Call& call, Strategies& s, Operands by_token, Operands rows) {
  const std::optional<RoutedBy> by = s.features().ragged ? RoutedByTokens(call) : std::nullopt;
  if (!by) return;
  MakeRagged(s.Row().Shard(0, by_token).Shard(0, rows).WithRewrite(kOwnTokens), Pattern::ByToken(),
             rows, by->may_be_no_routing ? RaggedOffer::kOnArrival : RaggedOffer::kAlways);
}

}  // namespace shardwise
