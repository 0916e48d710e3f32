// Splitting a call over lists, such as a foreach op's, into the calls of its entries.
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/call.h"
#include "engine/op/forms.h"
#include "engine/op/infer.h"

namespace shardwise {
namespace {

// Whether the argument has an entry for each call, where the entry's op takes a single value.
bool IsPerEntry(const Op& op, int position) {
  return op.schema.arguments[position].is_list && !op.base->schema.arguments[position].is_list;
}

// The call's arguments, with each tensor's slot as its id.
Value::List NumberedArguments(const Call& call) {
  Value::List arguments;
  for (int position = 0; position < call.schema().arguments.size(); ++position) {
    Value& argument = arguments.emplace_back(call.Argument(position));
    int slot = call.SlotsOfArgument(position).first;
    if (const auto* integers = argument.If<IntList>();
        integers && IsPerEntry(call.op(), position)) {
      argument = Value::List(integers->begin(), integers->end());
    }
    auto* list = argument.If<Value::List>();
    for (Value& entry : list ? absl::MakeSpan(*list) : absl::MakeSpan(&argument, 1)) {
      if (auto* tensor = entry.If<TensorSpec>()) tensor->id = slot;
      ++slot;
    }
  }
  return arguments;
}

absl::StatusOr<size_t> CountEntries(const Op& op, const Value::List& arguments) {
  size_t count = 0;
  std::string_view first;
  for (int position = 0; position < arguments.size(); ++position) {
    const auto* list = arguments[position].If<Value::List>();
    if (list == nullptr || !IsPerEntry(op, position)) continue;
    if (list->empty() && op.base->schema.arguments[position].is_optional) continue;
    const std::string& name = op.schema.arguments[position].name;
    if (first.empty()) {
      first = name;
      count = list->size();
    } else if (list->size() != count) {
      return Invalid("argument ", Quoted(name), ": expected ", Counted(count, "entry", "entries"),
                     " as in ", Quoted(first), ", found ", list->size());
    }
  }
  if (count == 0) return Invalid("argument ", Quoted(first), ": expected at least one tensor");
  return count;
}

// In a foreach op, a tensor that all entries share stands for a number.
absl::Status CheckShared(const Call& call) {
  if (!call.schema().name.starts_with("_foreach_")) return absl::OkStatus();
  for (const Parameter& argument : call.schema().arguments) {
    if (!argument.is_tensor() || argument.is_list) continue;
    RETURN_IF_ERROR(ExpectDims(call, argument.name, 0));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Call::InferEntries() {
  RETURN_IF_ERROR(CheckShared(*this));
  Value::List arguments = NumberedArguments(*this);
  ASSIGN_OR_RETURN(const size_t count, CountEntries(*op_, arguments));
  entries_.reserve(count);
  const Schema& base = op_->base->schema;
  Request request;
  absl::InlinedVector<int, 8> in_base;
  for (int position = 0; position < arguments.size(); ++position) {
    in_base.push_back(PositionInBase(schema(), base, position));
    while (request.args.size() <= in_base.back()) {
      request.args.push_back(base.arguments[request.args.size()].default_value);
    }
  }
  for (int i = 0; i < count; ++i) {
    for (int position = 0; position < arguments.size(); ++position) {
      auto* list = arguments[position].If<Value::List>();
      if (list == nullptr || !IsPerEntry(*op_, position)) {
        request.args[in_base[position]] = arguments[position];
      } else if (!list->empty()) {
        request.args[in_base[position]] = std::move((*list)[i]);
      }
    }
    absl::StatusOr<Call> entry = Bind(*op_->base, request);
    if (!entry.ok()) return Within(absl::StrCat("entry ", i), entry.status());
    entry->is_entry_ = true;
    for (int position = 0; position < arguments.size(); ++position) {
      const SlotRange slots = entry->SlotsOfArgument(in_base[position]);
      if (slots.count == 1 && !IsPerEntry(*op_, position)) {
        entry->shared_inputs_ |= uint64_t{1} << slots.first;
      }
    }
    if (!schema().results.empty()) AddOutput(entry->output().shape, entry->output().dtype);
    entries_.push_back(*std::move(entry));
  }
  written_arguments_ = entries_[0].written_arguments_;
  return absl::OkStatus();
}

}  // namespace shardwise
