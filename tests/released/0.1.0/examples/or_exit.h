// The examples stop at their first error.
#ifndef SHARDWISE_EXAMPLES_OR_EXIT_H_
#define SHARDWISE_EXAMPLES_OR_EXIT_H_

#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace shardwise {

inline void OrExit(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  std::exit(EXIT_FAILURE);
}

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  OrExit(result.status());
  return *std::move(result);
}

}  // namespace shardwise

#endif  // SHARDWISE_EXAMPLES_OR_EXIT_H_
