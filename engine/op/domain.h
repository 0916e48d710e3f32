// What an op's inputs may hold, so that a simulation draws legal data.
#ifndef SHARDWISE_ENGINE_OP_DOMAIN_H_
#define SHARDWISE_ENGINE_OP_DOMAIN_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/call.h"

namespace shardwise {

// It bounds a tensor's whole value, and not the terms of a pending reduction.
struct Domain {
  enum class Kind : uint8_t {
    kAny,
    kNonZero,
    kRange,     // From `low` up to but not `high`.
    kDistinct,  // Integers of that range, none twice.
    kSorted,    // Values of that range that never fall along the last dim.
    kValues,    // `values` in row-major order, or one value throughout.
  };

  Kind kind = Kind::kAny;
  double low = 0;
  double high = 0;
  std::optional<double> also;  // A value outside the range that occurs too, as an ignored index.
  std::vector<double> values;
  // For a range in which not every value is legal at every place: makes a drawn one legal for the
  // element at `position`, in row-major order.
  std::function<double(int64_t position, double drawn)> confine;
};

// Absent tensors and numbers are passed over.
class Domains {
 public:
  // A domain for each input of `call`.
  static absl::StatusOr<std::vector<Domain>> Of(const Call& call);

  Domains& Set(Operand input, const Domain& domain);
  // Passes over a slot that is no input.
  Domains& SetSlot(int slot, const Domain& domain);
  Domains& Range(Operand input, double low, double high);
  Domains& Index(Operand input, int64_t bound) { return Range(input, 0, bound); }
  Domains& Positive(Operand input);
  Domains& NonZero(Operand input) { return Set(input, {.kind = Domain::Kind::kNonZero}); }
  // With as many elements as `bound`, a permutation.
  Domains& Distinct(Operand input, int64_t bound);
  // Makes the op's domains fail, if `status` is an error.
  Domains& Fail(const absl::Status& status);

 private:
  explicit Domains(const Call& call) : call_(call), domains_(call.inputs().size()) {}

  const Call& call_;
  std::vector<Domain> domains_;
  absl::Status status_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_DOMAIN_H_
