// Evaluating a formula.
#include "engine/op/formula.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

using Kind = Formula::Kind;

// Values made, counting every entry of a list: a few hundredths of a second.
constexpr int64_t kMostWork = int64_t{1} << 20;

// Turns each IntList into a List, and counts the values.
int64_t Normalise(Value& value) {
  if (const auto* integers = value.If<IntList>()) {
    value = Value::List(integers->begin(), integers->end());
  }
  int64_t count = 1;
  if (auto* list = value.If<Value::List>()) {
    for (Value& entry : *list) count += Normalise(entry);
  }
  return count;
}

Value TensorAt(const Call& call, int slot) {
  if (!call.slots()[slot]) return {};
  TensorSpec tensor = *call.slots()[slot];
  tensor.layout = {};
  tensor.id = slot;
  return tensor;
}

absl::Status Expected(std::string_view what, const Formula& formula, const Value& found) {
  const bool is_name = formula.kind == Kind::kName;
  return Invalid("expected ", what, is_name ? " for " : " in a formula",
                 is_name ? Quoted(formula.text) : "", ", found ", Quoted(ToString(found)));
}

// An end of a slice, as Python reads it.
absl::StatusOr<int64_t> SliceEnd(const Value& end, int64_t size, int64_t otherwise) {
  if (end.is_none()) return otherwise;
  const auto* index = end.If<int64_t>();
  if (index == nullptr) return Expected("an integer", {}, end);
  return std::clamp<int64_t>(*index < 0 ? *index + size : *index, 0, size);
}

}  // namespace

absl::StatusOr<Value> Evaluator::Evaluate(const Formula& formula) {
  ASSIGN_OR_RETURN(Value value, EvaluateParts(formula));
  work_ += Normalise(value);
  if (work_ > kMostWork) return Invalid("formulas make more values than the limit of ", kMostWork);
  return value;
}

absl::StatusOr<int64_t> Evaluator::Int(const Formula& formula) {
  ASSIGN_OR_RETURN(const Value value, Evaluate(formula));
  if (const auto* integer = value.If<int64_t>()) return *integer;
  return Expected("an integer", formula, value);
}

absl::StatusOr<double> Evaluator::Number(const Formula& formula) {
  ASSIGN_OR_RETURN(const Value value, Evaluate(formula));
  if (value.number()) return *value.number();
  return Expected("a number", formula, value);
}

absl::StatusOr<Value::List> Evaluator::List(const Formula& formula) {
  ASSIGN_OR_RETURN(Value value, Evaluate(formula));
  if (auto* list = value.If<Value::List>()) return std::move(*list);
  return Expected("a list", formula, value);
}

absl::StatusOr<bool> Evaluator::Truth(const Formula& formula) {
  ASSIGN_OR_RETURN(const Value value, Evaluate(formula));
  return IsTrue(value);
}

absl::StatusOr<Request> Evaluator::Arguments(absl::Span<const Formula> arguments) {
  Request request;
  for (const Formula& argument : arguments) {
    ASSIGN_OR_RETURN(Value value, Evaluate(argument));
    if (argument.kind == Kind::kKeyword) {
      request.kwargs.emplace_back(argument.text, std::move(value));
    } else {
      request.args.push_back(std::move(value));
    }
  }
  return request;
}

absl::StatusOr<Value> Evaluator::EvaluateParts(const Formula& formula) {
  const std::vector<Formula>& parts = formula.parts;
  switch (formula.kind) {
    case Kind::kConstant:
      return formula.constant;
    case Kind::kName:
      return Lookup(formula.text);
    case Kind::kKeyword:
      return Evaluate(parts[0]);
    case Kind::kComprehension:
      return Comprehend(formula);
    case Kind::kOperator:
      return Operate(formula);
    case Kind::kIndex:
      return Index(formula);
    case Kind::kChoice: {
      ASSIGN_OR_RETURN(const bool holds, Truth(parts[1]));
      return Evaluate(parts[holds ? 0 : 2]);
    }
    case Kind::kAttribute: {
      ASSIGN_OR_RETURN(const Value owner, Evaluate(parts[0]));
      if (formula.text == "shape") NoteSizes(owner, 0, kMaxDims);
      return Attribute(formula, owner);
    }
    case Kind::kList:
    case Kind::kCall:
      break;
  }
  ASSIGN_OR_RETURN(Request arguments, Arguments(parts));
  if (formula.kind == Kind::kList) return Value(std::move(arguments.args));
  if (std::ranges::count(BuiltinFunctions(), formula.text) == 0) {
    return run_function(formula.text, std::move(arguments));
  }
  if (!arguments.kwargs.empty()) return Invalid("a formula's ", formula.text, " takes no keywords");
  return ApplyFunction(formula.text, arguments.args);
}

Value Evaluator::Lookup(std::string_view name) const {
  for (const auto& [variable, value] : std::views::reverse(variables)) {
    if (variable == name) return value;
  }
  const int position = call_.schema().Find(name);
  const SlotRange slots = call_.Find(name).value_or(SlotRange());
  if (position >= 0 && slots.count == 0) return call_.Argument(position);
  const std::vector<Parameter>& results = call_.op().origin().schema.results;
  const auto named = std::ranges::find(results, name, &Parameter::name);
  const bool is_list = position >= 0            ? call_.schema().arguments[position].is_list
                       : named != results.end() ? named->is_list
                                                : results.size() != 1 || results[0].is_list;
  if (!is_list) return slots.count == 1 ? TensorAt(call_, slots.first) : Value();
  Value::List tensors;
  for (int slot = slots.first; slot < slots.end(); ++slot) tensors.push_back(TensorAt(call_, slot));
  return tensors;
}

absl::StatusOr<Value> Evaluator::Comprehend(const Formula& formula) {
  ASSIGN_OR_RETURN(Value::List entries, List(formula.parts[1]));
  Value::List made;
  const auto add = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const bool is_wanted, Truth(formula.parts[2]));
    if (!is_wanted) return absl::OkStatus();
    ASSIGN_OR_RETURN(made.emplace_back(), Evaluate(formula.parts[0]));
    return absl::OkStatus();
  };
  for (Value& entry : entries) {
    variables.emplace_back(formula.text, std::move(entry));
    const absl::Status status = add();
    variables.pop_back();
    RETURN_IF_ERROR(status);
  }
  return Value(std::move(made));
}

absl::StatusOr<Value> Evaluator::Operate(const Formula& formula) {
  ASSIGN_OR_RETURN(Value left, Evaluate(formula.parts[0]));
  if (formula.text == "not") return Value(!IsTrue(left));
  const bool is_logical = formula.text == "and" || formula.text == "or";
  if (is_logical && IsTrue(left) == (formula.text == "or")) return left;
  ASSIGN_OR_RETURN(Value right, Evaluate(formula.parts[1]));
  if (is_logical) return right;
  return ApplyOperator(formula.text, left, right);
}

absl::StatusOr<Value> Evaluator::Attribute(const Formula& formula, const Value& owner) const {
  const std::string& name = formula.text;
  // A piece is the pair of its offsets and its shape.
  const auto* piece = owner.If<Value::List>();
  if (piece != nullptr && piece->size() == 2 && (*piece)[0].If<Value::List>() &&
      (*piece)[1].If<Value::List>() && (name == "offsets" || name == "shape")) {
    return (*piece)[name == "shape" ? 1 : 0];
  }
  if (name == "offsets") return Expected("a piece", formula.parts[0], owner);
  const auto* tensor = owner.If<TensorSpec>();
  if (owner.number() && formula.parts[0].kind == Kind::kName && call_.Has(formula.parts[0].text)) {
    tensor = &call_.Tensor(formula.parts[0].text);
  }
  if (tensor == nullptr) return Expected("a tensor", formula.parts[0], owner);
  if (name == "shape") return Value(Value::List(tensor->shape.begin(), tensor->shape.end()));
  return name == "ndim" ? Value(tensor->dims()) : Value(tensor->dtype);
}

absl::StatusOr<Value> Evaluator::Index(const Formula& formula) {
  // Of a shape, only the sizes that are picked count as read.
  const Formula& source = formula.parts[0];
  const bool is_shape = source.kind == Kind::kAttribute && source.text == "shape";
  ASSIGN_OR_RETURN(const Value owner, Evaluate(is_shape ? source.parts[0] : source));
  ASSIGN_OR_RETURN(const Value whole, is_shape ? Attribute(source, owner) : owner);
  const auto* list = whole.If<Value::List>();
  if (list == nullptr) return Expected("a list", source, whole);
  const auto size = static_cast<int64_t>(list->size());
  if (formula.parts.size() == 3) {
    ASSIGN_OR_RETURN(const Request ends, Arguments(absl::MakeSpan(formula.parts).subspan(1)));
    ASSIGN_OR_RETURN(const int64_t first, SliceEnd(ends.args[0], size, 0));
    ASSIGN_OR_RETURN(const int64_t end, SliceEnd(ends.args[1], size, size));
    NoteSizes(owner, first, end);
    return Value(Value::List(list->begin() + first, list->begin() + std::max(first, end)));
  }
  ASSIGN_OR_RETURN(const int64_t index, Int(formula.parts[1]));
  if (index >= -size && index < size) {
    const int64_t position = index < 0 ? index + size : index;
    NoteSizes(owner, position, position + 1);
    return (*list)[position];
  }
  if (!is_shape) return Expected(absl::StrCat("a list that has an entry ", index), source, whole);
  return Expected(absl::StrCat("a tensor that has a dim ", index), source.parts[0], owner);
}

void Evaluator::NoteSizes(const Value& tensor, int64_t first, int64_t end) const {
  const auto* spec = tensor.If<TensorSpec>();
  if (spec == nullptr || !on_size) return;
  for (int64_t dim = first; dim < std::min<int64_t>(end, spec->dims()); ++dim) on_size(*spec, dim);
}

}  // namespace shardwise
