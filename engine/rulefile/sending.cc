#include "engine/rulefile/sending.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/rulefile/terms.h"

namespace shardwise {
namespace {

constexpr std::array<std::string_view, 4> kCollectiveKeys = {"all_reduce", "all_reduce_pairs",
                                                             "all_gather", "fetch"};
constexpr std::array<std::string_view, 7> kStatisticKeys = {
    "all_reduce", "all_reduce_pairs", "all_gather", "like", "along", "dtype", "count"};
constexpr std::array<std::string_view, 6> kFootprintKeys = {"dim",  "stride",  "offset",
                                                            "span", "divisor", "wraps"};
constexpr int kMostCollectives = 64;

using Saying = std::function<absl::Status(const Call&, Evaluator&, Collectives&)>;

absl::StatusOr<WrittenOperand> ReadOperand(Json json, const FormulaNames& names) {
  ASSIGN_OR_RETURN(const std::string_view text, json.String());
  return json.Locate(ParseOperand(text, Side::kEither, names));
}

absl::StatusOr<Formula> ReadOr(Json json, Value absent, const FormulaNames& names) {
  return json.is_given() ? ReadFormula(json, names) : Formula{.constant = std::move(absent)};
}

// A dim of `operand`, or a list of them.
absl::StatusOr<DimSet> EvaluateDims(const Formula& formula, const Call& call, Operand operand,
                                    Evaluator& e) {
  ASSIGN_OR_RETURN(const Value value, e.Evaluate(formula));
  const auto* list = value.If<Value::List>();
  const std::optional<SlotRange> slots = call.Find(operand);
  if (!slots || slots->count == 0 || !call.slots()[slots->first]) return 0U;
  const int dims = call.slots()[slots->first]->dims();
  DimSet set = 0;
  for (const Value& entry : list != nullptr ? *list : Value::List{value}) {
    const auto* dim = entry.If<int64_t>();
    if (dim == nullptr || *dim < -dims || *dim >= dims) {
      return Invalid("'along' takes dims of '", operand.name, "', found ", ToString(value));
    }
    set |= 1U << (*dim < 0 ? *dim + dims : *dim);
  }
  return set;
}

absl::StatusOr<std::optional<DType>> EvaluateDType(const Formula& formula, Evaluator& e) {
  ASSIGN_OR_RETURN(const Value value, e.Evaluate(formula));
  if (const auto* dtype = value.If<DType>()) return *dtype;
  if (const auto* name = value.If<std::string>()) return ParseDType(*name);
  if (value.is_none()) return std::nullopt;
  return Invalid("expected a statistic's dtype, found ", ToString(value));
}

absl::StatusOr<Saying> ReadStatistic(Json json, std::string_view key, const FormulaNames& names) {
  RETURN_IF_ERROR(json.Members(kStatisticKeys).status());
  const std::array members = {json.Find(key), json.Find("like"), json.Find("along"),
                              json.Find("dtype"), json.Find("count")};
  ASSIGN_OR_RETURN(WrittenOperand of, ReadOperand(members[0], names));
  ASSIGN_OR_RETURN(WrittenOperand like,
                   members[1].is_given() ? ReadOperand(members[1], names) : WrittenOperand());
  ASSIGN_OR_RETURN(Formula along, ReadOr(members[2], Value::List(), names));
  const absl::StatusOr<DType> named =
      ParseDType(members[3].is(Json::Kind::kString) ? *members[3].String() : "");
  ASSIGN_OR_RETURN(Formula dtype,
                   named.ok() ? Formula{.constant = *named} : ReadOr(members[3], Value(), names));
  ASSIGN_OR_RETURN(Formula count, ReadOr(members[4], 1, names));
  const auto state = key == "all_reduce"   ? &Collectives::AllReduce
                     : key == "all_gather" ? &Collectives::AllGather
                                           : &Collectives::AllReducePairs;
  return [state, of = std::move(of), like = std::move(like), along = std::move(along),
          dtype = std::move(dtype), count = std::move(count)](const Call& call, Evaluator& e,
                                                              Collectives& c) -> absl::Status {
    Statistic statistic;
    ASSIGN_OR_RETURN(statistic.of, of.Evaluate(e));
    ASSIGN_OR_RETURN(statistic.like, like.Evaluate(e));
    ASSIGN_OR_RETURN(
        statistic.along,
        EvaluateDims(along, call, like.name.empty() ? statistic.of : statistic.like, e));
    ASSIGN_OR_RETURN(statistic.dtype, EvaluateDType(dtype, e));
    ASSIGN_OR_RETURN(statistic.count, EvaluateSize(count, e));
    (c.*state)(statistic);
    return absl::OkStatus();
  };
}

// In the order of kFootprintKeys.
using WrittenFootprint = std::array<Formula, kFootprintKeys.size()>;

absl::StatusOr<WrittenFootprint> ReadFootprint(Json json, const FormulaNames& names) {
  ASSIGN_OR_RETURN(const auto members, json.Members(kFootprintKeys));
  if (!members[0].is_given()) return json.Missing("dim");
  const Footprint usual;
  const std::array<Value, kFootprintKeys.size()> absent = {usual.dim,  usual.stride,  usual.offset,
                                                           usual.span, usual.divisor, usual.wraps};
  WrittenFootprint written;
  for (int i = 0; i < members.size(); ++i) {
    ASSIGN_OR_RETURN(written[i], ReadOr(members[i], absent[i], names));
  }
  return written;
}

absl::StatusOr<Footprint> EvaluateFootprint(const WrittenFootprint& written, Evaluator& e) {
  Footprint footprint;
  ASSIGN_OR_RETURN(footprint.dim, EvaluateDim(written[0], e));
  ASSIGN_OR_RETURN(footprint.stride, e.Int(written[1]));
  ASSIGN_OR_RETURN(footprint.offset, e.Int(written[2]));
  ASSIGN_OR_RETURN(footprint.span, e.Int(written[3]));
  ASSIGN_OR_RETURN(footprint.divisor, e.Int(written[4]));
  ASSIGN_OR_RETURN(footprint.wraps, e.Truth(written[5]));
  return footprint;
}

absl::StatusOr<Saying> ReadFetch(Json json, const FormulaNames& names) {
  ASSIGN_OR_RETURN(const auto members, json.Members<3>({"fetch", "guide", "footprints"}));
  ASSIGN_OR_RETURN(WrittenOperand source, ReadOperand(members[0], names));
  ASSIGN_OR_RETURN(WrittenOperand guide, members[1].is_given() ? ReadOperand(members[1], names)
                                                               : WrittenOperand{"result"});
  if (!members[2].is_given()) return json.Missing("footprints");
  if (!members[2].is(Json::Kind::kList)) return members[2].Expected("a list of footprints");
  std::vector<WrittenFootprint> written;
  for (const Json entry : members[2]) {
    ASSIGN_OR_RETURN(written.emplace_back(), ReadFootprint(entry, names));
  }
  return [source = std::move(source), guide = std::move(guide), written = std::move(written)](
             const Call&, Evaluator& e, Collectives& c) -> absl::Status {
    ASSIGN_OR_RETURN(const Operand from, source.Evaluate(e));
    ASSIGN_OR_RETURN(const Operand by, guide.Evaluate(e));
    std::vector<Footprint> footprints;
    for (const WrittenFootprint& footprint : written) {
      ASSIGN_OR_RETURN(footprints.emplace_back(), EvaluateFootprint(footprint, e));
    }
    c.Fetch(from, by, footprints);
    return absl::OkStatus();
  };
}

absl::StatusOr<Saying> ReadCollective(Json json, const FormulaNames& names) {
  const auto is_there = [&](std::string_view key) { return json.Find(key).exists(); };
  if (std::ranges::count_if(kCollectiveKeys, is_there) != 1) {
    return json.Expected("one of 'all_reduce', 'all_reduce_pairs', 'all_gather' and 'fetch'");
  }
  const std::string_view key = *std::ranges::find_if(kCollectiveKeys, is_there);
  return key == "fetch" ? ReadFetch(json, names) : ReadStatistic(json, key, names);
}

}  // namespace

absl::StatusOr<OwnedRewrite::State> ReadCollectives(Json list, const Schema& schema) {
  if (list.is_given() && !list.is(Json::Kind::kList)) return list.Expected("a list of collectives");
  if (list.size() > kMostCollectives) {
    return list.Error("it has more collectives than the limit of ", kMostCollectives);
  }
  std::vector<Saying> sayings;
  for (const Json entry : list) {
    ASSIGN_OR_RETURN(sayings.emplace_back(),
                     ReadCollective(entry, {.schema = schema, .has_results = true}));
  }
  if (sayings.empty()) return OwnedRewrite::State();
  return [sayings = std::move(sayings)](const Call& call, Collectives& c) {
    Evaluator evaluator(call);
    for (const Saying& say : sayings) c.Fail(say(call, evaluator, c));
  };
}

}  // namespace shardwise
