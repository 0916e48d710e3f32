#include "engine/rulefile/callbacks.h"

#include <utility>

#include "engine/base/status.h"
#include "engine/json/reader.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"
#include "engine/rulefile/results.h"
#include "engine/rulefile/rule.h"
#include "engine/wire/encode.h"

namespace shardwise {
namespace {

// Reads the callback's answer as the one member of an object, so that errors have a path.
absl::StatusOr<Json> Consult(const TextCallback& callback, const Call& call, std::string_view key,
                             JsonDocument& document) {
  ASSIGN_OR_RETURN(const std::string answer, callback(call, /*more=*/""));
  RETURN_IF_ERROR(JsonReader::ReadOne(
      TextInput::FromBytes(absl::StrCat("{\"", key, "\":", answer, "\n}")), document));
  return document.root().Find(key);
}

absl::Status RunRule(const TextCallback& callback, const Call& call, Strategies& s) {
  JsonDocument document;
  ASSIGN_OR_RETURN(const Json answer, Consult(callback, call, "rule", document));
  ASSIGN_OR_RETURN(const WrittenRule written, ReadRule(answer, call.op().origin().schema));
  written.rule(call, s);
  return absl::OkStatus();
}

absl::StatusOr<InferFn> ReadInference(Json answer, const Schema& schema) {
  if (!answer.is(Json::Kind::kObject)) return ReadResults(answer, schema);
  ASSIGN_OR_RETURN(const WrittenRule written, ReadRule(answer, schema));
  const InferFn implied = InferenceFor(written, nullptr);
  return implied ? implied : InferFn(InferDeclared);
}

}  // namespace

std::string CallText(const Call& call) {
  std::string text;
  JsonWriter out(text);
  out.BeginObject().Key("op").String(FullName(call.op()));
  out.Key("schema").String(ToString(call.op().origin().schema)).Key("args").BeginObject();
  for (int position = 0; position < call.schema().arguments.size(); ++position) {
    WriteUnplacedValue(call.Argument(position), out.Key(call.schema().arguments[position].name));
  }
  out.EndObject().Key("outputs").List(call.outputs(), [&](const Slot& output) {
    WriteUnplacedValue(output ? Value(*output) : Value(), out);
  });
  out.EndObject();
  return text;
}

InferFn InferenceBy(TextCallback callback) {
  return [callback = std::move(callback)](Call& call) -> absl::Status {
    JsonDocument document;
    ASSIGN_OR_RETURN(const Json answer, Consult(callback, call, "outputs", document));
    ASSIGN_OR_RETURN(const InferFn infer, ReadInference(answer, call.schema()));
    return infer(call);
  };
}

RuleFn RuleBy(TextCallback callback) {
  return [callback = std::move(callback)](const Call& call, Strategies& s) {
    s.Fail(RunRule(callback, call, s));
  };
}

}  // namespace shardwise
