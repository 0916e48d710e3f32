// Adds expectations to a file of cases, and leaves every other byte as it is.
#ifndef SHARDWISE_CLI_UPDATE_H_
#define SHARDWISE_CLI_UPDATE_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/json/reader.h"

namespace shardwise::cli {

class CaseUpdate {
 public:
  // Reads the whole file.
  static absl::StatusOr<CaseUpdate> Of(const std::string& path);

  // The text as it was read, for the reader whose endings Add takes.
  TextInput input() const { return TextInput::FromBytes(old_, path_); }

  // Gives the case that ends there an `expect`. Cases must come in their order.
  void Add(JsonReader::Ending ending, std::string_view expect);
  int added() const { return added_; }

  // Replaces the file if anything was added, unless it no longer holds what was read.
  absl::Status Save() const;

 private:
  void CopyUpTo(size_t end);

  std::string path_;
  bool is_plain_ = false;
  std::string old_;
  std::string new_;
  size_t copied_ = 0;  // Bytes of old_.
  int added_ = 0;
};

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_UPDATE_H_
