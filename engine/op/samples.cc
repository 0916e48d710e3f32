#include "engine/op/samples.h"

#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/adapter.h"
#include "engine/op/forms.h"
#include "engine/op/value_text.h"

namespace shardwise {
namespace {

constexpr int kSampleEntries = 2;

// The request of a derived form that does what `sample`, a call of its op, does.
Request AsForm(const Op& form, const Call& sample) {
  Request request;
  const int inherited = static_cast<int>(sample.schema().arguments.size());
  for (int position = 0; position < form.schema.arguments.size(); ++position) {
    if (position >= inherited) {
      const int result = position - inherited;
      const bool exists = result < sample.outputs().size() && sample.outputs()[result];
      request.args.push_back(exists ? Value(sample.output(result)) : Value());
      continue;
    }
    Value argument = sample.Argument(PositionInBase(form.schema, sample.schema(), position));
    if (form.schema.arguments[position].is_list && !sample.schema().arguments[position].is_list) {
      argument = Value::List(argument.is_none() ? 0 : kSampleEntries, argument);
    }
    request.args.push_back(std::move(argument));
  }
  return request;
}

absl::StatusOr<Call> BindSample(const Op& op, std::string_view text) {
  Request request;
  RETURN_IF_ERROR(ParseArguments(text, /*axes=*/1, request));
  return Call::Bind(op, request);
}

absl::StatusOr<std::vector<Call>> BindSamples(const Op& op) {
  std::vector<Call> calls;
  for (const std::string& text : op.own_def.samples) {
    ASSIGN_OR_RETURN(Call call,
                     Within(absl::StrCat("sample ", Quoted(text)), BindSample(op, text)));
    calls.push_back(std::move(call));
  }
  return calls;
}

}  // namespace

absl::StatusOr<std::vector<Call>> SampleCalls(const Op& op) {
  const bool is_derived = op.base != nullptr;
  if (!is_derived && (op.adapter == nullptr || !op.own_def.samples.empty())) return BindSamples(op);
  ASSIGN_OR_RETURN(const std::vector<Call> theirs,
                   SampleCalls(is_derived ? op.origin() : op.adapter->target()));
  std::vector<Call> calls;
  for (const Call& sample : theirs) {
    absl::StatusOr<Call> call =
        Call::Bind(op, is_derived ? AsForm(op, sample) : op.adapter->Unmap(sample));
    if (call.ok()) calls.push_back(*std::move(call));
  }
  return calls;
}

}  // namespace shardwise
