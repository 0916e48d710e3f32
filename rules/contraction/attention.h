// What the files on fused attention share. Tensors are [batch, head, position, feature].
#ifndef SHARDWISE_RULES_CONTRACTION_ATTENTION_H_
#define SHARDWISE_RULES_CONTRACTION_ATTENTION_H_

#include <cstdint>
#include <string_view>

#include "engine/op/call.h"
#include "engine/op/rows.h"

namespace shardwise::attention {

// The dims of the scores. The first three are also those of the query.
inline constexpr int kBatch = 0;
inline constexpr int kHead = 1;
inline constexpr int kQuery = 2;
inline constexpr int kKey = 3;
// The last two dims of the query, the key and the value.
inline constexpr int kPosition = 2;
inline constexpr int kFeature = 3;

// The efficient kernel pads the positions of its log-sum-exp to a multiple of this.
inline constexpr int64_t kPaddedPositions = 32;

enum class Backend : uint8_t { kCpu, kFlash, kEfficient, kCudnn };

Backend BackendOf(const Call& call);

inline std::string_view MaskName(Backend backend) {
  return backend == Backend::kCpu ? "attn_mask" : "attn_bias";
}

inline bool IsBackward(const Call& call) { return call.Has("logsumexp"); }

// In a backward op. The back ends differ in this name.
inline std::string_view GradName(const Call& call) { return call.schema().arguments[0].name; }

// ---- Rewrites, in attention_blocks.cc.

// For split keys, and for split queries under a causal mask. Neither has a mask beside that.
extern const Rewrite kMergeBlocks;
extern const Rewrite kAddBlockGradients;
// For split query heads beside whole key heads.
extern const Rewrite kOwnKeyHeads;
// For dropout on a split batch or split heads.
extern const Rewrite kDrawApart;

}  // namespace shardwise::attention

#endif  // SHARDWISE_RULES_CONTRACTION_ATTENTION_H_
