#include "cli/overwrite.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise::cli {
namespace {

namespace fs = std::filesystem;

// A regular file or, with a name, one that is yet to be made in a folder.
struct Place {
  dev_t device = 0;
  ino_t inode = 0;
  std::string name;

  friend bool operator==(const Place&, const Place&) = default;
};

struct File {
  std::string label;
  std::optional<Place> place;
};

std::optional<Place> PlaceOf(const struct stat& file) {
  return S_ISREG(file.st_mode) ? std::optional(Place{file.st_dev, file.st_ino}) : std::nullopt;
}

std::optional<Place> PlaceOfStream(int stream) {
  struct stat file = {};
  return fstat(stream, &file) == 0 ? PlaceOf(file) : std::nullopt;
}

std::optional<Place> PlaceOfPath(fs::path path) {
  constexpr int kMostLinks = 40;  // As Linux follows.
  struct stat file = {};
  if (stat(path.c_str(), &file) == 0) return PlaceOf(file);
  // A link that leads nowhere now may lead to another output once that is written.
  std::error_code error;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, error); ++links) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  if (stat((path.parent_path() / ".").c_str(), &file) != 0) return std::nullopt;
  return Place{file.st_dev, file.st_ino, path.filename()};
}

File Input(const std::string& path) {
  if (path == "-") return {"standard input", PlaceOfStream(STDIN_FILENO)};
  return {absl::StrCat("the input ", Quoted(path)), PlaceOfPath(path)};
}

}  // namespace

absl::Status CheckNothingIsOverwritten(const Arguments& arguments,
                                       absl::Span<const std::string> files) {
  std::vector<File> taken;
  for (const std::string& path : files) taken.push_back(Input(path));
  std::vector<File> outputs = {{"standard output", PlaceOfStream(STDOUT_FILENO)}};
  for (const auto& [flag, access, path] : arguments.files) {
    if (access == Access::kReads) {
      taken.push_back(Input(path));
    } else {
      outputs.push_back({absl::StrCat(flag, " ", Quoted(path)), PlaceOfPath(path)});
    }
  }
  for (const File& output : outputs) {
    for (const File& other : taken) {
      if (!output.place || output.place != other.place) continue;
      return Invalid(output.label, " would overwrite ", other.label, ", which is the same file");
    }
    taken.push_back(output);
  }
  return absl::OkStatus();
}

}  // namespace shardwise::cli
