// What one rank runs: the op on its pieces, or a rewrite's short program of ordinary ops.
#ifndef SHARDWISE_ENGINE_OP_PROGRAM_H_
#define SHARDWISE_ENGINE_OP_PROGRAM_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/call.h"
#include "engine/op/registry.h"
#include "engine/op/rows.h"

namespace shardwise {

// A row for every axis of a mesh, put together.
struct Strategy {
  // One for each of Call::slots(); all-R where the slot is None.
  absl::InlinedVector<Layout, 8> layouts;
  const Rewrite* rewrite = nullptr;
};

// It holds no collective. A tensor's id names a variable: the rank's pieces of the inputs are 0, 1,
// 2... by slot, and the outputs of the steps follow.
struct Program {
  std::vector<Call> steps;
  // The variable of each output of the call, or -1 where that is undefined.
  std::vector<int> results;
};

// The program of the rank at `coordinate`. It fails if the pieces do not fit the op, or give
// results of other shapes than the strategy promises.
absl::StatusOr<Program> ProgramAt(const Registry& registry, const Call& call,
                                  const Strategy& strategy, const Mesh& mesh,
                                  const Coordinate& coordinate);

// What a rewrite is written with. After an error the methods return None, and ProgramAt reports it.
//
//   void ShiftIndices(const Call& call, LocalProgram& p) {
//     const Value local = p.Run("sub", {p.Arg("indices"), p.PieceOf("weight").offsets[0]});
//     p.Return(p.RunItself({{"indices", local}}));
//   }
//
// A rewrite returns new tensors. Where the op writes in place, the engine copies them there.
class LocalProgram {
 public:
  // An argument as this rank has it: tensors are its pieces, and the size argument is local.
  Value Arg(std::string_view name);
  // These three take one tensor, input or result. One that is absent is whole and 0-d.
  Piece PieceOf(Operand operand);
  Layout LayoutOf(Operand operand);
  // Into how many pieces the mesh cuts `dim`, counting empty ones.
  int64_t PieceCount(Operand operand, int dim);
  const Mesh& mesh() const { return mesh_; }
  const Coordinate& coordinate() const { return coordinate_; }

  // Appends a step, and returns its first result or all of them.
  Value Run(std::string_view op, std::vector<Value> args, Keywords kwargs = {});
  std::vector<Value> RunAll(std::string_view op, std::vector<Value> args, Keywords kwargs = {});
  // Appends the op itself (not its in-place or out form) on Arg()s, but for those in `changed`.
  std::vector<Value> RunItself(const Keywords& changed = {});

  // One value for each output of the call; None for one that is undefined.
  void Return(const std::vector<Value>& results);
  // Makes the rewrite fail, if `status` is an error. The first error is the one that is reported.
  void Fail(const absl::Status& status) { status_.Update(status); }

 private:
  friend class Adapter;
  friend class OwnedRewrite;
  friend absl::StatusOr<Program> ProgramAt(const Registry& registry, const Call& call,
                                           const Strategy& strategy, const Mesh& mesh,
                                           const Coordinate& coordinate);

  LocalProgram(const Registry& registry, const Call& call, const Strategy& strategy,
               const Mesh& mesh, const Coordinate& coordinate);

  int SlotOf(Operand operand);
  Slot LocalSlot(int slot) const;
  Request LocalRequest() const;
  std::vector<Value> Append(absl::StatusOr<Call> step);
  // Runs and returns the program that `other` has with `rewrite`. `slots` gives the slot of this
  // call that each of its slots is, or -1.
  void ReturnAs(const Call& other, absl::Span<const int> slots, const Rewrite* rewrite);

  const Registry& registry_;
  const Call& call_;
  const Strategy& strategy_;
  const Mesh& mesh_;
  const Coordinate& coordinate_;
  Request local_;
  // For each variable, the variable whose storage it is.
  std::vector<int> storage_;
  Program program_;
  absl::Status status_;
};

// A rewrite that is made at run time. Strategies point at it, so it must live as long as its op.
class OwnedRewrite : public Rewrite {
 public:
  using Build = std::function<void(const Call&, LocalProgram&)>;

  OwnedRewrite(std::string_view name, Build build);
  OwnedRewrite(const OwnedRewrite&) = delete;
  OwnedRewrite& operator=(const OwnedRewrite&) = delete;

 private:
  std::string name_;
  Build build_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_PROGRAM_H_
