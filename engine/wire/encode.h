// Writes the parts that answers are made of.
#ifndef SHARDWISE_ENGINE_WIRE_ENCODE_H_
#define SHARDWISE_ENGINE_WIRE_ENCODE_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "engine/interop/interop.h"
#include "engine/json/writer.h"
#include "engine/solve/solve.h"

namespace shardwise {

// In place of a count of axes: the first axis's placement alone, with no list around it.
inline constexpr int kFirstAxisOnly = 0;

// ---- These write one value.

void WriteMesh(const Mesh& mesh, JsonWriter& out);
void WriteLayout(Layout layout, int axes, JsonWriter& out);
// That of a tensor with `dims` dims. In Paddle's notation it is an object, with a tensor's keys,
// unless it is ragged, which that cannot say.
void WriteLayout(Layout layout, int dims, Spelling spelling, JsonWriter& out);
// A list with the layout of each of `slots`, and null for each that is None.
void WriteLayouts(absl::Span<const Slot> slots, absl::Span<const Layout> layouts, Spelling spelling,
                  JsonWriter& out);
// As a description has it.
void WriteValue(const Value& value, int axes, JsonWriter& out);
// The same, but a tensor has only its shape and dtype.
void WriteUnplacedValue(const Value& value, JsonWriter& out);
void WriteStrategy(const Strategy& strategy, const Call& call, Spelling spelling, JsonWriter& out);
// With a `to_mesh`, the last step ends on that.
void WriteSteps(const ReshardPlan& plan, int dims, Spelling spelling, JsonWriter& out,
                const Mesh* to_mesh = nullptr);
void WriteCost(const Cost& cost, JsonWriter& out);
// A decision's `inputs`, `outputs` and `mutated`.
void WriteInputs(const Decision& decision, Spelling spelling, JsonWriter& out);
void WriteOutputs(const Decision& decision, Spelling spelling, JsonWriter& out);
void WriteMutated(const Decision& decision, Spelling spelling, JsonWriter& out);
void WriteUpdates(const Program& program, const Call* call, JsonWriter& out);

// ---- These write members of an object that the caller has begun.

// `op`, and `args` by name. A tensor is a reference to what `name_of` makes of its id.
void WriteCallMembers(const Call& call, absl::FunctionRef<std::string(int)> name_of,
                      JsonWriter& out);
// `extend_reshard` adds members to the entry of `reshards` that has this index.
void WriteDecisionMembers(
    const Decision& decision, Spelling spelling, JsonWriter& out,
    absl::FunctionRef<void(size_t)> extend_reshard = [](size_t) {});
// `program`, whose ops read as a graph's nodes do, `results`, and any `draws`.
// `call` is null for a reshard's.
void WriteProgramMembers(const Program& program, const Call* call, JsonWriter& out);

// The name that a framework calls the op by, or else the registry's.
std::string_view FullName(const Op& op);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_WIRE_ENCODE_H_
