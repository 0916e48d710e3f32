// The pictures of a plan's page. Each is a section of HTML.
#ifndef SHARDWISE_CLI_PLAN_CHARTS_H_
#define SHARDWISE_CLI_PLAN_CHARTS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "engine/plan/plan.h"

namespace shardwise::cli {

std::string MemoryHtml(const Plan& plan, std::optional<int64_t> limit);

// Compute and the two links over one step, and over two short parts of it. Empty with no schedule.
std::string TimelineHtml(const Plan& plan);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_PLAN_CHARTS_H_
