// What plan and validate share: a search for a graph's plan that the user can watch and interrupt.
#ifndef SHARDWISE_CLI_SEARCH_H_
#define SHARDWISE_CLI_SEARCH_H_

#include <csignal>
#include <optional>

#include "absl/status/statusor.h"
#include "api/questions.h"
#include "cli/command.h"
#include "cli/output.h"

namespace shardwise::cli {

// A library leaves its host's cores alone, but the program may use them.
PlanSettings DefaultPlanSettings();

// Beside a graph, --mesh replaces the graph's own, and does not mean asking without a file.
absl::StatusOr<std::optional<Mesh>> ReadOtherMesh(const Arguments& arguments);
Arguments WithoutMesh(Arguments arguments);

// While it lives, a search with these settings shows its progress on a terminal, and Ctrl-C ends it
// with the best so far. A second Ctrl-C ends the program.
class InteractiveSearch {
 public:
  InteractiveSearch(PlanSettings& settings, Output& err);
  InteractiveSearch(const InteractiveSearch&) = delete;
  InteractiveSearch& operator=(const InteractiveSearch&) = delete;
  ~InteractiveSearch();

 private:
  Output& err_;
  struct sigaction previous_ = {};
  bool has_shown_ = false;
};

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_SEARCH_H_
