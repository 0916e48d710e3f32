// What the registry knows of an op beyond the public questions: its samples, its rows with their
// conditions, and its kernel. `audit` and `emit` use them, through shardwise/_reference.py.
#ifndef SHARDWISE_PYTHON_REFERENCE_H_
#define SHARDWISE_PYTHON_REFERENCE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "api/service.h"
#include "nanobind/nanobind.h"

namespace shardwise {

// A JSON list with the arguments of each sample, by name.
absl::StatusOr<std::string> SamplesOf(const Service& service, std::string_view op);

// {"outputs", "written", "is_entrywise", "size_argument", "rows"} for a call. The rows are those of
// engine/op/rows.h but for all-R, and hold on any mesh: {"placements", "conditions", "rewrite"}.
absl::StatusOr<std::string> RowsOf(const Service& service, std::string description);

// Legal values for a call's inputs, as BytesOf gives them.
absl::StatusOr<nanobind::list> DrawFor(const Service& service, std::string description,
                                       uint64_t seed);

// Runs the reference kernel. It returns the values of the inputs afterwards, and then the outputs'.
absl::StatusOr<nanobind::list> RunOn(const Service& service, std::string description,
                                     const nanobind::list& inputs);

}  // namespace shardwise

#endif  // SHARDWISE_PYTHON_REFERENCE_H_
