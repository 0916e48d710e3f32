// The price and the messages of the exchange between two meshes.
//
// A rank keeps what it holds of what it needs. What the others need of a piece is laid end to end,
// and each replica of the piece sends an equal run of that.
#ifndef SHARDWISE_ENGINE_TRANSFER_CROSSING_H_
#define SHARDWISE_ENGINE_TRANSFER_CROSSING_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/layout/pieces.h"
#include "engine/transfer/transfer.h"

namespace shardwise {

// The axes of two or more ranks on which `layout` is pending.
AxisSet TermAxes(Layout layout, const Mesh& mesh);
// Those of them with a sum or a product, whose terms may be the identity.
AxisSet IdentityAxes(Layout layout, const Mesh& mesh);

// The members of an exchange: the ranks of the first mesh by position, and then the second's
// others.
class MeshPair {
 public:
  // The meshes must outlive it.
  MeshPair(const Mesh& from, const Mesh& to);

  const Mesh& from() const { return from_; }
  const Mesh& to() const { return to_; }
  const std::vector<int64_t>& ranks() const { return ranks_; }
  // The member at a position of the second mesh, and the reverse, which is -1 if there is none.
  int MemberAt(int64_t to_position) const { return members_[to_position]; }
  int ToPositionOf(int64_t member) const { return to_positions_[member]; }

 private:
  const Mesh& from_;
  const Mesh& to_;
  std::vector<int64_t> ranks_;
  std::vector<int> members_;
  std::vector<int> to_positions_;
};

// A mesh's ranks in the order of their pieces. Pieces are numbered by term and then row-major by
// dim, and a rank's slot is its piece times the count of copies, plus its place among the copies.
class Holders {
 public:
  // Along `idle_axes` only the first rank has a slot.
  Holders(const Shape& shape, Layout layout, const Mesh& mesh, AxisSet term_axes,
          AxisSet idle_axes);

  int slots() const { return static_cast<int>(positions_.size()); }
  int copies() const { return copies_; }
  int pieces_per_term() const { return pieces_per_term_; }
  int PositionOf(int slot) const { return positions_[slot]; }
  // -1 for a position that has none, or is outside the mesh.
  int SlotAt(int64_t position) const {
    return position >= 0 && position < slots_.size() ? slots_[position] : -1;
  }
  int PieceOf(int slot) const { return slot / copies_; }
  int TermOf(int piece) const { return piece / pieces_per_term_; }
  const Intervals& Stretches(int piece, int dim) const { return parts_[dim][PartOf(piece, dim)]; }
  // Those of all the parts of `dim` that are numbered before the piece's, rising.
  Intervals StretchesBefore(int piece, int dim) const;
  int64_t Elements(int piece) const;

 private:
  int PartOf(int piece, int dim) const {
    return piece / strides_[dim] % static_cast<int>(parts_[dim].size());
  }

  std::vector<int> positions_;
  std::vector<int> slots_;
  std::vector<std::vector<Intervals>> parts_;  // By dim.
  std::vector<int> strides_;
  int copies_ = 1;
  int pieces_per_term_ = 1;
};

// Making one takes time with the ranks, and so does each rank's step.
class CrossingRoutes {
 public:
  // `meshes` must outlive it. The layouts must be those of a plan for a tensor of this shape.
  CrossingRoutes(const TensorSpec& tensor, const Crossing& crossing, const MeshPair& meshes);

  // The most that any rank sends or receives, or the largest int64.
  int64_t bytes() const { return bytes_; }
  // That of one member, with variable 0 as its input. It is local if no rank sends anything.
  absl::StatusOr<CollectiveStep> StepOf(int64_t member) const;

 private:
  using Wide = __int128_t;
  class Boxes;

  void MatchTerms();
  int64_t CountBytes() const;
  // The elements that a piece of the first mesh has in common with one of the second.
  int64_t Common(int held, int needed) const;
  // The elements of a piece that are sent, counted once for each receiver.
  Wide Demand(int held) const;
  // Those of them that go to the slots before `slot`. `earlier` has its StretchesBefore.
  Wide DemandBefore(int held, int slot, const std::vector<Intervals>& earlier) const;
  // Where the filled part begins in the piece of the rank at a position of the second mesh.
  IntList FilledOffsets(int position) const;
  void ListSends(int slot, Boxes& boxes) const;
  void ListReceives(int slot, Boxes& boxes) const;

  TensorSpec tensor_;
  Crossing crossing_;
  const MeshPair& meshes_;
  Holders senders_;
  Holders receivers_;
  std::vector<int> sources_;   // For each term of the second mesh, the one that it is.
  std::vector<int64_t> kept_;  // By sender's slot: what the rank holds of what it needs.
  int64_t bytes_ = 0;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_TRANSFER_CROSSING_H_
