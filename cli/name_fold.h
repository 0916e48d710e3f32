// Names that differ only in their numbers, as one: "layers.{0-31}.weight".
#ifndef SHARDWISE_CLI_NAME_FOLD_H_
#define SHARDWISE_CLI_NAME_FOLD_H_

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace shardwise::cli {

class NameFold {
 public:
  // Equal for the names that fold together.
  static std::string PatternOf(std::string_view name);

  // All names must have one pattern.
  void Add(std::string_view name);
  // A long list of numbers is cut short.
  std::string Text() const;

 private:
  std::vector<std::string> words_;          // Around the numbers.
  std::vector<std::set<int64_t>> numbers_;  // Those seen in each place.
};

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_NAME_FOLD_H_
