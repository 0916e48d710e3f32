// The engine's values as Python's. The caller holds the GIL.
#ifndef SHARDWISE_PYTHON_CONVERT_H_
#define SHARDWISE_PYTHON_CONVERT_H_

#include "engine/kernel/kernel.h"
#include "engine/op/call.h"
#include "nanobind/nanobind.h"

namespace shardwise {

// A shardwise.Call. A derived form has the schema and the arguments of its op.
nanobind::object ToPython(const Call& call);

// For each tensor a bytearray with a copy of its doubles, or None.
nanobind::list BytesOf(const SlotData& tensors);
// Copies them back. It refuses as a kernel does.
void Fill(SlotData& tensors, const nanobind::list& all);

}  // namespace shardwise

#endif  // SHARDWISE_PYTHON_CONVERT_H_
