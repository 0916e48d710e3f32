// What one rank runs: the op on its pieces, or a rewrite's short program of ordinary ops and
// collectives.
#ifndef SHARDWISE_ENGINE_OP_PROGRAM_H_
#define SHARDWISE_ENGINE_OP_PROGRAM_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/call.h"
#include "engine/op/collectives.h"
#include "engine/op/registry.h"
#include "engine/op/rows.h"

namespace shardwise {

// A row for every axis of a mesh, put together.
struct Strategy {
  // One for each of Call::slots(); all-R where the slot is None.
  absl::InlinedVector<Layout, 8> layouts;
  const Rewrite* rewrite = nullptr;
  // The rewrites within that one, where it composes: each runs in place of the op in the one
  // before. In a call over lists there is one for each entry instead, or null.
  std::vector<const Rewrite*> inner;
  // The op's `out` tensors stay as they came, and its program writes new ones in their place.
  bool allocates_out = false;
};

// Outermost first, and each once.
absl::InlinedVector<const Rewrite*, 2> RewritesOf(const Strategy& strategy);
// "halo", "halo+local_channels", or nothing.
std::string RewriteName(const Strategy& strategy);
// Whether one of them states collectives.
bool Communicates(const Strategy& strategy);
// The part that is for entry `index` of a call over lists.
Strategy EntryStrategy(const Call& call, int index, const Strategy& strategy);
// Whether an input is the `out` of add.out, which the rule of add does not name.
bool IsOutArgument(const Call& call, int slot);

// An input that is written in place, and the variable whose value and shape it ends with.
struct Update {
  int input = 0;
  int variable = 0;
};

// The box of a whole tensor of random numbers that a rank's kernel is to draw.
struct DrawBox {
  IntList offsets;
  Shape whole;
};

// A tensor's id names a variable: the rank's pieces of the inputs are 0, 1, 2... by slot, and the
// outputs of the ops and collectives follow, in the order in which they run.
struct Program {
  std::vector<Call> steps;
  // The variable of each output of the call, or -1 where that is undefined.
  std::vector<int> results;
  // Each runs after as many steps as its position says. Only Features::collectives gives an op any.
  std::vector<CollectiveStep> collectives;
  std::vector<Update> updates;  // Only in a program that has its reshards.
  std::optional<DrawBox> draws;
  int variables = 0;  // How many there are.

  // The steps between collective `index` and the one before; past the last, those that remain.
  absl::Span<const Call> StepsBefore(size_t index) const;
  // These two give their outputs the next variables.
  const Call& Append(Call step);
  const TensorSpec& Append(CollectiveStep collective);
  // Appends `other`. `names` has the variables here that are its inputs, and gets all its others.
  void Inline(const Program& other, std::vector<int>& names);
  void Inline(absl::Span<const Call> others, std::vector<int>& names);
};

// Whether a program's collectives list their groups and messages, which takes time with the ranks.
enum class Routing : uint8_t { kListed, kOmitted };

// The program of the rank at `coordinate`. It fails if the pieces do not fit the op, or give
// results of other shapes than the strategy promises.
absl::StatusOr<Program> ProgramAt(const Registry& registry, const Call& call,
                                  const Strategy& strategy, const Mesh& mesh,
                                  const Coordinate& coordinate, Routing routing = Routing::kListed);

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
  // These four take one tensor, input or result. One that is absent is whole and 0-d.
  Piece PieceOf(Operand operand);
  Layout LayoutOf(Operand operand);
  // Into how many pieces the mesh cuts `dim`, counting empty ones, and which of them is this
  // rank's.
  int64_t PieceCount(Operand operand, int dim);
  int64_t PieceIndex(Operand operand, int dim);
  const Mesh& mesh() const { return mesh_; }
  const Coordinate& coordinate() const { return coordinate_; }

  // Appends a step, and returns its first result or all of them.
  Value Run(std::string_view op, std::vector<Value> args, Keywords kwargs = {});
  std::vector<Value> RunAll(std::string_view op, std::vector<Value> args, Keywords kwargs = {});
  // Appends the op itself (not its in-place or out form) on Arg()s, but for those in `changed`.
  std::vector<Value> RunItself(const Keywords& changed = {});

  // ---- Collectives. Each is the next that the rewrite states; see collectives.h.

  Value AllReduce(const Value& statistic, Reduce reduce);
  // The largest or smallest of the values, and the least index that has it. A NaN beats any number.
  std::vector<Value> AllReducePairs(const Value& values, const Value& indices, Reduce reduce);
  // The ranks' statistics joined along `dim`, in the order of their pieces.
  Value AllGather(const Value& statistic, int dim);
  // The box that the footprints give, with `fill` where it lies past the source's edges.
  Value Fetch(const Value& fill = 0);

  // One value for each output of the call; None for one that is undefined.
  void Return(const std::vector<Value>& results);
  // Makes the rewrite fail, if `status` is an error. The first error is the one that is reported.
  void Fail(const absl::Status& status) { status_.Update(status); }

 private:
  friend class Adapter;
  friend class OwnedRewrite;
  friend void SetDraws(LocalProgram& p, DrawBox box);
  friend void RunOnLocalCounts(const Call& call, LocalProgram& p);
  friend Value RunStatedMove(LocalProgram& p, Collective collective, const Value& piece);
  friend absl::StatusOr<Program> ProgramAt(const Registry& registry, const Call& call,
                                           const Strategy& strategy, const Mesh& mesh,
                                           const Coordinate& coordinate, Routing routing);

  // One of the strategy's rewrites, while it builds.
  struct Level {
    const Rewrite* rewrite = nullptr;
    Statements statements;
    size_t sent = 0;
    std::optional<std::vector<Value>> returned;
  };

  LocalProgram(const Registry& registry, const Call& call, const Strategy& strategy,
               const Mesh& mesh, const Coordinate& coordinate, Routing routing);

  int SlotOf(Operand operand);
  std::optional<int> DimOf(int slot, int dim) const;
  Slot LocalSlot(int slot) const;
  Request LocalRequest() const;
  void AllocateOut();
  std::vector<Value> Append(absl::StatusOr<Call> step);
  // Builds the next rewrite within, and gives what it returns.
  std::vector<Value> Build(const Rewrite& rewrite);
  void Store(const std::vector<Value>& results);
  // Runs and returns the program that `other` has. `slots` gives the slot of this call that each of
  // its slots is, or -1.
  void ReturnAs(const Call& other, absl::Span<const int> slots, const Strategy& strategy);
  void ReturnEntries();
  std::vector<int> AllReduceTogether(absl::Span<const CollectiveStep> steps);

  // Null after an error.
  const Statement* NextStatement(Collective collective, const Value* statistic);
  absl::StatusOr<CollectiveStep> StartStep(const StatedCollective& stated, const TensorSpec& input,
                                           std::vector<Coordinate>& group) const;

  const Registry& registry_;
  const Call& call_;
  const Strategy& strategy_;
  const Mesh& mesh_;
  const Coordinate& coordinate_;
  const Routing routing_;
  Request local_;
  std::vector<int> targets_;  // For each input, the variable that a write to it goes to.
  std::vector<Level> levels_;
  Program program_;
  absl::Status status_;
};

// For an op whose kernel draws by the place among its own elements, and has no argument for that.
inline void SetDraws(LocalProgram& p, DrawBox box) { p.program_.draws = std::move(box); }

// The rewrite of RowBuilder::Local.
void RunOnLocalCounts(const Call& call, LocalProgram& p);

// Runs the next collective, which StateGather or StateScatter has stated, on this rank's `piece`.
Value RunStatedMove(LocalProgram& p, Collective collective, const Value& piece);

// A rewrite that is made at run time. Strategies point at it, so it must live as long as its op.
class OwnedRewrite : public Rewrite {
 public:
  using Build = std::function<void(const Call&, LocalProgram&)>;
  using State = std::function<void(const Call&, Collectives&)>;

  OwnedRewrite(std::string_view name, Build build, State state = nullptr, bool composes = false);
  OwnedRewrite(const OwnedRewrite&) = delete;
  OwnedRewrite& operator=(const OwnedRewrite&) = delete;

 private:
  std::string name_;
  Build build_;
  State state_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_PROGRAM_H_
