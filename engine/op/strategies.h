// What a rule is written with.
//
//   void Mm(const Call& call, Strategies& s) {
//     s.Factors("mk,kn->mn").LinearInEach({"self", "mat2"});
//   }
//
// A rule names operands and says what is true of the op. The engine adds the all-R row, passes over
// tensors that are None and results that are undefined, and drops the rows that cannot be: a split
// of a dim that a tensor lacks, P(avg) on integers, a row whose named inputs are all absent.
//
// A number, given as a Scalar or for a tensor, may be named like a tensor. Every rank has all of
// it, so it passes for P(avg), P(max) and P(min), and for P(sum) only if it is zero.
//
// These classes and LocalProgram define the rule language. Rule files and Python have the same
// words, and tests/python/test_rule_language.py fails if one of the three gains a word alone.
#ifndef SHARDWISE_ENGINE_OP_STRATEGIES_H_
#define SHARDWISE_ENGINE_OP_STRATEGIES_H_

#include <array>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "engine/op/call.h"
#include "engine/op/rows.h"

namespace shardwise {

class Strategies;
enum class RaggedOffer : uint8_t;

inline constexpr std::array<Operand, 1> kAllResults = {"result"};

// Writes the newest row. Whatever is not named is R.
class RowBuilder {
 public:
  RowBuilder& Set(Placement placement, Operands operands);
  RowBuilder& SetSlot(int slot, Placement placement);
  // A negative `dim` counts from the end of each operand.
  RowBuilder& Shard(int dim, Operands operands);
  RowBuilder& Partial(Reduce reduce, Operands operands);
  // Splits `dim` of `shape` in operands that broadcast to that shape. One that is repeated along
  // the dim stays R.
  RowBuilder& ShardBroadcast(int dim, const Shape& shape, Operands operands);

  // Conditions on the dim that the row already splits in `operand`. See Condition.
  RowBuilder& Even(Operand operand);
  RowBuilder& Aligned(Operand operand, int64_t other_size);
  RowBuilder& AtLeast(Operand operand, int64_t piece);
  RowBuilder& NonEmpty(Operand operand) { return AtLeast(operand, 1); }

  // The integer `argument` counts what lies along the dim that the row splits in `operand`, as
  // `head_num` does. Each rank passes its share, so the row holds only where those are whole. That
  // is the row's rewrite, "local_counts". None, and a count below 1, stay as they are.
  RowBuilder& Local(std::string_view argument, Operand operand);

  // Each rank runs `rewrite` in place of the op. The row's conditions must hold all the same.
  RowBuilder& WithRewrite(const Rewrite& rewrite);
  // Where one of the row's conditions fails, `rewrite` mends that. Elsewhere the op runs as it is.
  RowBuilder& ElseRewrite(const Rewrite& rewrite);

  // The row's rewrite reads no offsets on the dims that the row splits, so they may be strided too.
  // A row that has no rewrite needs no such word.
  RowBuilder& AlsoStrided();

  // Former names. The first is ElseRewrite in a row that has conditions, and else WithRewrite.
  RowBuilder& Rewriting(const Rewrite& rewrite);
  RowBuilder& AlwaysRewriting(const Rewrite& rewrite) { return WithRewrite(rewrite); }

 private:
  friend class Adapter;
  friend class Strategies;
  friend RowBuilder& MakeRagged(RowBuilder& row, Pattern pattern, Operands operands,
                                RaggedOffer offered);

  explicit RowBuilder(Strategies& strategies) : strategies_(strategies) {}
  RowBuilder& Require(Condition::Kind kind, SlotRange slots, int64_t other);
  RowBuilder& Regroup(std::array<int, 2> slots, Rows::Regroups regroups);
  RowBuilder& Ragged(Pattern pattern, Operands operands, bool waits);

  Strategies& strategies_;
};

class Strategies {
 public:
  // Appends to `rows`, which must be those of `call`.
  Strategies(const Call& call, Rows& rows) : call_(call), rows_(rows) {}

  // What the caller has asked for. The engine itself drops the rows that need more, so a rule asks
  // only to save the time of writing them, or to keep a new row from callers that asked for
  // nothing.
  Features features() const { return rows_.features(); }

  // Starts a row, and ends the one before.
  RowBuilder Row();

  // ---- Splits.

  // A row for each factor that may be split (see factors.h). Inputs of size 1 on a larger factor
  // broadcast. `addends` are added to the result, so they are P(sum) where it is.
  Strategies& Factors(std::string_view factors, Operands addends = {});
  // A row for each dim of the first result (or of the first input, if there is none), to which all
  // tensors broadcast.
  Strategies& Pointwise();
  // The first result has the elements of `input`, in their order, under another shape: a row for
  // each pair of dims that can hold the same pieces, in strides if need be.
  Strategies& Reshapes(Operand input);

  // ---- Pending reductions. Each says how `results` depend on the inputs while the others are
  // held fixed. Results that are not named must not depend on those inputs. A row is left out
  // where the dtypes would break it.

  // f(a + a', b + b') = f(a, b) + f(a', b'): P(sum) and P(avg) pass through all of them at once.
  Strategies& LinearIn(Operands inputs, Operands results = kAllResults);
  Strategies& LinearInEach(Operands inputs, Operands results = kAllResults);
  // Linear in all of them at once, but for an added term: P(avg) passes through any of them.
  Strategies& AffineIn(Operands inputs, Operands results = kAllResults);
  // Each result element depends on one element of `input`, and never falls as that rises (or never
  // rises, if `slope` is negative): P(max) and P(min) pass.
  Strategies& MonotoneIn(Operand input, double slope = 1, Operands results = kAllResults);
  Strategies& IncreasingIn(Operands inputs, Operands results = kAllResults);
  Strategies& DecreasingIn(Operands inputs, Operands results = kAllResults);
  // Each result element is a copy of an element of one of `inputs`: every reduction passes through
  // all of them at once, and P(avg), P(max) and P(min) through any of them. Name a fill value among
  // the inputs, or pass `fill` for a constant that the op itself writes.
  Strategies& Selects(Operands inputs, Operands results = kAllResults);
  Strategies& SelectsOr(double fill, Operands inputs, Operands results = kAllResults);
  // Offers the rows so far again, with `operand` pending where it was R. That is right for an input
  // whose values are never read, and for a result that is always zero.
  Strategies& AlsoPartial(Operand operand, Reduce reduce = Reduce::kSum);
  // Only the shape of `input` counts, so the rows so far also take it as any pending reduction.
  Strategies& IgnoresValuesOf(Operand input);

  // Makes the rule fail, if `status` is an error.
  Strategies& Fail(const absl::Status& status);

  // Ends the last row, and says whether the rule was well formed.
  absl::Status Finish();

 private:
  friend class RowBuilder;

  enum class Needs : uint8_t { kSums, kOrder, kSameValues };

  SlotRange Resolve(Operand operand);
  absl::Span<Placement> Current();
  bool Allows(const Rewrite& rewrite) const;
  void EndRow();
  bool Completes(absl::Span<Placement> row) const;
  bool RepeatsEarlier(absl::Span<const Placement> row) const;
  bool DTypesAllow(Needs needs, Operands inputs, Operands results);
  void Pass(Reduce from, Reduce to, Operands inputs, Operands results);
  void PassThroughAny(Reduce reduce, Operands inputs, Operands results);
  void PassCopies(bool sums, bool products, Operands inputs, Operands results);

  const Call& call_;
  Rows& rows_;
  absl::Status status_;
  // About the row that is being written.
  bool is_open_ = false;
  bool is_impossible_ = false;
  bool names_input_ = false;
  bool places_input_ = false;
  bool names_condition_ = false;
  bool rewrites_only_to_mend_ = false;
  bool waits_ = false;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_STRATEGIES_H_
