// The sizes past which the engine refuses its input. docs/limits.md lists them for users.
#ifndef SHARDWISE_ENGINE_BASE_LIMITS_H_
#define SHARDWISE_ENGINE_BASE_LIMITS_H_

#include <cstdint>

namespace shardwise {

// A layout packs one byte per axis into a word.
inline constexpr int kMaxAxes = 8;
inline constexpr int kMaxDims = 16;
inline constexpr int64_t kMaxRanks = int64_t{1} << 24;

// Leaves room to add up the bytes of a whole decision in 64 bits.
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 56;

// Entries of a list argument, and results of a call.
inline constexpr int kMaxListLength = 65536;

// The k of a strided split S(d/k), and the experts of a ragged one.
inline constexpr int64_t kMaxGroups = int64_t{1} << 20;

// What one collective of a rank's program lists: the ranks of its group, and its boxes.
inline constexpr int64_t kMaxListedRanks = 65536;
inline constexpr int64_t kMaxBoxes = int64_t{1} << 22;

// Searches are exact on this many axes of two or more ranks, and budgeted on more.
inline constexpr int kMaxExactAxes = 4;

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_BASE_LIMITS_H_
