#include "engine/rulefile/clause.h"

#include <string>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/rulefile/terms.h"

namespace shardwise {
namespace {

// Each row is compared with all before it, so many more would take seconds.
constexpr int kMostRepeats = 4096;
constexpr int kMostLoops = 8;

Clause Repeated(std::string variable, Formula list, Clause body) {
  return [variable = std::move(variable), list = std::move(list),
          body = std::move(body)](RuleRun& run) -> absl::Status {
    ASSIGN_OR_RETURN(Value::List values, run.evaluator.List(list));
    for (Value& value : values) {
      if (++run.repeats > kMostRepeats) {
        return Invalid("its loops repeat more often than the limit of ", kMostRepeats);
      }
      run.evaluator.variables.emplace_back(variable, std::move(value));
      RETURN_IF_ERROR(body(run));
      run.evaluator.variables.pop_back();
    }
    return absl::OkStatus();
  };
}

Clause Where(Formula condition, Clause body) {
  return [condition = std::move(condition), body = std::move(body)](RuleRun& run) -> absl::Status {
    ASSIGN_OR_RETURN(const bool holds, run.evaluator.Truth(condition));
    return holds ? body(run) : absl::OkStatus();
  };
}

}  // namespace

absl::StatusOr<Clause> ReadGuarded(
    Json loops, Json when, FormulaNames names,
    absl::FunctionRef<absl::StatusOr<Clause>(const FormulaNames&)> read_body) {
  if (loops.is_given() && !loops.is(Json::Kind::kObject)) {
    return loops.Expected(R"json(an object such as {"d": "range(x.ndim)"})json");
  }
  std::vector<Formula> lists;
  for (const Json loop : loops) {
    if (names.schema.Find(loop.key()) >= 0) {
      return loop.Error("the variable ", Quoted(loop.key()), " would hide an argument");
    }
    if (names.variables.size() == kMostLoops) {
      return loop.Error("loops nest deeper than the limit of ", kMostLoops);
    }
    ASSIGN_OR_RETURN(lists.emplace_back(), ReadFormula(loop, names));
    names.variables.emplace_back(loop.key());
  }
  ASSIGN_OR_RETURN(Clause clause, read_body(names));
  if (when.is_given()) {
    ASSIGN_OR_RETURN(Formula condition, ReadFormula(when, names));
    clause = Where(std::move(condition), std::move(clause));
  }
  for (; !lists.empty(); lists.pop_back(), names.variables.pop_back()) {
    clause = Repeated(names.variables.back(), std::move(lists.back()), std::move(clause));
  }
  return clause;
}

}  // namespace shardwise
