#include "engine/base/text.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace shardwise {
namespace {

constexpr size_t kLongestQuote = 80;
constexpr size_t kMostSuggestions = 3;

// Insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> last(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(last.begin(), last.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
    older.swap(last);
    last.swap(row);
  }
  return last[b.size()];
}

bool IsUtf8Continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

}  // namespace

std::string Quoted(std::string_view text) {
  if (text.size() <= kLongestQuote) return absl::StrCat("'", text, "'");
  size_t end = kLongestQuote;
  while (end > 0 && IsUtf8Continuation(text[end])) --end;
  return absl::StrCat("'", text.substr(0, end), "...'");
}

std::string Counted(int64_t count, std::string_view singular, std::string_view plural) {
  if (count == 1) return absl::StrCat("1 ", singular);
  if (plural.empty()) return absl::StrCat(count, " ", singular, "s");
  return absl::StrCat(count, " ", plural);
}

std::string DidYouMean(std::string_view word, absl::Span<const std::string_view> names) {
  if (word.size() > kLongestQuote) return "";
  const std::string lower = absl::AsciiStrToLower(word);
  const size_t reach = 1 + word.size() / 4;
  std::vector<std::pair<size_t, std::string_view>> near;
  for (const std::string_view name : names) {
    const size_t distance = EditDistance(lower, absl::AsciiStrToLower(name));
    const bool is_part = word.size() >= 4 && name.find(lower) != std::string_view::npos;
    // At one distance, a slip of a letter is likelier than a lost or added one.
    const size_t rank = 2 * distance + (name.size() != word.size());
    if (distance <= reach || is_part) near.emplace_back(rank, name);
  }
  if (near.empty()) return "";
  std::sort(near.begin(), near.end());
  near.erase(std::unique(near.begin(), near.end()), near.end());
  std::string text = absl::StrCat("; did you mean ", Quoted(near[0].second));
  for (size_t i = 1; i < std::min(near.size(), kMostSuggestions); ++i) {
    if (near[i].first > near[0].first + 2) break;
    absl::StrAppend(&text, " or ", Quoted(near[i].second));
  }
  return absl::StrCat(text, "?");
}

}  // namespace shardwise
