// Short ways to state meshes, calls and strategies in the simulator's tests.
#ifndef SHARDWISE_TESTS_SIM_SUPPORT_H_
#define SHARDWISE_TESTS_SIM_SUPPORT_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "api/prover.h"

namespace shardwise {

// Fails the running test unless `status` is OK.
void Must(const absl::Status& status);

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

Mesh MeshOf(IntList shape);
// One to four axes, some of one rank, and at most 36 ranks.
Mesh DrawMesh(Random& random);

// As ParseArguments reads them. Tensors get the ids 0, 1, 2... by argument.
Request RequestOf(std::string op, std::string_view arguments, int axes = 1);

// A layout for each slot, with spaces between them: "S(0),R R,R S(0),R".
Strategy StrategyOf(std::string_view layouts, int axes = 1);

std::vector<double> ValuesOf(const Tensor& tensor);

// The report's reason and the messages of its failures, a line each.
std::string Complaints(const Report& report);

// An engine with the built-in ops, and its prover.
struct Proving {
  Engine engine = Must(Engine::Create());
  Prover prover{engine};
};

}  // namespace shardwise

#endif  // SHARDWISE_TESTS_SIM_SUPPORT_H_
