// A command of the program, as data.
#ifndef SHARDWISE_CLI_COMMAND_H_
#define SHARDWISE_CLI_COMMAND_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace shardwise::cli {

class Context;

// The program's exit status. The worse of two is the greater.
enum class Exit : uint8_t { kFine = 0, kCheckFailed = 1, kBadInput = 2 };

// What a command does with the file that a flag names.
enum class Access : uint8_t { kNone, kReads, kWrites };

struct Flag {
  std::string_view name;   // "--rank".
  std::string_view value;  // "N", or empty for a switch.
  std::string_view help;
  bool may_repeat = false;
  Access access = Access::kNone;
};

struct NamedFile {
  std::string_view flag;
  Access access = Access::kNone;
  std::string path;
};

// What follows the command's name.
struct Arguments {
  std::vector<std::string> operands;
  std::map<std::string_view, std::vector<std::string>> flags;  // Those given, with their values.
  std::vector<NamedFile> files;                                // The values that name files.

  bool Has(const Flag& flag) const { return flags.contains(flag.name); }
  // For a flag that was given.
  const std::vector<std::string>& Values(const Flag& flag) const { return flags.at(flag.name); }
  const std::string& Value(const Flag& flag) const { return Values(flag).front(); }
};

struct Command {
  std::string_view name;
  std::string_view summary;
  std::vector<std::string_view> usages;  // Each continues "shardwise NAME ".
  std::vector<Flag> flags;
  std::vector<std::string_view> examples;  // As do these.
  // An error ends the program as bad input.
  absl::StatusOr<Exit> (*run)(const Arguments& arguments, Context& context);
};

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_COMMAND_H_
