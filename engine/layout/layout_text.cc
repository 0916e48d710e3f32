#include "engine/layout/layout_text.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/layout/tensor_spec.h"

namespace shardwise {
namespace {

constexpr std::array<std::string_view, 5> kReduceNames = {"sum", "avg", "max", "min", "product"};

struct Spelled {
  Placement placement;
  std::optional<int> turn;
  std::optional<int> order;  // Paddle's. Unlike turns, orders need not count up from 0.
  Pattern pattern;
};

// Lower case, without quotes, and without spaces unless they part two words or numbers.
std::string Normalised(std::string_view text) {
  std::string normal;
  bool after_space = false;
  for (const char c : text) {
    if (absl::ascii_isspace(c)) {
      after_space = true;
    } else if (c != '\'' && c != '"') {
      const bool parts_words = after_space && !normal.empty() &&
                               absl::ascii_isalnum(normal.back()) && absl::ascii_isalnum(c);
      if (parts_words) normal += ' ';
      normal += absl::ascii_tolower(c);
      after_space = false;
    }
  }
  return normal;
}

absl::Status Unknown(std::string_view text) {
  const std::string hint =
      DidYouMean(text, {"R", "S(0)", "S(1)", "P(sum)", "P(avg)", "P(max)", "P(min)", "P(product)",
                        "Replicate()", "Shard(0)", "Shard(1)", "Partial(sum)"});
  return Invalid("unknown placement ", Quoted(text), ": expected R, S(dim) or P(sum)", hint);
}

absl::StatusOr<Placement> ParseShard(std::string_view argument, std::string_view text, int dims) {
  absl::ConsumePrefix(&argument, "dim=");
  int dim = 0;
  if (!absl::SimpleAtoi(argument, &dim)) return Unknown(text);
  if (dims == 0) return Invalid("placement ", Quoted(text), ": a 0-d tensor cannot be split");
  if (dim < -dims || dim >= dims || dims > kMaxDims) {
    return Invalid("placement ", Quoted(text), ": dim ", dim, " is out of range for a tensor of ",
                   Counted(dims, "dim"));
  }
  return Placement::Shard(dim < 0 ? dim + dims : dim);
}

// Takes "/4", "/tokens", "/experts=8" or Paddle's ",split_factor=4" off the end of a split's
// argument.
absl::StatusOr<Pattern> TakePattern(std::string_view& argument, std::string_view text) {
  const size_t cut = argument.find_first_of("/,");
  if (cut == argument.npos) return Pattern();
  std::string_view rest = argument.substr(cut);
  argument = argument.substr(0, cut);
  if (rest == "/tokens") return Pattern::ByToken();
  if (rest == "/experts") {
    return Invalid("placement ", Quoted(text), ": say how many there are, as in S(0/experts=8)");
  }
  const bool by_expert = absl::ConsumePrefix(&rest, "/experts=");
  int64_t count = 0;
  if ((!by_expert && !absl::ConsumePrefix(&rest, "/") &&
       !absl::ConsumePrefix(&rest, ",split_factor=")) ||
      !absl::SimpleAtoi(rest, &count)) {
    return Unknown(text);
  }
  if (count < 1 || count > kMaxGroups) {
    return Invalid("placement ", Quoted(text), ": expected from 1 to ", kMaxGroups,
                   by_expert ? " experts" : " groups", ", found ", count);
  }
  return Pattern{by_expert ? Pattern::Kind::kByExpert : Pattern::Kind::kStrided,
                 static_cast<int>(count)};
}

std::string PatternText(Pattern pattern) {
  if (pattern.kind == Pattern::Kind::kByToken) return "/tokens";
  if (pattern.is_plain()) return "";
  return absl::StrCat(pattern.is_ragged() ? "/experts=" : "/", pattern.count);
}

// Takes Paddle's ",shard_order=1" out of a split's argument.
absl::StatusOr<std::optional<int>> TakeOrder(std::string& argument, std::string_view text) {
  constexpr std::string_view kKey = ",shard_order=";
  const size_t start = argument.find(kKey);
  if (start == argument.npos) return std::nullopt;
  const size_t end = std::min(argument.find(',', start + 1), argument.size());
  const std::string number = argument.substr(start + kKey.size(), end - start - kKey.size());
  argument.erase(start, end - start);
  if (number == "none") return std::nullopt;
  if (int order = 0; absl::SimpleAtoi(number, &order) && order >= 0) return order;
  return Invalid("placement ", Quoted(text), ": expected a shard_order from 0, found ", number);
}

absl::StatusOr<Spelled> ParseSplit(std::string argument, std::string_view text, int dims,
                                   Spelled spelled) {
  ASSIGN_OR_RETURN(spelled.order, TakeOrder(argument, text));
  std::string_view rest = argument;
  ASSIGN_OR_RETURN(spelled.pattern, TakePattern(rest, text));
  ASSIGN_OR_RETURN(spelled.placement, ParseShard(rest, text, dims));
  if (!spelled.order || (spelled.pattern.is_plain() && !spelled.turn)) return spelled;
  return Invalid("placement ", Quoted(text),
                 ": a shard_order goes with no split_factor and no turn; for strides with an "
                 "order, write S(dim/groups)[turn]");
}

absl::StatusOr<Placement> ParsePartial(std::string_view argument, std::string_view text) {
  for (const std::string_view prefix :
       {"reduce_op=", "reduce_type=", "dist.", "reducetype.kred", "reduceop."}) {
    absl::ConsumePrefix(&argument, prefix);
  }
  if (argument.empty()) return Placement::Partial();
  if (argument == "mean") return Placement::Partial(Reduce::kAvg);
  if (argument == "prod") return Placement::Partial(Reduce::kProduct);
  for (const Reduce reduce : kReductions) {
    if (argument == ToString(reduce)) return Placement::Partial(reduce);
  }
  return Invalid("placement ", Quoted(text), ": unknown reduction ", Quoted(argument),
                 ", expected sum, avg, max, min or product", DidYouMean(argument, kReduceNames));
}

absl::StatusOr<Spelled> ParseSpelled(std::string_view text, int dims) {
  const std::string normal = Normalised(text);
  std::string_view name = normal;
  absl::ConsumePrefix(&name, "dist.");
  Spelled spelled;
  if (const size_t open = name.rfind('['); open != name.npos && absl::ConsumeSuffix(&name, "]")) {
    if (!absl::SimpleAtoi(name.substr(open + 1), &spelled.turn.emplace())) return Unknown(text);
    name = name.substr(0, open);
  }
  std::string_view argument;
  if (const size_t open = name.find('('); open != name.npos && absl::ConsumeSuffix(&name, ")")) {
    argument = name.substr(open + 1);
    name = name.substr(0, open);
  }
  if (name == "s" || name == "shard") return ParseSplit(std::string(argument), text, dims, spelled);
  if (spelled.turn) return Invalid("placement ", Quoted(text), ": only a split has a turn");
  if (name == "p" || name == "partial") {
    ASSIGN_OR_RETURN(spelled.placement, ParsePartial(argument, text));
    return spelled;
  }
  if ((name == "r" || name == "replicate") && argument.empty()) return spelled;
  return Unknown(text);
}

// The turn of `axis`: the one written, or else its place by Paddle's orders and then from the left.
// A split with no order has order 0.
absl::StatusOr<int> TurnOf(absl::Span<const Spelled> spelled, int axis) {
  const Spelled& own = spelled[axis];
  int sharing = 0;
  int earlier = 0;
  for (int other = 0; other < spelled.size(); ++other) {
    if (spelled[other].placement != own.placement) continue;
    ++sharing;
    earlier +=
        std::pair(spelled[other].order.value_or(0), other) < std::pair(own.order.value_or(0), axis);
    if (other != axis && own.order && spelled[other].order == own.order) {
      return Invalid("two axes have shard_order ", *own.order, " on dim ", own.placement.dim());
    }
    if (spelled[other].turn.has_value() != own.turn.has_value()) {
      return Invalid("give a turn to every axis that splits dim ", own.placement.dim(),
                     ", or to none");
    }
    if (other != axis && own.turn && spelled[other].turn == own.turn) {
      return Invalid("two axes have turn ", *own.turn, " on dim ", own.placement.dim());
    }
  }
  const int turn = own.turn.value_or(earlier);
  if (turn >= 0 && turn < sharing) return turn;
  return Invalid("turn ", turn, " is out of range: dim ", own.placement.dim(), " is split by ",
                 Counted(sharing, "axis", "axes"), ", and turns count from 0");
}

// Where the first placement of `text` ends: at a comma, or where the next begins, as in "S(0)RR".
size_t EndOfPlacement(std::string_view text) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (depth == 0 && text[i] == ',') return i;
    const bool after_bracket = i > 0 && (text[i - 1] == ')' || text[i - 1] == ']');
    const bool after_letter =
        i == 1 && absl::StrContains("rp", text[0]) && absl::StrContains("rsp", text[i]);
    if (depth == 0 && absl::ascii_isalpha(text[i]) && (after_bracket || after_letter)) return i;
    if (text[i] == '(' || text[i] == '[') ++depth;
    if (text[i] == ')' || text[i] == ']') --depth;
  }
  return text.size();
}

}  // namespace

std::string_view ToString(Reduce reduce) { return kReduceNames[static_cast<int>(reduce)]; }

std::string ToString(Placement placement) {
  if (placement.is_shard()) return absl::StrCat("S(", placement.dim(), ")");
  if (placement.is_partial()) return absl::StrCat("P(", ToString(placement.reduce()), ")");
  return "R";
}

std::string ToString(Layout layout, int axis) {
  const Placement placement = layout[axis];
  if (!placement.is_shard()) return ToString(placement);
  std::string text = absl::StrCat("S(", placement.dim(), PatternText(layout.pattern(axis)), ")");
  if (!layout.WithoutInnermost(0xFF & ~layout.AxesWith(placement)).InDefaultOrder()) {
    absl::StrAppend(&text, "[", layout.turn(axis), "]");
  }
  return text;
}

std::string ToString(Layout layout, const Mesh& mesh) {
  std::string text = "[";
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    absl::StrAppend(&text, axis == 0 ? "" : ", ", ToString(layout, axis));
  }
  return text + "]";
}

absl::StatusOr<Placement> ParsePlacement(std::string_view text, int dims) {
  ASSIGN_OR_RETURN(const Spelled spelled, ParseSpelled(text, dims));
  if (spelled.turn.value_or(0) != 0) {
    return Invalid("placement ", Quoted(text), ": on one axis the only turn is 0");
  }
  if (spelled.pattern.is_plain()) return spelled.placement;
  return Invalid("placement ", Quoted(text), ": expected a plain split here, found a ",
                 spelled.pattern.is_ragged() ? "ragged" : "strided", " one");
}

absl::StatusOr<Layout> ParseLayout(absl::Span<const std::string_view> placements, int axes,
                                   int dims) {
  if (placements.size() != axes || axes > kMaxAxes) {
    return Invalid("expected ", Counted(axes, "placement"), ", one for each mesh axis, found ",
                   placements.size());
  }
  std::array<Spelled, kMaxAxes> spelled;
  for (int axis = 0; axis < axes; ++axis) {
    ASSIGN_OR_RETURN(spelled[axis], ParseSpelled(placements[axis], dims));
  }
  Layout layout;
  for (int axis = 0; axis < axes; ++axis) {
    int turn = 0;
    if (spelled[axis].placement.is_shard()) {
      ASSIGN_OR_RETURN(turn, TurnOf(absl::MakeConstSpan(spelled.data(), axes), axis));
    }
    layout = layout.With(axis, spelled[axis].placement, turn);
    if (spelled[axis].pattern.is_plain()) continue;
    const std::optional<Layout> grouped = layout.WithPattern(axis, spelled[axis].pattern);
    if (!grouped) {
      return Invalid("the groups are past the limit: on m axes, each has under 2^(48/m)");
    }
    layout = *grouped;
  }
  RETURN_IF_ERROR(CheckLayout(layout, axes, dims));
  return layout;
}

absl::StatusOr<Layout> ParseLayout(std::string_view text, int axes, int dims) {
  const std::string normal = Normalised(text);
  std::string_view rest = normal;
  absl::ConsumePrefix(&rest, "placements=");
  if ((rest.starts_with('(') && rest.ends_with(')')) ||
      (rest.starts_with('[') && rest.ends_with(']'))) {
    rest = rest.substr(1, rest.size() - 2);
  }
  std::vector<std::string_view> placements;
  while (!rest.empty()) {
    placements.push_back(rest.substr(0, EndOfPlacement(rest)));
    rest.remove_prefix(placements.back().size());
    absl::ConsumePrefix(&rest, ",");
  }
  return ParseLayout(placements, axes, dims);
}

}  // namespace shardwise
