// A call whose arguments are bound to its op's schema, and whose results are inferred.
#ifndef SHARDWISE_ENGINE_OP_CALL_H_
#define SHARDWISE_ENGINE_OP_CALL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/op/op.h"
#include "engine/op/value.h"

namespace shardwise {

// Names tensors of a call: an argument or a result by its name in the schema, or "result" for all
// results. A list's name stands for all its entries.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor): rules name operands by plain strings.
  constexpr Operand(const char* name) : name(name) {}
  constexpr Operand(std::string_view name, int index = -1) : name(name), index(index) {}
  // NOLINTEND(google-explicit-constructor)

  std::string_view name;
  int index = -1;  // One entry alone.
};

using Operands = absl::Span<const Operand>;

constexpr Operand Entry(std::string_view list, int index) { return {list, index}; }
constexpr Operand Result(int index) { return {"result", index}; }

// Slots are numbered through the inputs and on through the outputs.
struct SlotRange {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
};

// An input that is written in place, and the output that returns it, if one does.
struct Write {
  int input = 0;
  int output = -1;
};

class Call {
 public:
  // `op` must outlive the call. An error names the op and the argument.
  static absl::StatusOr<Call> Bind(const Op& op, const Request& request);
  // For an op that no registry holds.
  static absl::StatusOr<Call> Bind(std::shared_ptr<const Op> op, const Request& request);

  Call(const Call& other);
  Call(Call&& other) noexcept;
  Call& operator=(const Call& other);
  Call& operator=(Call&& other) noexcept;
  ~Call();

  const Op& op() const { return *op_; }
  const Schema& schema() const { return op_->schema; }

  // ---- Arguments by name. Asking for one that the schema lacks, or as the wrong type, gives a
  // harmless value and sets misuse().

  // Whether the schema has the argument and it is not None. The one lookup that takes any name.
  bool Has(std::string_view name) const;
  const Value& Get(std::string_view name) const;
  int64_t Int(std::string_view name) const;
  // Any number, also one given for a tensor.
  double Float(std::string_view name) const;
  bool Bool(std::string_view name) const;
  bool Bool(std::string_view list, int index) const;
  // These three give `otherwise` unless Has(name).
  int64_t IntOr(std::string_view name, int64_t otherwise) const;
  double FloatOr(std::string_view name, double otherwise) const;
  DType DTypeOr(std::string_view name, DType otherwise) const;
  // These two are empty for None.
  std::string_view String(std::string_view name) const;
  const IntList& Ints(std::string_view name) const;
  // The argument's value if it is a number, which a tensor argument may be too.
  std::optional<double> Number(std::string_view name) const;
  // A number, for a tensor or as a Scalar, reads as a 0-d tensor: bool, int64 or float32.
  const TensorSpec& Tensor(std::string_view name) const;
  absl::Span<const Slot> Tensors(std::string_view name) const;

  const absl::Status& misuse() const { return misuse_; }

  // ---- Slots: one per tensor, with lists flattened. A number given for a tensor has none.

  absl::Span<const Slot> slots() const { return slots_; }
  absl::Span<const Slot> inputs() const { return slots().first(input_count_); }
  absl::Span<const Slot> outputs() const { return slots().subspan(input_count_); }
  // For an output that is defined.
  const TensorSpec& output(int index = 0) const;
  // Nothing if there is no such operand. Arguments that are not tensors have no slots.
  std::optional<SlotRange> Find(Operand operand) const;
  SlotRange SlotsOfArgument(int position) const { return bound_[position].slots; }
  // "self", "tensors[2]"; an output without a name is "result", or "result[1]" among several.
  std::string SlotName(int slot) const;
  absl::Span<const Write> writes() const { return writes_; }

  // The argument at `position`, with its tensors.
  Value Argument(int position) const;
  // What binds to this call again, with every argument by position.
  Request ToRequest() const;
  // The same op on other arguments.
  absl::StatusOr<Call> Rebind(const Request& request) const;

  // ---- Lists of independent entries, as in a foreach op.

  // The call of each entry. An entry's tensor has its slot in this call as its id, and entry `i`
  // gives output `i`, if there are outputs.
  absl::Span<const Call> entries() const { return entries_; }
  bool is_entry() const { return is_entry_; }
  // In an entry: whether all entries share this input, which therefore stays R.
  bool IsShared(int input) const { return (shared_inputs_ >> input) & 1; }

  // ---- For shape inference. References to tensors stay valid while it adds outputs.

  void AddOutput(Shape shape, DType dtype);
  // Also for a result that is no tensor.
  void AddUndefinedOutput();
  // Request::outputs.
  absl::Span<const Slot> declared_outputs() const { return declared_outputs_; }
  // Corrects the schema's in-place mark, for an op that writes an argument only in some calls.
  void SetWritten(std::string_view name, bool written);

  // Gives the outputs the ids `first`, `first` + 1 and so on.
  void NumberOutputs(int first);
  // Gives each input the id that `names` has at its present one.
  void RenumberInputs(absl::Span<const int> names);
  void SetLayout(int input, Layout layout) { slots_[input]->layout = layout; }

 private:
  struct Bound {
    Value value;  // None for tensors, which are in the slots.
    SlotRange slots;
    bool is_given = false;  // Not None.
  };

  explicit Call(const Op& op);

  absl::Status BindArguments(const Request& request);
  absl::Status BindArgument(const Parameter& parameter, const Value& value);
  absl::Status Infer();
  absl::Status InferEntries();
  absl::Status CheckOutputs();
  absl::Status FindWrites();
  SlotRange SlotsOfResult(int result) const;
  template <typename T>
  const T* Read(std::string_view name, std::string_view type) const;
  void Misused(std::string_view name, std::string_view type) const;

  const Op* op_;
  std::shared_ptr<const Op> owned_op_;
  std::vector<Bound> bound_;
  std::vector<Slot> slots_;
  int input_count_ = 0;
  uint64_t written_arguments_ = 0;
  absl::InlinedVector<Write, 2> writes_;
  std::vector<Slot> declared_outputs_;
  // Outputs past the room that slots_ has, which may not move while inference runs.
  std::vector<Slot> further_outputs_;
  std::vector<Call> entries_;
  bool is_entry_ = false;
  uint64_t shared_inputs_ = 0;
  mutable absl::Status misuse_;
};

// Whether Call::Bind failed because the arguments are not those of the schema, in number, name or
// type, so that another overload may have been meant.
bool IsMismatch(const absl::Status& status);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_CALL_H_
