#include "python/reference.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/json/reader.h"
#include "engine/json/writer.h"
#include "engine/layout/layout_text.h"
#include "engine/op/rows.h"
#include "engine/op/samples.h"
#include "engine/sim/draw.h"
#include "engine/wire/description.h"
#include "engine/wire/encode.h"
#include "python/convert.h"

namespace shardwise {
namespace {

namespace nb = nanobind;

// In the order of Condition::Kind.
constexpr std::array<std::string_view, 4> kConditions = {"even", "aligned", "at_least", "grouped"};

absl::StatusOr<CallDescription> Read(const Service& service, std::string description) {
  JsonDocument document;
  RETURN_IF_ERROR(JsonReader::ReadOne(TextInput::FromBytes(std::move(description)), document));
  return ReadCallDescription(service.engine().registry(), document.root());
}

void WriteNeeds(const Rows& rows, int row, JsonWriter& out) {
  out.Key("conditions").List(rows.conditions(row), [&](const Condition& condition) {
    out.BeginList().String(kConditions[static_cast<int>(condition.kind)]);
    out.Int(condition.size).Int(condition.other).EndList();
  });
  const Rewrite* rewrite = rows.rewrite(row);
  if (rewrite == nullptr) return;
  out.Key("rewrite").BeginObject().Key("name").String(rewrite->name);
  out.Key("always").Bool(rows.always_rewrites(row));
  out.Key("communicates").Bool(rewrite->communicates != nullptr).EndObject();
}

// For each slot of an entry, its slot in the call over lists, or -1.
std::vector<int> SlotsOfEntry(const Call& call, int entry) {
  const Call& own = call.entries()[entry];
  std::vector<int> slots(own.slots().size(), -1);
  for (int input = 0; input < own.inputs().size(); ++input) {
    if (own.inputs()[input]) slots[input] = own.inputs()[input]->id;
  }
  if (!call.outputs().empty()) {
    slots[own.inputs().size()] = static_cast<int>(call.inputs().size()) + entry;
  }
  return slots;
}

// The rows of `part`, which is `call` or an entry of it, and whose slots are its `slots`.
absl::Status WriteRows(const Call& call, const Call& part, absl::Span<const int> slots,
                       Features features, JsonWriter& out) {
  ASSIGN_OR_RETURN(const Rows rows, Rows::Of(part, features));
  for (int row = 1; row < rows.size(); ++row) {
    std::vector<Placement> placements(call.slots().size());
    for (int own = 0; own < slots.size(); ++own) {
      if (slots[own] >= 0) placements[slots[own]] = rows[row][own];
    }
    out.BeginObject().Key("placements").BeginList();
    for (int slot = 0; slot < placements.size(); ++slot) {
      call.slots()[slot] ? out.String(ToString(placements[slot])) : out.Null();
    }
    WriteNeeds(rows, row, out.EndList());
    out.EndObject();
  }
  return absl::OkStatus();
}

bool HoldsComplex(const Slot& slot) { return slot && IsComplex(slot->dtype); }

SlotData Blank(absl::Span<const Slot> slots) {
  SlotData data;
  for (const Slot& slot : slots) {
    data.push_back(slot ? std::optional(Tensor(slot->shape, slot->dtype)) : std::nullopt);
  }
  return data;
}

}  // namespace

absl::StatusOr<std::string> SamplesOf(const Service& service, std::string_view op) {
  ASSIGN_OR_RETURN(const absl::Span<const Op* const> overloads,
                   service.engine().registry().Find(op));
  ASSIGN_OR_RETURN(const std::vector<Call> samples, SampleCalls(*overloads[0]));
  std::string text;
  JsonWriter out(text);
  out.List(samples, [&](const Call& call) {
    out.BeginObject();
    for (int position = 0; position < call.schema().arguments.size(); ++position) {
      WriteUnplacedValue(call.Argument(position), out.Key(call.schema().arguments[position].name));
    }
    out.EndObject();
  });
  return text;
}

absl::StatusOr<std::string> RowsOf(const Service& service, std::string description) {
  ASSIGN_OR_RETURN(const CallDescription read, Read(service, std::move(description)));
  const Call& call = read.call;
  std::string text;
  JsonWriter out(text);
  out.BeginObject().Key("outputs").List(call.outputs(), [&](const Slot& output) {
    WriteUnplacedValue(output ? Value(*output) : Value(), out);
  });
  out.Key("written").List(call.writes(), [&](const Write& write) { out.Int(write.input); });
  out.Key("is_entrywise").Bool(!call.entries().empty());
  out.Key("size_argument").String(call.op().def().size_argument).Key("rows").BeginList();
  std::vector<int> slots(call.slots().size());
  std::iota(slots.begin(), slots.end(), 0);
  RETURN_IF_ERROR(WriteRows(call, call, slots, read.features, out));
  for (int entry = 0; entry < call.entries().size(); ++entry) {
    RETURN_IF_ERROR(
        WriteRows(call, call.entries()[entry], SlotsOfEntry(call, entry), read.features, out));
  }
  out.EndList().EndObject();
  return text;
}

absl::StatusOr<nb::list> DrawFor(const Service& service, std::string description, uint64_t seed) {
  ASSIGN_OR_RETURN(const CallDescription read, Read(service, std::move(description)));
  if (std::ranges::any_of(read.call.inputs(), HoldsComplex)) return Invalid(kTakesNoComplex);
  ASSIGN_OR_RETURN(const SlotData inputs, DrawInputs(read.call, seed));
  return BytesOf(inputs);
}

absl::StatusOr<nb::list> RunOn(const Service& service, std::string description,
                               const nb::list& inputs) {
  ASSIGN_OR_RETURN(const CallDescription read, Read(service, std::move(description)));
  SlotData data = Blank(read.call.inputs());
  if (inputs.size() != data.size()) return Invalid("expected a buffer for each input");
  try {
    Fill(data, inputs);
    ASSIGN_OR_RETURN(const SlotData outputs,
                     RunKernel(service.prover().runtime().kernels, read.call, data));
    data.insert(data.end(), outputs.begin(), outputs.end());
    return BytesOf(data);
  } catch (const KernelRefusal& refusal) {
    return Invalid(refusal.message);
  }
}

}  // namespace shardwise
