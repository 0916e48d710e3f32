#include "cli/settings.h"

#include <algorithm>

#include "cli/flags.h"

namespace shardwise::cli {
namespace {

Flag FlagOf(const Option& option) {
  return {option.flag, option.value, option.help, /*may_repeat=*/false,
          option.kind == Option::Kind::kFile ? Access::kReads : Access::kNone};
}

}  // namespace

std::vector<Flag> WithFlagsOf(const BoundOptions& options, std::vector<Flag> flags) {
  for (const auto& [option, set] : options) {
    if (option->kind != Option::Kind::kNames) flags.push_back(FlagOf(*option));
  }
  return flags;
}

absl::Status SetOptions(const Arguments& arguments, const BoundOptions& options) {
  for (const auto& [option, set] : options) {
    if (option->kind == Option::Kind::kNames) {
      for (const std::string& operand : arguments.operands) RETURN_IF_ERROR(set(operand));
    } else if (const Flag flag = FlagOf(*option); arguments.Has(flag)) {
      const bool is_switch = option->kind == Option::Kind::kSwitch;
      RETURN_IF_ERROR(Within(flag.name, set(is_switch ? "true" : arguments.Value(flag))));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckGoesWith(const Arguments& arguments, const Flag& mode,
                           std::initializer_list<std::string_view> allowed) {
  for (const auto& [name, values] : arguments.flags) {
    if (name == mode.name || name == kRules.name || std::ranges::count(allowed, name) > 0) continue;
    return Invalid(name, " does not go with ", mode.name);
  }
  return absl::OkStatus();
}

}  // namespace shardwise::cli
