#include "engine/op/ragged.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

using Holds = RoutedBy::Holds;

absl::StatusOr<std::vector<int64_t>> Inverse(absl::Span<const int64_t> permutation) {
  const auto count = static_cast<int64_t>(permutation.size());
  std::vector<int64_t> inverse(count, -1);
  for (int64_t place = 0; place < count; ++place) {
    const int64_t value = permutation[place];
    if (value < 0 || value >= count || inverse[value] >= 0) {
      return Invalid("expected each of 0 to ", count - 1, " once, found ", value,
                     value < 0 || value >= count ? "" : " twice");
    }
    inverse[value] = place;
  }
  return inverse;
}

absl::StatusOr<std::vector<int64_t>> VisitsByRow(Holds holds, absl::Span<const int64_t> values) {
  if (holds == Holds::kExperts) {
    std::vector<int64_t> visits(values.size());
    std::iota(visits.begin(), visits.end(), 0);
    std::ranges::stable_sort(visits, {}, [&](int64_t visit) { return values[visit]; });
    return visits;
  }
  ASSIGN_OR_RETURN(std::vector<int64_t> inverse, Inverse(values));
  if (holds == Holds::kRows) return inverse;
  return std::vector<int64_t>(values.begin(), values.end());
}

absl::Status Read(const RoutedBy& by, absl::Span<const int64_t> values, TokenRouting& routing) {
  if (by.holds == Holds::kEnds) {
    routing.ends.assign(values.begin(), values.end());
    if (values.empty() || values.back() <= by.rows) return CheckRouting(routing);
    return Invalid("expected at most ", by.rows, ", found ", values.back());
  }
  if (by.tokens < 1 || values.size() < by.rows || values.size() % by.tokens != 0) {
    return Invalid("expected as many values for each of ", Counted(by.tokens, "token"),
                   ", and at least ", by.rows, " in all, found ", values.size());
  }
  ASSIGN_OR_RETURN(const std::vector<int64_t> visits, VisitsByRow(by.holds, values));
  const int64_t each = static_cast<int64_t>(values.size()) / by.tokens;
  routing.tokens = by.tokens;
  routing.runs.emplace();
  for (int64_t row = 0; row < by.rows; ++row) routing.runs->push_back({1, visits[row] / each});
  return absl::OkStatus();
}

}  // namespace

RowBuilder& MakeRagged(RowBuilder& row, Pattern pattern, Operands operands, RaggedOffer offered) {
  return row.Ragged(pattern, operands, offered == RaggedOffer::kOnArrival);
}

std::optional<RoutedBy> RoutedByOf(const Call& call) {
  const RoutedByFn routed_by = call.op().def().routed_by;
  return routed_by == nullptr ? std::nullopt : routed_by(call);
}

absl::Status CheckRoutedBy(const Call& call, const RaggedRows& ragged) {
  const std::optional<RoutedBy> by = ragged.rows ? RoutedByOf(call) : std::nullopt;
  if (!by) return absl::OkStatus();
  if (ragged.rows != by->rows) {
    return Invalid(Quoted(by->argument), " routes ", Counted(by->rows, "row"),
                   ", but a ragged dim has ", *ragged.rows);
  }
  const int64_t ends = call.Tensor(by->argument).elements();
  if (by->holds != Holds::kEnds || ragged.experts == 0 || ragged.experts == ends) {
    return absl::OkStatus();
  }
  return Invalid(Quoted(by->argument), " is for ", Counted(ends, "expert"),
                 ", but a ragged dim is split by ", ragged.experts);
}

absl::Status ReadRouting(const RoutedBy& by, absl::Span<const int64_t> values,
                         TokenRouting& routing) {
  return Within(absl::StrCat(Quoted(by.argument), " is no routing"), Read(by, values, routing));
}

}  // namespace shardwise
