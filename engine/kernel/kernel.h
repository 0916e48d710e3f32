// Reference kernels: plain single-device code that knows nothing of rules or meshes.
//
//   void Mm(const Call& call, Tensors& t) {
//     const Tensor& a = t.In("self");
//     const Tensor& b = t.In("mat2");
//     ForEachIndex({a.size(0), b.size(1), a.size(1)}, [&](const IntList& i) {
//       t.Out().at({i[0], i[1]}) += a.at({i[0], i[2]}) * b.at({i[2], i[1]});
//     });
//   }
#ifndef SHARDWISE_ENGINE_KERNEL_KERNEL_H_
#define SHARDWISE_ENGINE_KERNEL_KERNEL_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/kernel/tensor.h"
#include "engine/op/call.h"
#include "engine/op/program.h"

namespace shardwise {

// The data of a call's slots, with nothing where a slot is None.
using SlotData = std::vector<std::optional<Tensor>>;

class Kernels;

// The data that a kernel works on.
class Tensors {
 public:
  Tensors(const Call& call, SlotData& inputs, uint64_t seed, const Kernels* kernels = nullptr,
          const DrawBox* draws = nullptr);

  // A number, for a tensor or as a Scalar, reads as a 0-d tensor. None is refused: ask Call::Has.
  const Tensor& In(Operand input);
  // An input that the op writes but does not return.
  Tensor& Mutable(Operand input);
  // Zeros of the inferred shape and dtype, to fill or to replace. They are never the storage of an
  // input: a result that is written in place is copied there afterwards.
  Tensor& Out(int index = 0);
  // The same on every rank, for random ops.
  uint64_t seed() const { return seed_; }
  // Null unless the kernel is to draw a box of a larger tensor's numbers.
  const DrawBox* draws() const { return draws_; }

  SlotData& inputs() { return inputs_; }
  SlotData& outputs() { return outputs_; }

 private:
  friend class Kernels;

  const Call& call_;
  SlotData& inputs_;
  SlotData outputs_;
  std::map<int, Tensor> numbers_;
  uint64_t seed_;
  const Kernels* kernels_;
  const DrawBox* draws_;
};

// It sees only calls that shape inference has accepted. Outputs are rounded to their dtype for it.
using KernelFn = std::function<void(const Call&, Tensors&)>;

// Kernels by Op::id. A derived form runs the kernel of its op, and an adapter with none of its own
// that of its target.
class Kernels {
 public:
  // Replaces any kernel that the ops had.
  void Add(std::string_view id, KernelFn kernel);
  void Add(std::initializer_list<std::string_view> ids, const KernelFn& kernel);
  // Null if there is none.
  const KernelFn* Find(const Op& op) const;
  std::vector<std::string_view> ids() const;
  // Those that a call of `op` runs.
  Kernels For(const Op& op) const;

  // Says of the kernels so far that they treat all sizes alike, but for what their arguments say.
  // Only then may a small call be proven in place of a large one. Add withdraws it.
  void VouchForAll();
  // Says that `op` runs the kernel of `lender` on the same arguments, and so has its word.
  void VouchAsFor(const Op& op, const Op& lender);
  // The op whose names say what `op`'s arguments mean. Null if nobody vouches for its kernel.
  const Op* ModelOf(const Op& op) const;

 private:
  static void RunTarget(const Call& call, Tensors& tensors);

  std::map<std::string, KernelFn, std::less<>> by_id_;
  std::map<std::string, const Op*, std::less<>> models_;  // Null for an op that is its own.
};

// Runs the call on `inputs`, and returns its outputs. An input that is written in place keeps its
// storage and takes any new shape and dtype; the output that returns it shares that storage.
// Unimplemented if the op has no kernel.
absl::StatusOr<SlotData> RunKernel(const Kernels& kernels, const Call& call, SlotData& inputs,
                                   uint64_t seed = 0, const DrawBox* draws = nullptr);

// Runs steps of a program, and appends their outputs to its `variables`.
absl::Status RunSteps(const Kernels& kernels, absl::Span<const Call> steps, SlotData& variables,
                      uint64_t seed = 0, const DrawBox* draws = nullptr);

// RunKernel for one rank's program, on its pieces. One with collectives needs an Executor.
absl::StatusOr<SlotData> RunProgram(const Kernels& kernels, const Program& program,
                                    SlotData& inputs, uint64_t seed = 0);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_KERNEL_KERNEL_H_
