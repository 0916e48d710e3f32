// An ability's options, as flags.
#ifndef SHARDWISE_CLI_SETTINGS_H_
#define SHARDWISE_CLI_SETTINGS_H_

#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "api/options.h"
#include "cli/command.h"
#include "engine/base/status.h"

namespace shardwise::cli {

// `flags`, and then one for each option.
std::vector<Flag> WithFlagsOf(const BoundOptions& options, std::vector<Flag> flags = {});

template <typename Settings>
std::vector<Flag> WithFlagsOf(std::vector<Flag> flags) {
  Settings settings;
  return WithFlagsOf(OptionsOf(settings), std::move(flags));
}

// Sets the options whose flags were given.
absl::Status SetOptions(const Arguments& arguments, const BoundOptions& options);

template <typename Settings>
absl::StatusOr<Settings> ReadSettings(const Arguments& arguments, Settings settings = {}) {
  RETURN_IF_ERROR(SetOptions(arguments, OptionsOf(settings)));
  return settings;
}

// For a flag that makes a command do something else: refuses any other that is not `allowed`.
absl::Status CheckGoesWith(const Arguments& arguments, const Flag& mode,
                           std::initializer_list<std::string_view> allowed);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_SETTINGS_H_
