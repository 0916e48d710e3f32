// How the tensors of torch_npu's fused attention are laid out, for its rule and its kernels.
#ifndef SHARDWISE_RULES_NPU_ATTENTION_H_
#define SHARDWISE_RULES_NPU_ATTENTION_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/op/call.h"

namespace shardwise::npu {

// The values of `sparse_mode`. Each hides the scores that its name does not describe.
enum class Sparsity : uint8_t {
  kMaskAndWindow,
  kMask,
  kCausalFromFirst,
  kCausalFromLast,
  kBand,
  kMaskAndPrefix,
  kPrefix,
  kLastSequenceBanded,
  kFirstSequenceBanded,
};

struct Attention {
  // The dims of the query, the key, the value and the result. TND has no batch.
  int batch_dim = -1;
  int position_dim = 0;
  int head_dim = 0;
  bool joins_heads = false;  // One dim holds the features of all heads.

  int64_t batch = 1;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t width = 0;
  int64_t value_width = 0;

  // Without a mask nothing is hidden, whatever the mode.
  Sparsity sparsity = Sparsity::kMask;

  bool is_packed() const { return batch_dim < 0; }
  Shape scores() const { return {batch, heads, queries, keys}; }
  // In the other modes the mask is a fixed triangle, from which the device cuts the pattern.
  bool reads_mask() const {
    return sparsity <= Sparsity::kMask || sparsity == Sparsity::kMaskAndPrefix;
  }
  bool reads_prefix() const {
    return sparsity == Sparsity::kMaskAndPrefix || sparsity == Sparsity::kPrefix;
  }
};

// Refuses a query, key and value that do not fit the layout, `head_num` or each other.
absl::StatusOr<Attention> AttentionOf(const Call& call);

// The statistics hold each number this many times.
inline constexpr int64_t kStatisticCopies = 8;

}  // namespace shardwise::npu

#endif  // SHARDWISE_RULES_NPU_ATTENTION_H_
