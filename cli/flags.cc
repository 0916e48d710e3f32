#include "cli/flags.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise::cli {

absl::StatusOr<SolveOptions> ReadSolveOptions(const Arguments& arguments) {
  SolveOptions options = {.strict = arguments.Has(kStrict), .no_rule = arguments.Has(kNoRule)};
  const std::string objective = arguments.Has(kObjective) ? arguments.Value(kObjective) : "seconds";
  if (absl::EqualsIgnoreCase(objective, "bytes")) {
    options.objective = Objective::kBytes;
  } else if (!absl::EqualsIgnoreCase(objective, "seconds")) {
    return Invalid(kObjective.name, ": expected 'seconds' or 'bytes', found ", Quoted(objective),
                   DidYouMean(objective, {"seconds", "bytes"}));
  }
  return options;
}

absl::StatusOr<std::optional<int64_t>> ReadNumber(const Arguments& arguments, const Flag& flag) {
  if (!arguments.Has(flag)) return std::nullopt;
  int64_t number = 0;
  if (absl::SimpleAtoi(arguments.Value(flag), &number) && number >= 0) return number;
  return Invalid(flag.name, ": expected an integer from 0 to 2^63 - 1, found ",
                 Quoted(arguments.Value(flag)));
}

absl::StatusOr<uint64_t> ReadSeed(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::optional<int64_t> seed, ReadNumber(arguments, kSeed));
  return seed.value_or(0);
}

}  // namespace shardwise::cli
