#include "cli/name_fold.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace shardwise::cli {
namespace {

constexpr size_t kMostRanges = 4;

struct Parts {
  std::vector<std::string> words = {""};
  std::vector<int64_t> numbers;
};

// Digits that would not be written back the same, such as 007, stay part of a word.
Parts Split(std::string_view name) {
  Parts parts;
  while (!name.empty()) {
    const size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    const std::string_view piece = name.substr(0, std::max<size_t>(digits, 1));
    name.remove_prefix(piece.size());
    if (int64_t number = 0; absl::SimpleAtoi(piece, &number) && absl::StrCat(number) == piece) {
      parts.numbers.push_back(number);
      parts.words.emplace_back();
    } else {
      parts.words.back() += piece;
    }
  }
  return parts;
}

// "7" or "{0-3,7}".
std::string RangesText(const std::set<int64_t>& numbers) {
  if (numbers.size() == 1) return absl::StrCat(*numbers.begin());
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (const int64_t number : numbers) {
    if (runs.empty() || runs.back().second != number - 1) runs.emplace_back(number, number);
    runs.back().second = number;
  }
  std::vector<std::string> ranges;
  ranges.reserve(runs.size());
  for (const auto& [first, last] : runs) {
    ranges.push_back(first == last ? absl::StrCat(first) : absl::StrCat(first, "-", last));
  }
  if (ranges.size() > kMostRanges) ranges = {ranges[0], ranges[1], "…", ranges.back()};
  return absl::StrCat("{", absl::StrJoin(ranges, ","), "}");
}

}  // namespace

// No word holds a lone 0, so that can stand for any number.
std::string NameFold::PatternOf(std::string_view name) {
  return absl::StrJoin(Split(name).words, "0");
}

void NameFold::Add(std::string_view name) {
  Parts parts = Split(name);
  words_ = std::move(parts.words);
  numbers_.resize(parts.numbers.size());
  for (size_t i = 0; i < numbers_.size(); ++i) numbers_[i].insert(parts.numbers[i]);
}

std::string NameFold::Text() const {
  std::string text;
  for (size_t i = 0; i < words_.size(); ++i) {
    absl::StrAppend(&text, words_[i], i < numbers_.size() ? RangesText(numbers_[i]) : "");
  }
  return text;
}

}  // namespace shardwise::cli
