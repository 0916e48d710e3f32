// A plan in the words of a trainer's configuration.
#ifndef SHARDWISE_CLI_PLAN_RECIPE_H_
#define SHARDWISE_CLI_PLAN_RECIPE_H_

#include <string>

#include "cli/plan_summary.h"

namespace shardwise::cli {

// "dp is FSDP. tp is tensor parallel for 87% of the weights and FSDP for 13%."
std::string AxisRolesText(const PlanAnswer& answer);

// Each parameter's layout, what each axis does with it, and how its op leaves the activations.
Section Recipe(const PlanAnswer& answer);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_PLAN_RECIPE_H_
