// How much the simulator takes on. docs/limits.md lists these limits for users.
#ifndef SHARDWISE_ENGINE_SIM_LIMITS_H_
#define SHARDWISE_ENGINE_SIM_LIMITS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "engine/op/call.h"

namespace shardwise {

inline constexpr int64_t kMaxSimulatedRanks = 1024;

// A load counts the elements of a run on all ranks, as if each held every tensor whole. Eight flops
// count as one element. A call is shrunk past the first limit, and keeps less of its plan past the
// second.
inline constexpr int64_t kShrinkPastLoad = int64_t{1} << 20;
inline constexpr int64_t kMaxLoad = int64_t{1} << 23;

// For a call that must run large, counting only what each rank holds: the load of one run, which
// bounds the memory, and of all runs together, which bounds the time.
inline constexpr int64_t kMaxRunLoad = int64_t{1} << 27;
inline constexpr int64_t kMaxProofLoad = int64_t{1} << 30;
inline constexpr int64_t kAnyLoad = INT64_MAX;

// Every dtype is held as a double.
inline constexpr double kMaxExactInteger = 0x1p53;

double LoadOf(const TensorSpec& tensor, int64_t ranks);
double LoadOf(const Call& call, int64_t ranks);

// The error for input that is fine, but cannot be simulated. RunKernel gives it for no kernel.
template <typename... Parts>
absl::Status NotChecked(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}
inline bool IsNotChecked(const absl::Status& status) { return absl::IsUnimplemented(status); }

// The NotChecked of CheckLoad.
bool IsTooLarge(const absl::Status& status);

// These give NotChecked, naming the limit.
absl::Status CheckRanks(const Mesh& mesh);
absl::Status CheckLoad(double load, int64_t limit = kMaxLoad);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_LIMITS_H_
