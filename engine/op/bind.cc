// Making a call: matching arguments to the schema, then inferring results and writes.
#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/call.h"

namespace shardwise {
namespace {

constexpr std::string_view kMismatch = "shardwise/mismatch";

absl::Status UnknownArgument(const Schema& schema, std::string_view name) {
  std::vector<std::string_view> names;
  std::string all;
  for (const Parameter& argument : schema.arguments) {
    names.push_back(argument.name);
    absl::StrAppend(&all, all.empty() ? "" : ", ", argument.name);
  }
  const std::string hint = DidYouMean(name, names);
  return Invalid("no argument is named ", Quoted(name),
                 hint.empty() ? absl::StrCat("; its arguments are ", all) : hint);
}

// A derived form stores its result in a tensor that exists, and that tensor decides the dtype.
absl::Status FitInto(const TensorSpec& target, std::string_view name, TensorSpec& result) {
  if (result.shape != target.shape) {
    return Invalid("the result has shape ", ToString(result.shape), ", but ", Quoted(name),
                   ", which receives it, has ", ToString(target.shape));
  }
  if (!CanCast(result.dtype, target.dtype)) {
    return Invalid("a result of ", ToString(result.dtype), " cannot be stored in ", Quoted(name),
                   ", which is ", ToString(target.dtype));
  }
  result.dtype = target.dtype;
  return absl::OkStatus();
}

}  // namespace

bool IsMismatch(const absl::Status& status) { return status.GetPayload(kMismatch).has_value(); }

absl::StatusOr<Call> Call::Bind(const Op& op, const Request& request) {
  Call call(op);
  absl::Status status = call.BindArguments(request);
  if (status.ok()) {
    status = call.Infer();
  } else {
    status.SetPayload(kMismatch, absl::Cord());
  }
  if (!status.ok()) return Within(op.name, status);
  return call;
}

absl::StatusOr<Call> Call::Bind(std::shared_ptr<const Op> op, const Request& request) {
  ASSIGN_OR_RETURN(Call call, Bind(*op, request));
  call.owned_op_ = std::move(op);
  return call;
}

absl::StatusOr<Call> Call::Rebind(const Request& request) const {
  return owned_op_ != nullptr ? Bind(owned_op_, request) : Bind(*op_, request);
}

absl::Status Call::BindArguments(const Request& request) {
  const std::vector<Parameter>& arguments = schema().arguments;
  if (request.args.size() > arguments.size()) {
    return Invalid("takes at most ", Counted(arguments.size(), "argument"), ", found ",
                   request.args.size());
  }
  std::array<const Value*, kMaxArguments> given;  // NOLINT(*-member-init): filled as far as used.
  for (int i = 0; i < arguments.size(); ++i) {
    given[i] = i < request.args.size() ? &request.args[i] : nullptr;
  }
  for (const auto& [name, value] : request.kwargs) {
    const int position = schema().Find(name);
    if (position < 0) return UnknownArgument(schema(), name);
    if (given[position] != nullptr) return Invalid("argument ", Quoted(name), " is given twice");
    given[position] = &value;
  }
  bound_.reserve(arguments.size());
  slots_.reserve(arguments.size() + schema().results.size());
  for (int i = 0; i < arguments.size(); ++i) {
    const Parameter& argument = arguments[i];
    if (given[i] == nullptr && argument.default_text.empty() && !argument.is_optional) {
      return Invalid("argument ", Quoted(argument.name), " (", TypeText(argument), ") is missing");
    }
    const absl::Status status =
        BindArgument(argument, given[i] ? *given[i] : argument.default_value);
    if (!status.ok()) return Within(absl::StrCat("argument ", Quoted(argument.name)), status);
    if (argument.is_written()) written_arguments_ |= uint64_t{1} << i;
  }
  input_count_ = static_cast<int>(slots_.size());
  declared_outputs_ = request.outputs;
  return absl::OkStatus();
}

absl::Status Call::BindArgument(const Parameter& parameter, const Value& value) {
  Bound& bound = bound_.emplace_back();
  bound.slots.first = static_cast<int>(slots_.size());
  bound.is_given = !value.is_none();
  const auto* tensor = value.If<TensorSpec>();
  if (tensor != nullptr && parameter.is_tensor() && !parameter.is_list) {
    slots_.emplace_back(*tensor);
    bound.slots.count = 1;
    return CheckShape(tensor->shape, tensor->dtype);
  }
  ASSIGN_OR_RETURN(bound.value, Convert(value, parameter));
  if (!parameter.is_tensor()) return absl::OkStatus();
  if (auto* list = bound.value.If<Value::List>()) {
    for (Value& entry : *list) {
      slots_.push_back(entry.is_none() ? Slot() : std::move(*entry.If<TensorSpec>()));
    }
    bound.value = Value();
  } else if (value.is_none() && !parameter.is_list) {
    slots_.emplace_back();
  }
  bound.slots.count = static_cast<int>(slots_.size()) - bound.slots.first;
  return absl::OkStatus();
}

void Call::AddOutput(Shape shape, DType dtype) {
  const bool has_room = slots_.size() < slots_.capacity();
  (has_room ? slots_ : further_outputs_).emplace_back(TensorSpec{std::move(shape), dtype});
}

void Call::AddUndefinedOutput() {
  (slots_.size() < slots_.capacity() ? slots_ : further_outputs_).emplace_back();
}

void Call::SetWritten(std::string_view name, bool written) {
  const int position = schema().Find(name);
  if (position < 0) return Misused(name, "an argument");
  written_arguments_ &= ~(uint64_t{1} << position);
  written_arguments_ |= uint64_t{written} << position;
}

absl::Status Call::Infer() {
  RETURN_IF_ERROR(op_->form == Form::kEntrywise ? InferEntries() : op_->def().infer(*this));
  RETURN_IF_ERROR(misuse_);
  RETURN_IF_ERROR(CheckOutputs());
  return FindWrites();
}

absl::Status Call::CheckOutputs() {
  std::move(further_outputs_.begin(), further_outputs_.end(), std::back_inserter(slots_));
  further_outputs_.clear();
  const std::vector<Parameter>& results = schema().results;
  const bool has_list = std::any_of(results.begin(), results.end(), [](const Parameter& result) {
    return result.is_list && result.is_tensor();
  });
  if (has_list ? outputs().size() + 1 < results.size() : outputs().size() != results.size()) {
    return Invalid("the schema has ", Counted(results.size(), "result"), ", found ",
                   outputs().size());
  }
  if (outputs().size() > kMaxListLength) {
    return Invalid(outputs().size(), " results are past the limit of ", kMaxListLength);
  }
  for (const Slot& output : outputs()) {
    if (output) RETURN_IF_ERROR(Within("result", CheckShape(output->shape, output->dtype)));
  }
  return absl::OkStatus();
}

absl::Status Call::FindWrites() {
  for (uint64_t rest = written_arguments_; rest != 0; rest &= rest - 1) {
    const int position = std::countr_zero(rest);
    const SlotRange written = bound_[position].slots;
    SlotRange returned;
    for (int i = 0; i < schema().results.size(); ++i) {
      if (schema().AliasedBy(i) == position) returned = SlotsOfResult(i);
    }
    for (int i = 0; i < written.count; ++i) {
      const Slot& input = slots_[written.first + i];
      if (!input) continue;
      const bool is_returned = i < returned.count && slots_[returned.first + i];
      writes_.push_back({written.first + i, is_returned ? returned.first + i - input_count_ : -1});
      if (is_returned && (op_->form == Form::kInPlace || op_->form == Form::kOut)) {
        RETURN_IF_ERROR(
            FitInto(*input, schema().arguments[position].name, *slots_[returned.first + i]));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace shardwise
