// The flags that say how to plan a graph, and a search that the user can watch and interrupt.
#ifndef SHARDWISE_CLI_PLAN_FLAGS_H_
#define SHARDWISE_CLI_PLAN_FLAGS_H_

#include <csignal>
#include <vector>

#include "absl/status/statusor.h"
#include "api/plans.h"
#include "cli/command.h"
#include "cli/output.h"

namespace shardwise::cli {

inline constexpr Flag kMemoryLimit = {"--memory-limit", "BYTES",
                                      "What a rank may hold, such as 80GB or 64GiB"};
inline constexpr Flag kOptimizerState = {
    "--optimizer-state", "BYTES", "Memory for each element of a parameter: 8 for Adam in float32"};
inline constexpr Flag kDeviceFlops = {"--device-flops", "RATE",
                                      "A rank's operations a second (default 4e14)"};
inline constexpr Flag kDeviceBandwidth = {"--device-bandwidth", "RATE",
                                          "The bytes a second of a rank's memory (default 2e12)"};
inline constexpr Flag kTimeLimit = {"--time-limit", "SECONDS",
                                    "How long to search for a plan (default 10)"};
inline constexpr Flag kThreads = {"--threads", "N",
                                  "Threads to search on (default: one a core, up to 8)"};

// `flags`, and then the six above.
std::vector<Flag> WithPlanFlags(std::vector<Flag> flags);

// From those, and from --mesh, --objective, --strict and --seed.
absl::StatusOr<PlanSettings> ReadPlanSettings(const Arguments& arguments);

// `arguments` without --mesh, which beside a graph does not mean asking without a file.
Arguments WithoutMesh(Arguments arguments);

// While it lives, a search with these options shows its progress on a terminal, and Ctrl-C ends it
// with the best so far. A second Ctrl-C ends the program.
class Attendant {
 public:
  Attendant(PlanOptions& options, Output& err);
  Attendant(const Attendant&) = delete;
  Attendant& operator=(const Attendant&) = delete;
  ~Attendant();

 private:
  Output& err_;
  struct sigaction previous_ = {};
  double shown_at_ = -1;
};

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_PLAN_FLAGS_H_
