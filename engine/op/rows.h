// The rows of a rule: for one call, the placements that are right on one mesh axis.
//
// A strategy for the whole mesh takes a row for each axis. That is sound because each axis applies
// its row to the pieces that the axes before it left, as long as every row's conditions hold for
// all the axes together.
#ifndef SHARDWISE_ENGINE_OP_ROWS_H_
#define SHARDWISE_ENGINE_OP_ROWS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/layout/features.h"
#include "engine/op/call.h"

namespace shardwise {

class Collectives;
class LocalProgram;

// A change to the local call, for a rank that cannot just run the op on its pieces. `build` must be
// right for the whole strategy, whichever rows the other axes took. Define each once, as constexpr.
struct Rewrite {
  std::string_view name;
  void (*build)(const Call& call, LocalProgram& program);
  // States the collectives that `build` runs; see collectives.h. A row with such a rewrite is
  // offered only with Features::collectives, and shares no dim with a row of other placements.
  void (*communicates)(const Call& call, Collectives& collectives) = nullptr;
  // Whether it minds only the dims that its own rows split. With features on, the other axes may
  // then split in strides, or take rows with other rewrites, which its RunItself runs.
  bool composes = false;
  // Whether it is right on ragged pieces too. It then reads no offsets but those of the routing.
  bool takes_ragged = false;
};

// What a row needs of the pieces of one dim, once every axis has split it.
struct Condition {
  enum class Kind : uint8_t {
    kEven,     // All pieces are of one size.
    kAligned,  // A dim of size `other` would be cut at the same fractions.
    kAtLeast,  // No piece is smaller than `other`.
    kGrouped,  // The groups of strided axes divide their pieces.
  };

  Kind kind = Kind::kEven;
  int slot = 0;
  int dim = 0;
  int64_t size = 0;
  int64_t other = 0;

  // `layout` is that of `slot`.
  bool Holds(Layout layout, const Mesh& mesh) const;
};

// An integer argument, by its position, that counts what a dim holds, as `head_num` does.
struct CountedDim {
  int argument = 0;
  int slot = 0;
  int dim = 0;
};

// The row that one axis takes.
struct Choice {
  int axis = 0;
  int row = 0;
};

// Row 0 is all-R. A slot that is None reads as R in every row.
class Rows {
 public:
  // All-R alone.
  explicit Rows(const Call& call, Features features = {});

  // Runs the rule of the call's op. The entries of a call over lists each have rows of their own.
  // They include those for the patterns that the call's inputs have, as the features allow.
  static absl::StatusOr<Rows> Of(const Call& call, Features features = {});

  // Repeats each row that splits `dim` of `slot`, with `pattern` there and in the dims that go with
  // it. A row without a rewrite is right for any choice of the dim's elements, and so for this one.
  void AddPattern(const Call& call, int slot, int dim, Pattern pattern);
  // The same for each pattern of a layout that `slot` has or is wanted in.
  void AddPatterns(const Call& call, int slot, Layout layout);

  Features features() const { return features_; }
  int size() const { return static_cast<int>(notes_.size()); }
  // A placement for each of Call::slots().
  absl::Span<const Placement> operator[](int row) const {
    return {placements_.data() + static_cast<size_t>(row) * width_, static_cast<size_t>(width_)};
  }
  absl::Span<const Condition> conditions(int row) const {
    return {conditions_.data() + notes_[row].first_condition,
            static_cast<size_t>(notes_[row].conditions)};
  }
  // Unless the row always rewrites, this makes it right where a condition fails. May be null.
  const Rewrite* rewrite(int row) const { return notes_[row].rewrite; }
  // Whether the row needs its rewrite even where its conditions hold. The rewrite then mends none.
  bool always_rewrites(int row) const {
    const Notes& notes = notes_[row];
    return notes.rewrite != nullptr && (notes.conditions == 0 || notes.needs_both);
  }

  // Those that any row makes local.
  absl::Span<const CountedDim> counted_dims() const { return counted_dims_; }

  // Whether some row may split in a pattern.
  bool has_patterns() const { return has_patterns_; }
  // That of the row, and of its split of one slot.
  Pattern pattern(int row) const { return notes_[row].pattern; }
  Pattern pattern(int row, int slot) const;
  // Whether the row's own dims may be strided though it rewrites.
  bool rewrites_any_piece(int row) const { return notes_[row].rewrites_any_piece; }
  // Whether a strategy may hold several rewrites. That of an entry has room for one.
  bool composes() const { return features_.any() && !is_of_entry_; }
  // Whether some rows are those of Strategies::Reshapes.
  bool reshapes() const { return reshape_.has_value(); }

  // Gives `layouts`, which have the placements of `choices`, their patterns. Returns the axes whose
  // rows' conditions that has settled, or nothing if the rows cannot go together.
  std::optional<AxisSet> SetGroups(absl::Span<const Choice> choices, const Mesh& mesh,
                                   absl::Span<Layout> layouts) const;

 private:
  friend class Adapter;
  friend class RowBuilder;
  friend class Strategies;

  // A row of a reshape is leading if its two dims have equally many runs before them.
  enum class Regroups : uint8_t { kNo, kLeading, kInner };

  struct Notes {
    const Rewrite* rewrite = nullptr;
    int first_condition = 0;
    int conditions = 0;
    // Of `strided_slot`; and of every slot that it splits, unless it regroups or names some.
    Pattern pattern;
    int strided_slot = -1;
    uint32_t ragged_slots = 0;  // In a ragged row of the op's own.
    int64_t ragged_rows = 0;
    bool needs_both = false;
    bool rewrites_any_piece = false;
    Regroups regroups = Regroups::kNo;
  };

  // A ragged row that is offered once a tensor arrives with its pattern.
  struct Waiting {
    std::vector<Placement> placements;
    Notes notes;
  };

  struct Reshape {
    std::array<int, 2> slots;
    std::array<Shape, 2> shapes;
  };

  bool CanRepeat(const Call& call, int row, int slot, Pattern pattern) const;
  void Wake(int slot, int dim, Pattern pattern);
  bool RaggedRowsAgree(absl::Span<const Choice> choices) const;
  bool Regroup(absl::Span<const Choice> choices, const Mesh& mesh,
               absl::Span<Layout> layouts) const;

  Features features_;
  bool is_of_entry_;
  bool has_patterns_ = false;
  int routing_slot_ = 0;  // The argument that ragged rows of the op's own read whole.
  std::optional<Reshape> reshape_;
  int width_;
  absl::InlinedVector<Placement, 192> placements_;
  absl::InlinedVector<Notes, 24> notes_;
  absl::InlinedVector<Condition, 4> conditions_;
  absl::InlinedVector<CountedDim, 1> counted_dims_;
  std::vector<Waiting> waiting_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_ROWS_H_
