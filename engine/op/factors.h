// Factors name the dims of an op's tensors, as einsum does: "mk,kn->mn".
//
// There is a word for each tensor argument in schema order, and one for each result; every entry of
// a list takes the list's word. Tensors past the last word stay whole. In a word:
//
//   a-z   a factor that may be split. A result that lacks it is summed over it.
//   A-Z   a factor that must stay whole.
//   _     a dim of any size, tied to no other, that must stay whole.
//   1     a dim of size 1.
//   ...   any number of dims that may be split. They line up from the right, and broadcast.
//
// No input gives the size of a _, so a result that has one cannot be inferred.
#ifndef SHARDWISE_ENGINE_OP_FACTORS_H_
#define SHARDWISE_ENGINE_OP_FACTORS_H_

#include <cstdint>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/op/call.h"

namespace shardwise {

// One tensor's word.
class FactorWord {
 public:
  // Labels at or past this stand for the dims of "...", counted from the right.
  static constexpr int kEllipsis = 128;

  explicit FactorWord(std::string_view text);

  std::string_view text() const { return text_; }
  bool has_ellipsis() const { return ellipsis_ != std::string_view::npos; }
  // The dims that it names one by one.
  int letters() const { return static_cast<int>(text_.size()) - (has_ellipsis() ? 3 : 0); }
  // The character, or the label past kEllipsis, of a dim of a tensor with `dims` dims. Where the
  // tensor has fewer dims than the word has letters, they line up from the right.
  int Label(int dim, int dims) const;

 private:
  std::string_view text_;
  size_t ellipsis_;
};

// Views the text that it was parsed from.
struct FactorWords {
  absl::InlinedVector<FactorWord, 8> inputs;
  absl::InlinedVector<FactorWord, 4> outputs;
};

absl::StatusOr<FactorWords> ParseFactors(std::string_view text);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_FACTORS_H_
