// Shows what the ATen ops infer and compute, for tests/python/test_against_torch.py to compare with
// PyTorch. It prints lines of JSON.
//
//   torch_probe        for each op: {"op", "schema", "has_rule"}
//   torch_probe OP...  for each sample: {"op", "call", "arguments", "inputs", "outputs", "written",
//                      "runs"}, or {"op", "error"} if there is none or it cannot run
//
// An argument that is a tensor is {"slot": N}, and "written" lists slots too. A run has the tensors
// "before" and "after" the kernel, and its "outputs", on one draw of the data. A complex element is
// two values.
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "api/engine.h"
#include "api/prover.h"
#include "engine/base/status.h"
#include "engine/json/writer.h"
#include "engine/op/samples.h"
#include "engine/sim/characters.h"
#include "engine/sim/draw.h"

namespace shardwise {
namespace {

void WriteType(const Shape& shape, DType dtype, JsonWriter& json) {
  json.Key("shape").Ints(shape).Key("dtype").String(ToString(dtype));
}

void WriteSlots(absl::Span<const Slot> slots, JsonWriter& json) {
  json.List(slots, [&](const Slot& slot) {
    if (!slot) return json.Null();
    WriteType(slot->shape, slot->dtype, json.BeginObject());
    return json.EndObject();
  });
}

void WriteData(const SlotData& data, JsonWriter& json) {
  json.List(data, [&](const std::optional<Tensor>& tensor) {
    if (!tensor) return json.Null();
    WriteType(tensor->shape(), tensor->dtype(), json.BeginObject());
    json.Key("values").List(tensor->parts(), [&](double value) { json.Float(value); });
    return json.EndObject();
  });
}

JsonWriter& WriteValue(const Value& value, int slot, JsonWriter& json) {
  if (const auto* flag = value.If<bool>()) return json.Bool(*flag);
  if (const auto* integer = value.If<int64_t>()) return json.Int(*integer);
  if (const auto* real = value.If<double>()) return json.Float(*real);
  if (const auto* text = value.If<std::string>()) return json.String(*text);
  if (const auto* dtype = value.If<DType>()) return json.String(ToString(*dtype));
  if (const auto* integers = value.If<IntList>()) return json.Ints(*integers);
  if (value.If<TensorSpec>()) return json.BeginObject().Key("slot").Int(slot).EndObject();
  if (const auto* list = value.If<Value::List>()) {
    return json.List(*list, [&](const Value& entry) { WriteValue(entry, slot++, json); });
  }
  return json.Null();
}

void WriteCall(const Call& call, JsonWriter& json) {
  std::vector<std::string> texts;
  json.Key("arguments").BeginObject();
  for (int position = 0; position < call.schema().arguments.size(); ++position) {
    const Value argument = call.Argument(position);
    json.Key(call.schema().arguments[position].name);
    WriteValue(argument, call.SlotsOfArgument(position).first, json);
    texts.push_back(ToString(argument));
  }
  json.EndObject().Key("call").String(absl::StrJoin(texts, ", "));
  WriteSlots(call.inputs(), json.Key("inputs"));
  WriteSlots(call.outputs(), json.Key("outputs"));
  json.Key("written").List(call.writes(), [&](const Write& write) { json.Int(write.input); });
}

absl::Status WriteRun(const Kernels& kernels, const Call& call, int trial, JsonWriter& json) {
  ASSIGN_OR_RETURN(SlotData inputs, DrawInputs(call, /*seed=*/0, trial));
  WriteData(inputs, json.BeginObject().Key("before"));
  ASSIGN_OR_RETURN(const SlotData outputs, RunKernel(kernels, call, inputs, /*seed=*/trial));
  WriteData(inputs, json.Key("after"));
  WriteData(outputs, json.Key("outputs"));
  json.EndObject();
  return absl::OkStatus();
}

absl::Status PrintSamples(const Kernels& kernels, const Op& op, std::string_view name) {
  ASSIGN_OR_RETURN(const std::vector<Call> calls, SampleCalls(op));
  if (calls.empty()) return Invalid(op.name, " has no sample");
  for (const Call& call : calls) {
    std::string line;
    JsonWriter json(line);
    WriteCall(call, json.BeginObject().Key("op").String(name));
    json.Key("runs").BeginList();
    for (int trial = 0; trial < kTrialCharacters; ++trial) {
      if (!IsExtreme(trial)) RETURN_IF_ERROR(WriteRun(kernels, call, trial, json));
    }
    json.EndList().EndObject();
    std::puts(line.c_str());
  }
  return absl::OkStatus();
}

void PrintError(std::string_view name, const absl::Status& status) {
  std::string line;
  JsonWriter json(line);
  json.BeginObject().Key("op").String(name).Key("error").String(status.message()).EndObject();
  std::puts(line.c_str());
}

void PrintOps(const Registry& registry) {
  for (const Op* op : registry.ops()) {
    for (const std::string& alias : op->aliases) {
      if (!alias.starts_with("aten.")) continue;
      std::string line;
      JsonWriter json(line);
      json.BeginObject().Key("op").String(alias).Key("schema").String(ToString(op->schema));
      json.Key("has_rule").Bool(op->def().rule != nullptr).EndObject();
      std::puts(line.c_str());
    }
  }
}

absl::Status Probe(absl::Span<char* const> names) {
  ASSIGN_OR_RETURN(const Engine engine, Engine::Create());
  const Prover prover(engine);
  if (names.empty()) PrintOps(engine.registry());
  for (const std::string_view name : names) {
    ASSIGN_OR_RETURN(const absl::Span<const Op* const> overloads, engine.registry().Find(name));
    for (const Op* op : overloads) {
      const absl::Status status = PrintSamples(prover.runtime().kernels, *op, name);
      if (!status.ok()) PrintError(name, status);
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace shardwise

int main(int argc, char** argv) {
  const absl::Status status = shardwise::Probe(absl::MakeConstSpan(argv, argc).subspan(1));
  if (!status.ok()) std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
