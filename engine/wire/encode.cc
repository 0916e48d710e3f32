#include "engine/wire/encode.h"

#include <array>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "engine/layout/layout_text.h"
#include "engine/op/ragged.h"
#include "engine/wire/cluster.h"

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

void WriteReference(const Call* call, int variable, JsonWriter& out) {
  out.BeginObject().Key("ref").String(VariableName(call, variable)).EndObject();
}

void WriteProgramStep(const Call& step, const Call* call, JsonWriter& out) {
  WriteCallMembers(
      step, [&](int variable) { return VariableName(call, variable); }, out.BeginObject());
  WriteSlots(step.outputs(), out.Key("outputs"), [&](const TensorSpec& output) {
    WriteShapeAndDType(output, out.BeginObject().Key("name").String(VariableName(call, output.id)));
    out.EndObject();
  });
  out.EndObject();
}

void WriteDimsMapping(const DimsMapping& mapping, JsonWriter& out) {
  const auto write_axis = [&](int axis) { out.Int(axis); };
  out.BeginObject().Key("dims_mapping").List(mapping.dims, [&](const std::vector<int>& axes) {
    HasSharedDim(mapping) ? void(out.List(axes, write_axis))
                          : write_axis(axes.empty() ? -1 : axes[0]);
  });
  if (HasOnlySums(mapping)) {
    out.Key("partial").List(mapping.partial, [&](const auto& pending) { out.Int(pending.first); });
  } else {
    out.Key("partial").BeginObject();
    for (const auto& [axis, reduce] : mapping.partial) {
      out.Key(absl::StrCat(axis)).String(ToString(reduce));
    }
    out.EndObject();
  }
  if (!mapping.split_factor.empty()) {
    out.Key("split_factor").BeginObject();
    for (const auto& [axis, groups] : mapping.split_factor) out.Key(absl::StrCat(axis)).Int(groups);
    out.EndObject();
  }
  out.EndObject();
}

void WriteRewrite(const Strategy& strategy, JsonWriter& out) {
  if (strategy.rewrite == nullptr && !strategy.allocates_out) return;
  out.Key("rewrite").String(RewriteName(strategy));
}

JsonWriter& BeginCollective(Collective collective, AxisSet axes, JsonWriter& out) {
  out.BeginObject().Key("collective").String(ToString(collective)).Key("axes").BeginList();
  for (const int axis : EachAxis(axes)) out.Int(axis);
  return out.EndList();
}

void WriteMessages(const std::vector<Message>& messages, JsonWriter& out) {
  out.List(messages, [&](const Message& message) {
    out.BeginObject().Key("rank").Int(message.rank).Key("offsets").Ints(message.box.offsets);
    out.Key("shape").Ints(message.box.shape).EndObject();
  });
}

void WriteProgramStep(const CollectiveStep& step, const Call* call, JsonWriter& out) {
  using enum Collective;
  const Collective kind = step.collective;
  BeginCollective(kind, step.axes, out).Key("group").Ints(step.group);
  WriteReference(call, step.input, out.Key("input"));
  out.Key("output").BeginObject().Key("name").String(VariableName(call, step.output.id));
  WriteShapeAndDType(step.output, out);
  out.EndObject();
  if (kind == kAllReduce || kind == kReduceScatter || kind == kPartition ||
      step.reduce != Reduce::kSum) {
    out.Key("reduce").String(ToString(step.reduce)).Key("divisor").Int(step.divisor);
  }
  if (kind == kAllGather || kind == kReduceScatter || kind == kAllToAll)
    out.Key("block").Int(step.block);
  WriteMessages(step.sends, out.Key("sends"));
  WriteMessages(step.receives, out.Key("receives"));
  out.Key("bytes").Int(step.bytes).EndObject();
}

void WriteRoutedBy(const RoutedBy& by, JsonWriter& out) {
  constexpr std::array<std::string_view, 4> kHolds = {"experts", "rows", "visits", "ends"};
  out.BeginObject().Key("argument").String(by.argument);
  out.Key("holds").String(kHolds[static_cast<int>(by.holds)]).Key("rows").Int(by.rows);
  if (by.holds != RoutedBy::Holds::kEnds) out.Key("tokens").Int(by.tokens);
  out.EndObject();
}

// Most of an answer is placements, so each is spelled once.
std::string_view JsonOf(Placement placement) {
  static const auto* const texts = [] {
    auto* all = new std::vector<std::string>();
    const auto add = [&](Placement each) {
      JsonWriter(all->emplace_back()).String(ToString(each));
    };
    for (int dim = 0; dim < kMaxDims; ++dim) add(Placement::Shard(dim));
    for (const Reduce reduce : kReductions) add(Placement::Partial(reduce));
    return all;
  }();
  if (placement.is_replicate()) return R"("R")";
  return (*texts)[placement.is_shard() ? placement.dim()
                                       : kMaxDims + static_cast<int>(placement.reduce())];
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
  if (options.load_factor != 1) out.Key("load_factor").Float(options.load_factor);
  if (options.cluster) WriteCluster(*options.cluster, out.Key("cluster"));
  out.EndObject();
}

void WriteLayout(Layout layout, int axes, JsonWriter& out) {
  if (axes == kFirstAxisOnly) {
    out.String(layout.is_plain() ? ToString(layout[0]) : ToString(layout, 0));
    return;
  }
  out.BeginList();
  const bool is_plain = layout.InDefaultOrder() && layout.is_plain();
  for (int axis = 0; axis < axes; ++axis) {
    is_plain ? out.Raw(JsonOf(layout[axis])) : out.String(ToString(layout, axis));
  }
  out.EndList();
}

void WriteLayout(Layout layout, int dims, Spelling spelling, JsonWriter& out) {
  spelling.notation == Notation::kPaddle && !layout.is_ragged()
      ? WriteDimsMapping(DimsMappingOf(layout, dims), out)
      : WriteLayout(layout, spelling.axes, out);
}

void WriteLayouts(absl::Span<const Slot> slots, absl::Span<const Layout> layouts, Spelling spelling,
                  JsonWriter& out) {
  out.BeginList();
  for (int slot = 0; slot < slots.size(); ++slot) {
    slots[slot] ? WriteLayout(layouts[slot], slots[slot]->dims(), spelling, out) : void(out.Null());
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

void WriteStrategy(const Strategy& strategy, const Call& call, Spelling spelling, JsonWriter& out) {
  const absl::Span<const Layout> layouts = strategy.layouts;
  WriteLayouts(call.inputs(), layouts, spelling, out.BeginObject().Key("inputs"));
  WriteLayouts(call.outputs(), layouts.subspan(call.inputs().size()), spelling, out.Key("outputs"));
  WriteRewrite(strategy, out);
  out.EndObject();
}

void WriteSteps(const ReshardPlan& plan, int dims, Spelling spelling, JsonWriter& out,
                const Mesh* to_mesh) {
  out.List(plan.steps, [&](const Step& step) {
    WriteLayout(step.from, dims, spelling,
                BeginCollective(step.collective, step.axes, out).Key("from"));
    const bool crosses = to_mesh != nullptr && &step == &plan.steps.back();
    WriteLayout(step.to, dims, {crosses ? to_mesh->axes() : spelling.axes, spelling.notation},
                out.Key("to"));
    if (crosses) out.Key("between_meshes").Bool(true);
    out.Key("bytes").Int(step.cost.bytes).EndObject();
  });
}

void WriteCost(const Cost& cost, JsonWriter& out) {
  out.BeginObject().Key("bytes").Int(cost.bytes).Key("seconds").Float(cost.seconds).EndObject();
}

void WriteInputs(const Decision& decision, Spelling spelling, JsonWriter& out) {
  WriteLayouts(decision.call.inputs(), decision.strategy.layouts, spelling, out);
}

void WriteOutputs(const Decision& decision, Spelling spelling, JsonWriter& out) {
  const absl::Span<const Layout> layouts = decision.final_layouts;
  WriteLayouts(decision.call.outputs(), layouts.subspan(decision.call.inputs().size()), spelling,
               out);
}

void WriteMutated(const Decision& decision, Spelling spelling, JsonWriter& out) {
  out.BeginObject();
  for (const Write& write : decision.call.writes()) {
    // A write may change its tensor's shape.
    const int dims = write.output >= 0 ? decision.call.output(write.output).dims()
                                       : decision.call.inputs()[write.input]->dims();
    WriteLayout(decision.final_layouts[write.input], dims, spelling,
                out.Key(decision.call.SlotName(write.input)));
  }
  out.EndObject();
}

void WriteCallMembers(const Call& call, absl::FunctionRef<std::string(int)> name_of,
                      JsonWriter& out) {
  const auto write_reference = [&](const TensorSpec& read) {
    out.BeginObject().Key("ref").String(name_of(read.id)).EndObject();
  };
  out.Key("op").String(FullName(call.op())).Key("args").BeginObject();
  for (int position = 0; position < call.schema().arguments.size(); ++position) {
    out.Key(call.schema().arguments[position].name);
    WriteAnyValue(call.Argument(position), write_reference, out);
  }
  out.EndObject();
}

void WriteDecisionMembers(const Decision& decision, Spelling spelling, JsonWriter& out,
                          absl::FunctionRef<void(size_t)> extend_reshard) {
  const Call& call = decision.call;
  out.Key("op").String(call.op().name).Key("fallback").Bool(decision.fallback);
  WriteInputs(decision, spelling, out.Key("inputs"));
  WriteOutputs(decision, spelling, out.Key("outputs"));
  WriteSlots(call.outputs(), out.Key("output_shapes"),
             [&](const TensorSpec& output) { out.Ints(output.shape); });
  WriteSlots(call.outputs(), out.Key("output_dtypes"),
             [&](const TensorSpec& output) { out.String(ToString(output.dtype)); });
  WriteRewrite(decision.strategy, out);
  WriteMutated(decision, spelling, out.Key("mutated"));
  out.Key("reshards").List(decision.reshards, [&](const Reshard& reshard) {
    out.BeginObject().Key("tensor").String(TensorName(call, reshard.slot));
    out.Key("when").String(reshard.when == When::kBefore ? "before" : "after");
    WriteSteps(reshard.plan, call.slots()[reshard.slot]->dims(), spelling, out.Key("steps"));
    extend_reshard(&reshard - decision.reshards.data());
    out.EndObject();
  });
  if (decision.features.collectives || !decision.collectives.empty()) {
    out.Key("collectives").List(decision.collectives, [&](const InnerCollective& inner) {
      BeginCollective(inner.collective, inner.axes, out)
          .Key("bytes")
          .Int(inner.cost.bytes)
          .EndObject();
    });
  }
  if (const auto by = decision.features.ragged ? RoutedByOf(call) : std::nullopt) {
    WriteRoutedBy(*by, out.Key("routed_by"));
  }
  WriteCost(decision.cost, out.Key("cost"));
  if (!decision.exact) out.Key("exact").Bool(false);
}

void WriteProgramMembers(const Program& program, const Call* call, JsonWriter& out) {
  out.Key("program").BeginList();
  for (size_t i = 0; i <= program.collectives.size(); ++i) {
    for (const Call& step : program.StepsBefore(i)) WriteProgramStep(step, call, out);
    if (i < program.collectives.size()) WriteProgramStep(program.collectives[i], call, out);
  }
  out.EndList().Key("results").List(program.results, [&](int variable) {
    variable >= 0 ? WriteReference(call, variable, out) : void(out.Null());
  });
  if (!program.draws) return;
  out.Key("draws").BeginObject().Key("offsets").Ints(program.draws->offsets);
  out.Key("whole_shape").Ints(program.draws->whole).EndObject();
}

void WriteUpdates(const Program& program, const Call* call, JsonWriter& out) {
  out.BeginObject();
  for (const auto [input, variable] : program.updates) {
    WriteReference(call, variable, out.Key(VariableName(call, input)));
  }
  out.EndObject();
}

std::string_view FullName(const Op& op) {
  return op.schema.space.empty() || op.aliases.empty() ? op.name : op.aliases.front();
}

}  // namespace shardwise
