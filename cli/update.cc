#include "cli/update.h"

#include <utility>

#include "cli/files.h"
#include "engine/base/status.h"
#include "engine/json/unicode.h"

namespace shardwise::cli {
namespace {

constexpr size_t kLargestFile = size_t{256} << 20;

}  // namespace

absl::StatusOr<CaseUpdate> CaseUpdate::Of(const std::string& path) {
  if (path == "-") return Invalid("--update needs a file to write, and not standard input");
  ASSIGN_OR_RETURN(TextInput input, TextInput::Open(path));
  CaseUpdate update;
  ASSIGN_OR_RETURN(update.old_, input.ReadAll(kLargestFile));
  update.path_ = path;
  update.is_plain_ = input.is_plain();
  if (input.is_marked()) update.new_ = kByteOrderMark;
  return update;
}

void CaseUpdate::CopyUpTo(size_t end) {
  new_.append(old_, copied_, end - copied_);
  copied_ = end;
}

void CaseUpdate::Add(JsonReader::Ending ending, std::string_view expect) {
  CopyUpTo(ending.contents);
  if (new_.back() != ',') new_ += ',';
  // After any comments. Where the closing bracket has a line to itself, so does the new member.
  CopyUpTo(old_.find_last_not_of(" \t\r\n", ending.bracket - 1) + 1);
  const std::string_view gap = std::string_view(old_).substr(copied_, ending.bracket - copied_);
  const bool has_own_line = gap.find_first_of("\r\n") != gap.npos;
  absl::StrAppend(&new_, has_own_line ? gap : "", has_own_line ? "  " : " ",
                  "\"expect\": ", expect);
  ++added_;
}

absl::Status CaseUpdate::Save() const {
  if (added_ == 0) return absl::OkStatus();
  if (!is_plain_) return Invalid(path_, ": --update writes only UTF-8 that is not compressed");
  return ReplaceFile(path_, new_ + old_.substr(copied_), [this] {
    // A time stamp may be too coarse to tell.
    const absl::StatusOr<CaseUpdate> now = Of(path_);
    if (now.ok() && now->is_plain_ && now->old_ == old_) return absl::OkStatus();
    return Invalid(path_, ": the file changed while its cases ran, so --update left it as it is");
  });
}

}  // namespace shardwise::cli
