// A plan as one HTML page, with no scripts and nothing to fetch.
#ifndef SHARDWISE_CLI_PLAN_PAGE_H_
#define SHARDWISE_CLI_PLAN_PAGE_H_

#include <string>
#include <string_view>

#include "api/questions.h"

namespace shardwise::cli {

std::string PlanPage(std::string_view title, const PlanAnswer& answer);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_PLAN_PAGE_H_
