// Finding and writing files.
#ifndef SHARDWISE_CLI_FILES_H_
#define SHARDWISE_CLI_FILES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace shardwise::cli {

// False, with errno set, if not all of `bytes` could be written.
bool WriteAll(int file, std::string_view bytes);

// Creates the file or replaces it, but only once the new one is whole, and only if `last_check`
// then finds no fault.
absl::Status ReplaceFile(
    const std::string& path, std::string_view bytes,
    absl::FunctionRef<absl::Status()> last_check = [] { return absl::OkStatus(); });

// Whether the name ends in .json or .jsonl, gzipped or not.
bool IsJsonName(std::string_view path);

// For a folder, the JSON files anywhere under it, in order. For anything else, the path itself.
absl::StatusOr<std::vector<std::string>> JsonFilesAt(const std::string& path);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_FILES_H_
