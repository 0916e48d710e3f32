// Reads the parts that descriptions and graphs are made of. Each error points at the faulty value.
#ifndef SHARDWISE_ENGINE_WIRE_DECODE_H_
#define SHARDWISE_ENGINE_WIRE_DECODE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/json/document.h"
#include "engine/op/domain.h"
#include "engine/op/program.h"
#include "engine/op/registry.h"

namespace shardwise {

absl::StatusOr<Mesh> ReadMesh(Json json);

// "all", a list of names, or nothing.
absl::StatusOr<Features> ReadFeatures(Json json);

// A split of a dim that its tensor lacks is an error, but a pattern, which is only compared, may
// name one.
enum class Reading : uint8_t { kExact, kPattern };

// A list with a placement for each of `axes`, or one string that holds them all.
absl::StatusOr<Layout> ReadLayout(Json json, int axes, int dims, Reading reading = Reading::kExact);

// From the members of a tensor's object. Only `shape` must exist.
absl::StatusOr<TensorSpec> ReadTensorSpec(Json shape, Json dtype);

// From the members `range` and `value` of `tensor`. With neither, any value; with both, the
// value, which must lie in the range.
absl::StatusOr<Domain> ReadHint(Json range, Json value, const TensorSpec& tensor);

// An object, or a string as DTensor prints its spec. A tensor with a `range` or a `value` adds that
// to `hints`, and has its index there as its id.
absl::StatusOr<TensorSpec> ReadTensor(Json json, const Mesh& mesh, std::vector<Domain>& hints);

// The members of an object that state a call. Only `op` must exist.
struct CallMembers {
  Json op;
  Json args;
  Json kwargs;
  Json schema;
};

// Binds the call. `read_tensor` reads each object and printed tensor among the arguments, and
// `outputs` are those of Request.
absl::StatusOr<Call> ReadCall(const Registry& registry, const CallMembers& members,
                              absl::FunctionRef<absl::StatusOr<TensorSpec>(Json)> read_tensor,
                              std::vector<Slot> outputs = {});

// A layout for each of `slots`, and null for each that is None.
absl::StatusOr<std::vector<Layout>> ReadLayouts(Json json, absl::Span<const Slot> slots, int axes,
                                                Reading reading);

// For each result, the layout that a `to` wants, if any.
using Targets = std::vector<std::optional<Layout>>;
absl::StatusOr<Targets> ReadTargets(Json json, absl::Span<const Slot> results, const Mesh& mesh);

// {"inputs", "outputs"}, and optionally the name of one of the rule's rewrites.
absl::StatusOr<Strategy> ReadStrategy(Json json, const Call& call, int axes, Reading reading);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_WIRE_DECODE_H_
