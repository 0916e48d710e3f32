#include "engine/interop/repr.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

// A mesh's ranks nest once for each axis, within a few calls.
constexpr int kMaxDepth = 2 * kMaxAxes;
constexpr int kMaxItems = 1 << 20;
constexpr std::string_view kOpening = "([{";
constexpr std::string_view kClosing = ")]}";

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  absl::StatusOr<Repr> ReadAll() {
    ASSIGN_OR_RETURN(Repr repr, ReadValue(0));
    if (!rest_.empty()) return Expected("the end");
    return repr;
  }

 private:
  void SkipSpaces() { rest_ = absl::StripLeadingAsciiWhitespace(rest_); }

  // With the spaces after it.
  bool Take(char token) {
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(1);
    SkipSpaces();
    return true;
  }

  absl::Status Expected(std::string_view what) const {
    return Invalid("expected ", what, ", found ", rest_.empty() ? "the end" : Quoted(rest_));
  }

  absl::Status ReadString(Repr& repr) {
    const size_t close = rest_.find(rest_[0], 1);
    if (close == rest_.npos) return Expected("a string with a closing quote");
    repr.kind = Repr::Kind::kString;
    repr.word = rest_.substr(1, close - 1);
    rest_.remove_prefix(close + 1);
    return absl::OkStatus();
  }

  absl::Status ReadWordOrBrackets(int depth, Repr& repr) {
    repr.word = absl::StripAsciiWhitespace(rest_.substr(0, rest_.find_first_of("()[]{},=:'\"")));
    rest_.remove_prefix(repr.word.size());
    SkipSpaces();
    const size_t shape = rest_.empty() ? kOpening.npos : kOpening.find(rest_[0]);
    if (shape == kOpening.npos) return repr.word.empty() ? Expected("a value") : absl::OkStatus();
    if (depth == kMaxDepth) return Invalid("brackets nest deeper than the limit of ", kMaxDepth);
    repr.kind = Repr::Kind::kBrackets;
    Take(kOpening[shape]);
    while (!Take(kClosing[shape])) {
      if (++items_ > kMaxItems) return Invalid("it holds more items than the limit of ", kMaxItems);
      ASSIGN_OR_RETURN(repr.items.emplace_back(), ReadItem(depth + 1));
      if (!Take(',') && !rest_.starts_with(kClosing[shape])) {
        return Expected(absl::StrCat("',' or ", Quoted(kClosing.substr(shape, 1))));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Repr> ReadValue(int depth) {
    SkipSpaces();
    const std::string_view start = rest_;
    Repr repr;
    const bool is_string = rest_.starts_with('\'') || rest_.starts_with('"');
    RETURN_IF_ERROR(is_string ? ReadString(repr) : ReadWordOrBrackets(depth, repr));
    SkipSpaces();
    repr.text = absl::StripTrailingAsciiWhitespace(start.substr(0, start.size() - rest_.size()));
    return repr;
  }

  absl::StatusOr<Repr> ReadItem(int depth) {
    ASSIGN_OR_RETURN(Repr first, ReadValue(depth));
    if (first.kind == Repr::Kind::kBrackets || (!Take('=') && !Take(':'))) return first;
    ASSIGN_OR_RETURN(Repr value, ReadValue(depth));
    value.key = first.word;
    return value;
  }

  std::string_view rest_;
  int items_ = 0;
};

}  // namespace

bool Repr::IsCall(std::string_view name) const {
  return kind == Kind::kBrackets && word.substr(word.rfind('.') + 1) == name;
}

const Repr* Repr::Find(std::string_view name) const {
  const auto item = std::ranges::find(items, name, &Repr::key);
  return item != items.end() ? &*item : nullptr;
}

absl::StatusOr<int64_t> Repr::Int() const {
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return integer;
  return Invalid("expected an integer that fits 64 bits, found ", Quoted(text));
}

absl::StatusOr<Repr> ParseRepr(std::string_view text) { return Parser(text).ReadAll(); }

}  // namespace shardwise
