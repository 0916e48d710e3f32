// How a tensor lies on a mesh: a placement for each axis.
#ifndef SHARDWISE_ENGINE_LAYOUT_LAYOUT_H_
#define SHARDWISE_ENGINE_LAYOUT_LAYOUT_H_

#include <array>
#include <bit>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>

#include "engine/base/limits.h"
#include "engine/layout/mesh.h"

namespace shardwise {

// On bool, sum and max are OR, and product and min are AND.
enum class Reduce : uint8_t { kSum, kAvg, kMax, kMin, kProduct };

inline constexpr std::array<Reduce, 5> kReductions = {Reduce::kSum, Reduce::kAvg, Reduce::kMax,
                                                      Reduce::kMin, Reduce::kProduct};

// What the ranks along one axis hold: the whole (R), a piece of a dim (S), or a term of a pending
// reduction (P).
class Placement {
 public:
  constexpr Placement() = default;

  static constexpr Placement Replicate() { return {}; }
  // For 0 <= `dim` < kMaxDims.
  static constexpr Placement Shard(int dim) { return Placement(kFirstShard + dim); }
  static constexpr Placement Partial(Reduce reduce = Reduce::kSum) {
    return Placement(1 + static_cast<int>(reduce));
  }

  constexpr bool is_replicate() const { return code_ == 0; }
  constexpr bool is_shard() const { return code_ >= kFirstShard; }
  constexpr bool is_partial() const { return code_ != 0 && code_ < kFirstShard; }
  constexpr int dim() const { return code_ - kFirstShard; }
  constexpr Reduce reduce() const { return static_cast<Reduce>(code_ - 1); }

  friend constexpr bool operator==(Placement, Placement) = default;

 private:
  friend class Layout;
  static constexpr int kFirstShard = 8;

  constexpr explicit Placement(int code) : code_(code) {}

  uint8_t code_ = 0;
};

// Which elements an axis takes of the piece that it is given to split.
struct Pattern {
  enum class Kind : uint8_t {
    kStrided,   // Its part of each of `count` equal groups. With one group, that is a plain split.
    kByToken,   // The rows of its share of the tokens.
    kByExpert,  // The rows of its share of `count` experts.
  };

  Kind kind = Kind::kStrided;
  int count = 1;

  static constexpr Pattern ByToken() { return {Kind::kByToken}; }
  static constexpr Pattern ByExpert(int experts) { return {Kind::kByExpert, experts}; }

  constexpr bool is_plain() const { return *this == Pattern(); }
  // How many rows a rank then has depends on the data; see token_routing.h.
  constexpr bool is_ragged() const { return kind != Kind::kStrided; }

  friend constexpr auto operator<=>(Pattern, Pattern) = default;
};

// A placement for each axis and, where several axes split one dim, the turn of each: turn 0 splits
// the dim, turn 1 splits each piece again. The turns on a dim are always 0, 1, 2... with no gap, so
// equal layouts have equal bits. The default is R on any mesh.
//
// A split may be strided, S(d/k), or ragged. A Placement does not say so; ask pattern().
class Layout {
 public:
  constexpr Layout() = default;

  // Axes split from left to right.
  constexpr Layout(std::initializer_list<Placement> placements) {
    int axis = 0;
    for (const Placement placement : placements) *this = With(axis++, placement);
  }

  constexpr Placement operator[](int axis) const { return Placement(byte(axis) & kCodeMask); }
  constexpr int turn(int axis) const { return byte(axis) >> kTurnShift; }

  // The axes that have this placement.
  constexpr AxisSet AxesWith(Placement placement) const {
    return AxesOf(~NonZero((bits_ & (kOnes * kCodeMask)) ^ (kOnes * placement.code_)));
  }
  constexpr AxisSet AxesSplitting(int dim) const { return AxesWith(Placement::Shard(dim)); }
  constexpr AxisSet split_axes() const { return AxesOf(NonZero(bits_ & (kOnes * kShardMask))); }
  constexpr AxisSet partial_axes() const { return AxesOf(NonZero(bits_)) & ~split_axes(); }
  // The axes whose placement, turn or pattern are not those of `other`.
  constexpr AxisSet AxesUnlike(Layout other) const {
    const AxisSet unlike = AxesOf(NonZero(bits_ ^ other.bits_));
    return groups_ == other.groups_ ? unlike : unlike | AxesGroupedUnlike(other);
  }

  // Whether every split gives a rank one stretch, as torch.chunk does.
  constexpr bool is_plain() const { return groups_ == 0; }
  constexpr bool is_strided() const { return strided_axes() != 0; }
  constexpr bool is_ragged() const { return ragged_axes() != 0; }
  constexpr AxisSet strided_axes() const { return counted_axes() & ~ragged_axes(); }
  constexpr AxisSet ragged_axes() const { return (groups_ >> 8) & 0xFF; }
  constexpr AxisSet patterned_axes() const { return counted_axes() | ragged_axes(); }
  Pattern pattern(int axis) const;
  // The k of S(d/k), and otherwise 1.
  int64_t groups(int axis) const {
    return Contains(strided_axes(), axis) ? pattern(axis).count : 1;
  }
  // For an `axis` that splits. Nothing for a count past kMaxGroups, or past the 2^(48/m) that each
  // of m axes with a count has room for.
  std::optional<Layout> WithPattern(int axis, Pattern pattern) const;
  std::optional<Layout> WithGroups(int axis, int64_t groups) const;
  constexpr Layout WithoutGroups() const { return Layout(bits_, 0); }

  // Places `axis`, which must be R. A split takes the last turn on its dim.
  constexpr Layout With(int axis, Placement placement) const {
    const int turn = placement.is_shard() ? CountAxes(AxesWith(placement)) : 0;
    return With(axis, placement, turn);
  }
  // The same, for a caller that knows the turn.
  constexpr Layout With(int axis, Placement placement, int turn) const {
    return Layout(bits_ | static_cast<uint64_t>(placement.code_ | turn << kTurnShift) << 8 * axis,
                  groups_);
  }
  // Makes `axes` R. The axes that remain on a dim keep their order.
  Layout Without(AxisSet axes) const;
  // The same, but faster, where no remaining axis has a later turn than a removed one.
  constexpr Layout WithoutInnermost(AxisSet axes) const {
    const uint64_t spread = (axes * kOnes) & 0x8040201008040201;
    return Layout(bits_ & ~((NonZero(spread) >> 7) * 0xFF),
                  (patterned_axes() & axes) == 0 ? groups_ : GroupsWithout(axes));
  }

  // Whether every dim is split from left to right.
  bool InDefaultOrder() const;
  // Pending reductions of two kinds have no one meaning, except sum with avg.
  bool MixesReductions() const;

  // The placements and turns, and the patterns. The second word is 0 in a plain layout.
  constexpr uint64_t bits() const { return bits_; }
  constexpr uint64_t group_bits() const { return groups_; }
  friend constexpr bool operator==(Layout, Layout) = default;
  friend constexpr auto operator<=>(Layout, Layout) = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, Layout layout) {
    return Hash::combine(std::move(hash), layout.bits_, layout.groups_);
  }

  // Faster than std::popcount where the compiler may not assume an instruction for it.
  static constexpr int CountAxes(AxisSet axes) {
    constexpr uint64_t kNibbleCounts = 0x4332322132212110;
    return ((kNibbleCounts >> 4 * (axes & 15)) & 15) + ((kNibbleCounts >> 4 * (axes >> 4)) & 15);
  }

 private:
  static constexpr int kTurnShift = 5;
  static constexpr uint64_t kCodeMask = 0x1F;
  static constexpr uint64_t kShardMask = 0x18;
  static constexpr uint64_t kOnes = 0x0101010101010101;
  static constexpr uint64_t kHighBits = kOnes * 0x80;

  static constexpr int kCountBits = 48;

  constexpr explicit Layout(uint64_t bits, uint64_t groups) : bits_(bits), groups_(groups) {}
  constexpr AxisSet counted_axes() const { return groups_ & 0xFF; }
  // Out of line, to keep strides out of the searches' way.
  AxisSet AxesGroupedUnlike(Layout other) const;
  uint64_t GroupsWithout(AxisSet axes) const;
  constexpr int byte(int axis) const { return static_cast<int>((bits_ >> 8 * axis) & 0xFF); }

  // The high bit of each byte that is not zero.
  static constexpr uint64_t NonZero(uint64_t bytes) {
    return (((bytes & ~kHighBits) + ~kHighBits) | bytes) & kHighBits;
  }
  // Gathers the high bit of each byte.
  static constexpr AxisSet AxesOf(uint64_t flags) {
    return static_cast<AxisSet>((((flags & kHighBits) >> 7) * 0x0102040810204080) >> 56);
  }

  uint64_t bits_ = 0;
  // The low byte is the set of axes with a count, and the next that of the ragged axes. The counts
  // share the rest equally.
  uint64_t groups_ = 0;
};

// The axes of a set, lowest first: `for (int axis : EachAxis(axes))`.
class EachAxis {
 public:
  constexpr explicit EachAxis(AxisSet axes) : rest_(axes) {}

  constexpr EachAxis begin() const { return *this; }
  static constexpr EachAxis end() { return EachAxis(0); }
  constexpr int operator*() const { return std::countr_zero(rest_); }
  constexpr void operator++() { rest_ &= rest_ - 1; }
  friend constexpr bool operator==(EachAxis, EachAxis) = default;

 private:
  AxisSet rest_;
};

// The axes that split `dim`, in the order of their turns.
absl::InlinedVector<int, kMaxAxes> SplitOrder(Layout layout, int dim);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_LAYOUT_H_
