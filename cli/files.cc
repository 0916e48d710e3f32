#include "cli/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/json/input.h"

namespace shardwise::cli {
namespace {

namespace fs = std::filesystem;

// It takes `file`, which is negative if it could not be opened.
absl::Status WriteAndClose(int file, std::string_view bytes, std::string_view path) {
  if (file < 0) return FileError(path, "write");
  // A device or a pipe has nothing to sync.
  const bool is_written = WriteAll(file, bytes) && (fsync(file) == 0 || errno == EINVAL);
  absl::Status status = is_written ? absl::OkStatus() : FileError(path, "write");
  if (close(file) != 0) status.Update(FileError(path, "write"));
  return status;
}

}  // namespace

bool WriteAll(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

absl::Status ReplaceFile(const std::string& path, std::string_view bytes,
                         absl::FunctionRef<absl::Status()> last_check) {
  struct stat old = {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    return WriteAndClose(open(path.c_str(), O_WRONLY | O_CLOEXEC), bytes, path);
  }
  if (exists && access(path.c_str(), W_OK) != 0) return FileError(path, "write");
  std::error_code error;
  const std::string target = exists ? fs::canonical(path, error).string() : path;
  if (error) return Invalid(path, ": cannot write: ", error.message());
  const std::string draft = absl::StrCat(target, ".", getpid(), ".new");
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
  if (file >= 0 && exists) fchmod(file, old.st_mode & ALLPERMS);
  absl::Status status = WriteAndClose(file, bytes, path);
  if (status.ok()) status = last_check();
  if (status.ok() && rename(draft.c_str(), target.c_str()) != 0) status = FileError(path, "write");
  if (!status.ok() && file >= 0) unlink(draft.c_str());
  return status;
}

bool IsJsonName(std::string_view path) {
  path = absl::StripSuffix(path, ".gz");
  return absl::EndsWithIgnoreCase(path, ".json") || absl::EndsWithIgnoreCase(path, ".jsonl");
}

absl::StatusOr<std::vector<std::string>> JsonFilesAt(const std::string& path) {
  std::error_code error;
  if (path == "-" || !fs::is_directory(path, error)) return std::vector{path};
  std::vector<std::string> files;
  for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code unreadable;  // Opening the file will say why.
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (IsJsonName(entry->path().string()) && !entry->is_directory(unreadable)) {
      files.push_back(entry->path());
    }
  }
  if (error) return Invalid(path, ": cannot list: ", error.message());
  if (files.empty()) return Invalid(path, ": the folder holds no .json or .jsonl file");
  std::ranges::sort(files);
  return files;
}

}  // namespace shardwise::cli
