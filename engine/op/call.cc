// Reading a bound call. bind.cc makes one.
#include "engine/op/call.h"

#include "absl/base/no_destructor.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

const TensorSpec& NumberAsTensor(const Value& number) {
  static const absl::NoDestructor<TensorSpec> kBool(TensorSpec{.dtype = DType::kBool});
  static const absl::NoDestructor<TensorSpec> kInt(TensorSpec{.dtype = DType::kInt64});
  static const absl::NoDestructor<TensorSpec> kFloat(TensorSpec{.dtype = DType::kFloat32});
  if (number.If<bool>()) return *kBool;
  return number.If<int64_t>() ? *kInt : *kFloat;
}

Value AsValue(const Slot& slot) { return slot ? Value(*slot) : Value(); }

}  // namespace

Call::Call(const Op& op) : op_(&op) {}
Call::Call(const Call& other) = default;
Call::Call(Call&& other) noexcept = default;
Call& Call::operator=(const Call& other) = default;
Call& Call::operator=(Call&& other) noexcept = default;
Call::~Call() = default;

void Call::Misused(std::string_view name, std::string_view type) const {
  misuse_.Update(Invalid("the definition of ", op_->name, " reads ", Quoted(name), " as ", type,
                         ", which it is not in this call"));
}

template <typename T>
const T* Call::Read(std::string_view name, std::string_view type) const {
  const T* value = Get(name).If<T>();
  if (value == nullptr) Misused(name, type);
  return value;
}

bool Call::Has(std::string_view name) const {
  const int position = schema().Find(name);
  return position >= 0 && bound_[position].is_given;
}

const Value& Call::Get(std::string_view name) const {
  const int position = schema().Find(name);
  if (position >= 0) return bound_[position].value;
  static const absl::NoDestructor<Value> kNone;
  Misused(name, "an argument");
  return *kNone;
}

int64_t Call::Int(std::string_view name) const {
  const auto* integer = Read<int64_t>(name, "an integer");
  return integer != nullptr ? *integer : 0;
}

double Call::Float(std::string_view name) const {
  const std::optional<double> number = Number(name);
  if (!number) Misused(name, "a number");
  return number.value_or(0);
}

bool Call::Bool(std::string_view name) const {
  const auto* flag = Read<bool>(name, "a bool");
  return flag != nullptr && *flag;
}

bool Call::Bool(std::string_view list, int index) const {
  const auto* flags = Read<Value::List>(list, "a list");
  return flags != nullptr && index < flags->size() && (*flags)[index].number() == 1;
}

int64_t Call::IntOr(std::string_view name, int64_t otherwise) const {
  return Has(name) ? Int(name) : otherwise;
}

double Call::FloatOr(std::string_view name, double otherwise) const {
  return Has(name) ? Float(name) : otherwise;
}

DType Call::DTypeOr(std::string_view name, DType otherwise) const {
  const auto* dtype = Has(name) ? Read<DType>(name, "a dtype") : nullptr;
  return dtype != nullptr ? *dtype : otherwise;
}

std::string_view Call::String(std::string_view name) const {
  const auto* text = Get(name).is_none() ? nullptr : Read<std::string>(name, "a string");
  return text != nullptr ? *text : std::string_view();
}

const IntList& Call::Ints(std::string_view name) const {
  static const absl::NoDestructor<IntList> kEmpty;
  const auto* integers = Get(name).is_none() ? nullptr : Read<IntList>(name, "a list of integers");
  return integers != nullptr ? *integers : *kEmpty;
}

std::optional<double> Call::Number(std::string_view name) const { return Get(name).number(); }

const TensorSpec& Call::Tensor(std::string_view name) const {
  const int position = schema().Find(name);
  if (position >= 0) {
    const Bound& bound = bound_[position];
    if (bound.slots.count == 1 && slots_[bound.slots.first]) return *slots_[bound.slots.first];
    if (bound.value.number()) return NumberAsTensor(bound.value);
  }
  Misused(name, "a tensor");
  return NumberAsTensor(0.0);
}

absl::Span<const Slot> Call::Tensors(std::string_view name) const {
  const int position = schema().Find(name);
  if (position >= 0)
    return slots().subspan(bound_[position].slots.first, bound_[position].slots.count);
  Misused(name, "a list of tensors");
  return {};
}

const TensorSpec& Call::output(int index) const {
  if (index < outputs().size() && outputs()[index]) return *outputs()[index];
  Misused(absl::StrCat("result[", index, "]"), "a tensor");
  return NumberAsTensor(0.0);
}

SlotRange Call::SlotsOfResult(int result) const {
  const std::vector<Parameter>& results = schema().results;
  const int list_length = static_cast<int>(outputs().size() + 1 - results.size());
  SlotRange range = {.first = input_count_};
  for (int i = 0; i <= result; ++i) {
    range = {range.end(), results[i].is_list && results[i].is_tensor() ? list_length : 1};
  }
  return range;
}

std::optional<SlotRange> Call::Find(Operand operand) const {
  std::optional<SlotRange> range;
  if (const int position = schema().Find(operand.name); position >= 0) {
    range = bound_[position].slots;
  } else if (operand.name == "result") {
    range = {input_count_, static_cast<int>(outputs().size())};
  } else {
    // A derived form may name its results otherwise than the op whose rule it runs.
    const std::vector<Parameter>& results = op_->origin().schema.results;
    for (int i = 0; i < std::min(results.size(), schema().results.size()); ++i) {
      if (results[i].name == operand.name) range = SlotsOfResult(i);
    }
  }
  if (!range || operand.index < 0) return range;
  if (operand.index >= range->count) return std::nullopt;
  return SlotRange{range->first + operand.index, 1};
}

std::string Call::SlotName(int slot) const {
  const bool is_input = slot < input_count_;
  const std::vector<Parameter>& parameters = is_input ? schema().arguments : schema().results;
  for (int i = 0; i < parameters.size(); ++i) {
    const SlotRange range = is_input ? bound_[i].slots : SlotsOfResult(i);
    if (slot < range.first || slot >= range.end() || parameters[i].name.empty()) continue;
    if (!parameters[i].is_list) return parameters[i].name;
    return absl::StrCat(parameters[i].name, "[", slot - range.first, "]");
  }
  return outputs().size() == 1 ? "result" : absl::StrCat("result[", slot - input_count_, "]");
}

Value Call::Argument(int position) const {
  const Parameter& parameter = schema().arguments[position];
  const Bound& bound = bound_[position];
  if (!parameter.is_tensor() || !bound.is_given || !bound.value.is_none()) return bound.value;
  if (!parameter.is_list) return AsValue(slots_[bound.slots.first]);
  Value::List list;
  list.reserve(bound.slots.count);
  for (int slot = bound.slots.first; slot < bound.slots.end(); ++slot) {
    list.push_back(AsValue(slots_[slot]));
  }
  return list;
}

Request Call::ToRequest() const {
  Request request = {.op = op_->id, .outputs = declared_outputs_};
  if (owned_op_ != nullptr) request.schema = op_->own_def.schema;
  request.args.reserve(bound_.size());
  for (int position = 0; position < bound_.size(); ++position) {
    request.args.push_back(Argument(position));
  }
  return request;
}

void Call::RenumberInputs(absl::Span<const int> names) {
  for (int slot = 0; slot < input_count_; ++slot) {
    if (slots_[slot]) slots_[slot]->id = names[slots_[slot]->id];
  }
}

void Call::NumberOutputs(int first) {
  for (int slot = input_count_; slot < slots_.size(); ++slot, ++first) {
    if (slots_[slot]) slots_[slot]->id = first;
  }
}

}  // namespace shardwise
