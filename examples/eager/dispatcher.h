// The core of a small eager framework: each op is placed by the engine, and runs at once on a
// simulated mesh.
#ifndef SHARDWISE_EXAMPLES_EAGER_DISPATCHER_H_
#define SHARDWISE_EXAMPLES_EAGER_DISPATCHER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "api/validation.h"

namespace shardwise::eager {

using Array = std::shared_ptr<DistributedTensor>;
using Argument = std::variant<Array, Value>;

class Dispatcher {
 public:
  // `engine` must outlive the dispatcher.
  Dispatcher(const Engine& engine, Mesh mesh, SolveOptions options);

  Array Place(const Tensor& whole, std::string_view placements) const;
  Tensor Gather(const Array& array) const { return Assemble(*array, mesh_); }

  // Returns the op's first result. What it writes in place keeps its layout.
  Array Run(std::string op, const std::vector<Argument>& arguments);

  int64_t bytes_sent() const { return bytes_sent_; }

 private:
  const Engine& engine_;
  Prover prover_;  // For its kernels.
  Mesh mesh_;
  SolveOptions options_;
  int64_t bytes_sent_ = 0;
};

}  // namespace shardwise::eager

#endif  // SHARDWISE_EXAMPLES_EAGER_DISPATCHER_H_
