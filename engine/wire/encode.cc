#include "engine/wire/encode.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "engine/layout/layout_text.h"

namespace shardwise {
namespace {

using TensorWriter = absl::FunctionRef<void(const TensorSpec&)>;

void WriteAnyValue(const Value& value, TensorWriter write_tensor, JsonWriter& out) {
  if (value.is_none()) out.Null();
  if (const auto* flag = value.If<bool>()) out.Bool(*flag);
  if (const auto* integer = value.If<int64_t>()) out.Int(*integer);
  if (const auto* real = value.If<double>()) out.Float(*real);
  if (const auto* text = value.If<std::string>()) out.String(*text);
  if (const auto* dtype = value.If<DType>()) out.String(ToString(*dtype));
  if (const auto* integers = value.If<IntList>()) out.Ints(*integers);
  if (const auto* tensor = value.If<TensorSpec>()) write_tensor(*tensor);
  if (const auto* list = value.If<Value::List>()) {
    out.List(*list, [&](const Value& entry) { WriteAnyValue(entry, write_tensor, out); });
  }
}

// A list with what `write` writes for each tensor, and null for each None.
void WriteSlots(absl::Span<const Slot> slots, JsonWriter& out, TensorWriter write) {
  out.List(slots, [&](const Slot& slot) { slot ? write(*slot) : void(out.Null()); });
}

void WriteShapeAndDType(const TensorSpec& tensor, JsonWriter& out) {
  out.Key("shape").Ints(tensor.shape).Key("dtype").String(ToString(tensor.dtype));
}

void WriteReference(const Call& call, int variable, JsonWriter& out) {
  out.BeginObject().Key("ref").String(VariableName(call, variable)).EndObject();
}

void WriteProgramStep(const Call& step, const Call& call, JsonWriter& out) {
  const auto write_reference = [&](const TensorSpec& read) { WriteReference(call, read.id, out); };
  out.BeginObject().Key("op").String(FullName(step.op())).Key("args").BeginObject();
  for (int position = 0; position < step.schema().arguments.size(); ++position) {
    out.Key(step.schema().arguments[position].name);
    WriteAnyValue(step.Argument(position), write_reference, out);
  }
  WriteSlots(step.outputs(), out.EndObject().Key("outputs"), [&](const TensorSpec& output) {
    WriteShapeAndDType(output, out.BeginObject().Key("name").String(VariableName(call, output.id)));
    out.EndObject();
  });
  out.EndObject();
}

}  // namespace

void WriteMesh(const Mesh& mesh, JsonWriter& out) {
  const MeshOptions& options = mesh.options();
  const auto write_floats = [&](std::string_view key, const std::vector<double>& floats) {
    if (!floats.empty()) out.Key(key).List(floats, [&](double number) { out.Float(number); });
  };
  out.BeginObject().Key("shape").Ints(options.shape);
  if (!options.names.empty()) {
    out.Key("names").List(options.names, [&](const std::string& name) { out.String(name); });
  }
  write_floats("bandwidth", options.bandwidth);
  write_floats("latency", options.latency);
  if (!options.ranks.empty()) out.Key("ranks").Ints(options.ranks);
  out.EndObject();
}

void WriteLayout(Layout layout, int axes, JsonWriter& out) {
  if (axes == kFirstAxisOnly) {
    out.String(ToString(layout[0]));
    return;
  }
  out.BeginList();
  const bool has_turns = !layout.InDefaultOrder();
  for (int axis = 0; axis < axes; ++axis) {
    out.String(has_turns ? ToString(layout, axis) : ToString(layout[axis]));
  }
  out.EndList();
}

void WriteLayouts(absl::Span<const Slot> slots, absl::Span<const Layout> layouts, int axes,
                  JsonWriter& out) {
  out.BeginList();
  for (int slot = 0; slot < slots.size(); ++slot) {
    slots[slot] ? WriteLayout(layouts[slot], axes, out) : void(out.Null());
  }
  out.EndList();
}

void WriteValue(const Value& value, int axes, JsonWriter& out) {
  const auto write_tensor = [&](const TensorSpec& tensor) {
    WriteShapeAndDType(tensor, out.BeginObject());
    WriteLayout(tensor.layout, axes, out.Key("placements"));
    out.EndObject();
  };
  WriteAnyValue(value, write_tensor, out);
}

void WriteUnplacedValue(const Value& value, JsonWriter& out) {
  const auto write_tensor = [&](const TensorSpec& tensor) {
    WriteShapeAndDType(tensor, out.BeginObject());
    out.EndObject();
  };
  WriteAnyValue(value, write_tensor, out);
}

void WriteStrategy(const Strategy& strategy, const Call& call, int axes, JsonWriter& out) {
  const absl::Span<const Layout> layouts = strategy.layouts;
  WriteLayouts(call.inputs(), layouts, axes, out.BeginObject().Key("inputs"));
  WriteLayouts(call.outputs(), layouts.subspan(call.inputs().size()), axes, out.Key("outputs"));
  if (strategy.rewrite != nullptr) out.Key("rewrite").String(strategy.rewrite->name);
  out.EndObject();
}

void WriteSteps(const ReshardPlan& plan, int axes, JsonWriter& out) {
  out.List(plan.steps, [&](const Step& step) {
    out.BeginObject().Key("collective").String(ToString(step.collective)).Key("axes").BeginList();
    for (const int axis : EachAxis(step.axes)) out.Int(axis);
    WriteLayout(step.from, axes, out.EndList().Key("from"));
    WriteLayout(step.to, axes, out.Key("to"));
    out.Key("bytes").Int(step.cost.bytes).EndObject();
  });
}

void WriteCost(const Cost& cost, JsonWriter& out) {
  out.BeginObject().Key("bytes").Int(cost.bytes).Key("seconds").Float(cost.seconds).EndObject();
}

void WriteInputs(const Decision& decision, int axes, JsonWriter& out) {
  WriteLayouts(decision.call.inputs(), decision.strategy.layouts, axes, out);
}

void WriteOutputs(const Decision& decision, int axes, JsonWriter& out) {
  const absl::Span<const Layout> layouts = decision.final_layouts;
  WriteLayouts(decision.call.outputs(), layouts.subspan(decision.call.inputs().size()), axes, out);
}

void WriteMutated(const Decision& decision, int axes, JsonWriter& out) {
  out.BeginObject();
  for (const Write& write : decision.call.writes()) {
    WriteLayout(decision.final_layouts[write.input], axes,
                out.Key(decision.call.SlotName(write.input)));
  }
  out.EndObject();
}

void WriteDecisionMembers(const Decision& decision, int axes, JsonWriter& out,
                          absl::FunctionRef<void(size_t)> extend_reshard) {
  const Call& call = decision.call;
  out.Key("op").String(call.op().name).Key("fallback").Bool(decision.fallback);
  WriteInputs(decision, axes, out.Key("inputs"));
  WriteOutputs(decision, axes, out.Key("outputs"));
  WriteSlots(call.outputs(), out.Key("output_shapes"),
             [&](const TensorSpec& output) { out.Ints(output.shape); });
  WriteSlots(call.outputs(), out.Key("output_dtypes"),
             [&](const TensorSpec& output) { out.String(ToString(output.dtype)); });
  if (const Rewrite* rewrite = decision.strategy.rewrite) out.Key("rewrite").String(rewrite->name);
  WriteMutated(decision, axes, out.Key("mutated"));
  out.Key("reshards").List(decision.reshards, [&](const Reshard& reshard) {
    out.BeginObject().Key("tensor").String(TensorName(call, reshard.slot));
    out.Key("when").String(reshard.when == When::kBefore ? "before" : "after");
    WriteSteps(reshard.plan, axes, out.Key("steps"));
    extend_reshard(&reshard - decision.reshards.data());
    out.EndObject();
  });
  WriteCost(decision.cost, out.Key("cost"));
  if (!decision.exact) out.Key("exact").Bool(false);
}

void WriteProgramMembers(const Program& program, const Call& call, JsonWriter& out) {
  out.Key("program").List(program.steps,
                          [&](const Call& step) { WriteProgramStep(step, call, out); });
  out.Key("results").List(program.results, [&](int variable) {
    variable >= 0 ? WriteReference(call, variable, out) : void(out.Null());
  });
}

std::string_view FullName(const Op& op) {
  return op.schema.space.empty() || op.aliases.empty() ? op.name : op.aliases.front();
}

}  // namespace shardwise
