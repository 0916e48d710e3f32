// The sizes of a tensor's dims.
#ifndef SHARDWISE_ENGINE_LAYOUT_SHAPE_H_
#define SHARDWISE_ENGINE_LAYOUT_SHAPE_H_

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace shardwise {

using IntList = absl::InlinedVector<int64_t, 6>;
using Shape = IntList;

// A set of dims: bit `d` stands for dim `d`.
using DimSet = unsigned;

// The product of the sizes, or the largest int64 if that overflows.
int64_t ElementCount(absl::Span<const int64_t> shape);

// "[4, 8]".
std::string ToString(absl::Span<const int64_t> list);
inline std::string ToString(const IntList& list) { return ToString(absl::MakeConstSpan(list)); }

// For `a` >= 0 and `b` > 0.
constexpr int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b != 0); }

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_SHAPE_H_
