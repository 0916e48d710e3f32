// What people want to know of a plan, for the terminal and the page alike.
#ifndef SHARDWISE_CLI_PLAN_SUMMARY_H_
#define SHARDWISE_CLI_PLAN_SUMMARY_H_

#include <string>
#include <vector>

#include "api/questions.h"
#include "cli/display.h"

namespace shardwise::cli {

struct Section {
  std::string title;
  std::vector<std::string> headings;
  std::vector<Table::Row> rows;
};

struct PlanSummary {
  std::vector<Cell> sentences;
  Section comparison;
  Section meshes;
  Section recipe;
  Section inputs;
  Section collectives;
  Section reshards;
  Section peak;
};

PlanSummary Summarise(const PlanAnswer& answer);

// "within 0.12% of the lower bound".
std::string GapText(double cost, double lower_bound);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_PLAN_SUMMARY_H_
