// The rows of a rule: for one call, the placements that are right on one mesh axis.
//
// A strategy for the whole mesh takes a row for each axis. That is sound because each axis applies
// its row to the pieces that the axes before it left, as long as every row's conditions hold for
// all the axes together.
#ifndef SHARDWISE_ENGINE_OP_ROWS_H_
#define SHARDWISE_ENGINE_OP_ROWS_H_

#include <cstdint>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/op/call.h"

namespace shardwise {

class LocalProgram;

// A change to the local call, for a rank that cannot just run the op on its pieces. `build` must be
// right for the whole strategy, whichever rows the other axes took. Define each once, as constexpr.
struct Rewrite {
  std::string_view name;
  void (*build)(const Call& call, LocalProgram& program);
};

// What a row needs of the pieces of one dim, once every axis has split it.
struct Condition {
  enum class Kind : uint8_t {
    kEven,     // All pieces are of one size.
    kAligned,  // A dim of size `other` would be cut at the same fractions.
    kAtLeast,  // No piece is smaller than `other`.
  };

  Kind kind = Kind::kEven;
  int slot = 0;
  int dim = 0;
  int64_t size = 0;
  int64_t other = 0;

  // `layout` is that of `slot`.
  bool Holds(Layout layout, const Mesh& mesh) const;
};

// Row 0 is all-R. A slot that is None reads as R in every row.
class Rows {
 public:
  // All-R alone.
  explicit Rows(const Call& call);

  // Runs the rule of the call's op. The entries of a call over lists each have rows of their own.
  static absl::StatusOr<Rows> Of(const Call& call);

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

 private:
  friend class RowBuilder;
  friend class Strategies;

  struct Notes {
    const Rewrite* rewrite = nullptr;
    int first_condition = 0;
    int conditions = 0;
    bool needs_both = false;
  };

  int width_;
  absl::InlinedVector<Placement, 192> placements_;
  absl::InlinedVector<Notes, 24> notes_;
  absl::InlinedVector<Condition, 4> conditions_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_ROWS_H_
