// A question to the solver, as words that are equal only if the questions are.
#ifndef SHARDWISE_ENGINE_SOLVE_CACHE_KEY_H_
#define SHARDWISE_ENGINE_SOLVE_CACHE_KEY_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "engine/solve/solve.h"

namespace shardwise {

// It reuses its buffer from one question to the next.
class CacheKey {
 public:
  void Write(const Request& request, const Mesh& mesh, const SolveOptions& options);
  // It never equals the key of a request, which may bind to another overload.
  void Write(const Call& call, const Mesh& mesh, const SolveOptions& options);

  absl::Span<const uint64_t> words() const { return {buffer_.data(), size_}; }
  uint64_t Hash() const;

 private:
  // Where to write the next `count` words.
  uint64_t* Extend(size_t count) {
    if (size_ + count > buffer_.size()) buffer_.resize(2 * (size_ + count));
    size_ += count;
    return buffer_.data() + size_ - count;
  }

  void AddText(std::string_view text);
  template <typename Number>
  void AddList(absl::Span<const Number> numbers);
  void AddTensor(const TensorSpec& tensor);
  void AddValue(const Value& value);

  std::vector<uint64_t> buffer_;
  size_t size_ = 0;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SOLVE_CACHE_KEY_H_
