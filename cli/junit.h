// Test results as JUnit XML.
#ifndef SHARDWISE_CLI_JUNIT_H_
#define SHARDWISE_CLI_JUNIT_H_

#include <string>
#include <string_view>

#include "absl/types/span.h"

namespace shardwise::cli {

class JunitReport {
 public:
  // A case fails if it has `problems`, each a line of text.
  void Add(std::string_view file, std::string_view name, absl::Span<const std::string> problems);

  std::string ToXml() const;

 private:
  std::string cases_;
  int count_ = 0;
  int failures_ = 0;
};

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_JUNIT_H_
