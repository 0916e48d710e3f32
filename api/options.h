// Each ability's settings by name, and how each is read from text. The program's flags, the keys of
// the C ABI's options and Python's keywords all come here, so a new setting needs one line.
#ifndef SHARDWISE_API_OPTIONS_H_
#define SHARDWISE_API_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "api/questions.h"
#include "api/validation.h"

namespace shardwise {

struct Option {
  // What JSON must give for it.
  enum class Kind : uint8_t {
    kSwitch,  // A bool. As text it is "true" or "false".
    kNumber,
    kWord,
    kQuantity,  // A number, or a string with a unit.
    kFile,      // A string that may name a file to read, or the object that one would hold.
    kWords,     // A string with commas, or a list of strings.
    kNames,     // A list of strings, each set in turn. The program takes them as operands.
  };

  std::string_view key;   // "memory_limit".
  std::string_view flag;  // "--memory-limit".
  Kind kind = Kind::kSwitch;
  std::string_view value;  // For the help: "BYTES".
  std::string_view help;
};

// An option, and the field that it sets. An error says what was expected and what was found.
struct BoundOption {
  const Option* option = nullptr;
  std::function<absl::Status(std::string_view text)> set;
};

using BoundOptions = std::vector<BoundOption>;

// The settings must outlive the result.
BoundOptions OptionsOf(OpsSettings& settings);
BoundOptions OptionsOf(StrategiesSettings& settings);
BoundOptions OptionsOf(SolveSettings& settings);
BoundOptions OptionsOf(ReshardSettings& settings);
BoundOptions OptionsOf(ShowSettings& settings);
BoundOptions OptionsOf(PlanSettings& settings);
BoundOptions OptionsOf(ValidateSettings& settings);
BoundOptions OptionsOf(ValidateAllOptions& settings);
BoundOptions OptionsOf(DiscoverSettings& settings);

// Those of plan and validate that mean something only for a graph.
BoundOptions GraphOptionsOf(PlanSettings& settings);

// For an option that one door has of its own. The arguments must outlive the result.
BoundOption Switch(const Option& option, bool& field);

}  // namespace shardwise

#endif  // SHARDWISE_API_OPTIONS_H_
