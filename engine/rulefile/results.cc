#include "engine/rulefile/results.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "engine/base/text.h"
#include "engine/op/infer.h"
#include "engine/rulefile/terms.h"

namespace shardwise {
namespace {

using Kind = Json::Kind;

constexpr std::array<std::string_view, 4> kResultKeys = {"like", "shape", "dtype", "if"};

struct ResultForm {
  bool is_defined = false;
  std::string needs;  // The argument without which it is undefined.
  std::string like;   // The tensor whose shape it has, unless there is a `shape`.
  std::optional<Formula> shape;
  std::string dtype_from;  // A tensor, or a ScalarType argument.
  std::optional<DType> dtype;
};

std::vector<std::string_view> TensorNames(const Call& call) {
  std::vector<std::string_view> names;
  for (const Parameter& argument : call.schema().arguments) {
    if (argument.is_tensor() && !argument.is_out()) names.push_back(argument.name);
  }
  return names;
}

DType PromotedDType(const Call& call) { return ResultType(call, TensorNames(call)); }

bool IsTensor(const Parameter& argument) { return argument.is_tensor() && !argument.is_list; }

absl::StatusOr<std::string> ReadName(Json json, const Schema& schema, std::string_view expected,
                                     bool (*fits)(const Parameter&)) {
  ASSIGN_OR_RETURN(const std::string_view name, json.String());
  ASSIGN_OR_RETURN(const Parameter* argument, json.Locate(FindArgument(schema, name)));
  if (!fits(*argument)) return json.Expected(absl::StrCat("the name of ", expected));
  return argument->name;
}

absl::StatusOr<Formula> ReadShape(Json json, const Schema& schema) {
  const FormulaNames names = {.schema = schema};
  if (json.is(Kind::kList)) {
    Formula sizes = {.kind = Formula::Kind::kList};
    for (const Json size : json) {
      ASSIGN_OR_RETURN(sizes.parts.emplace_back(), ReadSizeFormula(size, names));
    }
    return sizes;
  }
  if (!json.is(Kind::kString)) return json.Expected("a list of sizes");
  ASSIGN_OR_RETURN(Formula shape, ReadFormula(json, names));
  if (shape.kind != Formula::Kind::kName) return shape;
  const Parameter& named = schema.arguments[schema.Find(shape.text)];
  if (named.is_list && named.type == Type::kInt) return shape;
  return json.Expected("the name of a list of integers");
}

absl::Status ReadDType(Json json, const Schema& schema, ResultForm& form) {
  ASSIGN_OR_RETURN(const std::string_view name, json.String());
  if (schema.Find(name) < 0) {
    ASSIGN_OR_RETURN(form.dtype, json.Locate(ParseDType(name)));
    form.dtype_from.clear();
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(
      form.dtype_from,
      ReadName(json, schema, "a dtype, a tensor or a ScalarType", [](const Parameter& p) {
        return IsTensor(p) || (p.type == Type::kDType && !p.is_list);
      }));
  return absl::OkStatus();
}

absl::StatusOr<ResultForm> ReadResult(Json json, const Schema& schema) {
  ResultForm form = {.is_defined = json.is_given()};
  if (!form.is_defined) return form;
  ASSIGN_OR_RETURN(const auto members, json.Members(kResultKeys));
  const auto [like, shape, dtype, condition] = members;
  if (!like.is_given() && !shape.is_given()) return json.Error("a result needs 'like' or 'shape'");
  if (like.is_given()) {
    ASSIGN_OR_RETURN(form.like, ReadName(like, schema, "a tensor", IsTensor));
    form.needs = form.dtype_from = form.like;
  }
  if (shape.is_given()) {
    ASSIGN_OR_RETURN(form.shape, ReadShape(shape, schema));
  }
  if (dtype.is_given()) RETURN_IF_ERROR(ReadDType(dtype, schema, form));
  if (condition.is_given()) {
    ASSIGN_OR_RETURN(form.needs, ReadName(condition, schema, "an optional argument",
                                          [](const Parameter& p) { return p.is_optional; }));
  }
  return form;
}

absl::Status AddResult(const ResultForm& form, Call& call) {
  if (!form.is_defined || (!form.needs.empty() && !call.Has(form.needs))) {
    call.AddUndefinedOutput();
    return absl::OkStatus();
  }
  if (!form.shape && !call.Has(form.like)) return BadArgument(call, form.like, "a result's shape");
  Evaluator evaluator(call);
  ASSIGN_OR_RETURN(Shape shape, form.shape ? EvaluateShape(*form.shape, evaluator)
                                           : call.Tensor(form.like).shape);
  DType dtype = form.dtype.value_or(PromotedDType(call));
  if (call.Has(form.dtype_from)) {
    const auto* named = call.Get(form.dtype_from).If<DType>();
    dtype = named != nullptr ? *named : call.Tensor(form.dtype_from).dtype;
  }
  call.AddOutput(std::move(shape), dtype);
  return absl::OkStatus();
}

absl::Status InferPointwise(Call& call) {
  ASSIGN_OR_RETURN(const Shape shape, Broadcast(call, TensorNames(call)));
  for (size_t i = 0; i < call.schema().results.size(); ++i)
    call.AddOutput(shape, PromotedDType(call));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<InferFn> ReadResults(Json json, const Schema& schema) {
  const bool has_list = std::any_of(schema.results.begin(), schema.results.end(),
                                    [](const Parameter& result) { return result.is_list; });
  if (!json.is(Kind::kList) || (!has_list && json.size() != schema.results.size())) {
    return json.Expected(absl::StrCat("a list of ", Counted(schema.results.size(), "result")));
  }
  std::vector<ResultForm> forms;
  for (const Json entry : json) {
    ASSIGN_OR_RETURN(forms.emplace_back(), ReadResult(entry, schema));
  }
  return [forms = std::move(forms)](Call& call) {
    for (const ResultForm& form : forms) RETURN_IF_ERROR(AddResult(form, call));
    return absl::OkStatus();
  };
}

InferFn InferenceFor(const WrittenRule& rule, InferFn stated) {
  if (rule.factors.empty() && !rule.is_pointwise) return stated;
  // Beside stated results, the factors' own may hold dims that no input gives.
  const std::string factors =
      stated ? rule.factors.substr(0, rule.factors.find("->")) + "->" : rule.factors;
  InferFn implied = rule.factors.empty() ? InferFn(InferPointwise) : [factors](Call& call) {
    return InferFactors(call, factors, PromotedDType(call));
  };
  if (!stated) return implied;
  return [implied, stated = std::move(stated)](Call& call) {
    Call scratch = call;
    RETURN_IF_ERROR(implied(scratch));
    return stated(call);
  };
}

}  // namespace shardwise
