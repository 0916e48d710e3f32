#include "rules/elementwise/pointwise.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/op/infer.h"
#include "rules/elementwise/ops.h"

namespace shardwise {
namespace {

using OperandNames = absl::InlinedVector<std::string_view, 4>;

// The arguments that take part in broadcasting and promotion. Other Scalars are mere parameters.
OperandNames OperandsOf(const Call& call) {
  static constexpr std::array<std::string_view, 7> kScalarOperands = {
      "self", "other", "exponent", "min", "max", "x", "n"};
  OperandNames names;
  for (const Parameter& argument : call.op().origin().schema.arguments) {
    if (argument.is_tensor() ||
        (argument.type == Type::kScalar &&
         std::ranges::find(kScalarOperands, argument.name) != kScalarOperands.end())) {
      names.push_back(argument.name);
    }
  }
  return names;
}

Kinds KindOf(DType dtype) {
  if (IsFloating(dtype)) return IsComplex(dtype) ? kComplexes : kFloats;
  return IsInteger(dtype) ? kIntegers : kBools;
}

absl::Status RefuseKind(const Call& call, Names operands, DType promoted, Kinds accepts) {
  static constexpr std::array<std::string_view, 4> kNames = {"bool", "integer", "floating",
                                                             "complex"};
  std::string kinds;
  for (int kind = 0; kind < kNames.size(); ++kind) {
    if (Contains(accepts, kind)) absl::StrAppend(&kinds, kinds.empty() ? "" : " or ", kNames[kind]);
  }
  const auto* culprit = std::ranges::find_if(operands, [&](std::string_view name) {
    return call.Has(name) && KindOf(call.Tensor(name).dtype) == KindOf(promoted);
  });
  return BadArgument(call, culprit == operands.end() ? operands[0] : *culprit,
                     absl::StrCat("a dtype that is ", kinds));
}

absl::Status InferPointwise(Call& call, const Types& types) {
  const OperandNames operands = OperandsOf(call);
  ASSIGN_OR_RETURN(Shape shape, Broadcast(call, operands));
  const DType promoted = ResultType(call, operands);
  if ((types.accepts & KindOf(promoted)) == 0) {
    return RefuseKind(call, operands, promoted, types.accepts);
  }
  call.AddOutput(std::move(shape), types.result(call, promoted));
  return types.check != nullptr ? types.check(call) : absl::OkStatus();
}

bool IsNarrow(DType dtype) { return IsInteger(dtype) && dtype < DType::kInt32; }

// Whether the op computes in a narrow integer type, or stores into one, that not all inputs have.
// Values then wrap around where the algebra does not expect it.
bool WrapsUnseen(const Call& call) {
  const auto is_narrow = [](const Slot& slot) { return slot && IsNarrow(slot->dtype); };
  if (std::ranges::none_of(call.inputs(), is_narrow)) return false;
  const DType promoted = ResultType(call, OperandsOf(call));
  const bool wraps =
      IsNarrow(promoted) || (!call.writes().empty() && IsNarrow(call.output().dtype));
  return wraps && std::ranges::any_of(call.inputs(), [&](const Slot& slot) {
           return slot && slot->dtype != promoted && slot->dtype != DType::kBool;
         });
}

std::vector<std::string_view> Entries(std::string_view list) {
  return absl::StrSplit(list, "; ", absl::SkipEmpty());
}

std::vector<std::string> FormsOf(const Overload& overload, std::string_view name) {
  std::vector<std::string> forms;
  for (const std::string_view list : {overload.forms, overload.list_forms}) {
    for (const std::string_view form : Entries(list)) {
      forms.push_back(absl::StrReplaceAll(form, {{"$", name}}));
    }
  }
  return forms;
}

std::vector<std::string> SamplesOf(const Overload& overload, const Types& types) {
  const std::vector<std::string_view> texts = Entries(overload.samples);
  std::vector<std::string> samples;
  const auto add = [&](std::string_view text, std::string_view dtype) {
    samples.push_back(absl::StrReplaceAll(text, {{"#", dtype}}));
  };
  const bool takes_floats = (types.accepts & kFloats) != 0;
  for (const std::string_view text : texts) add(text, takes_floats ? "f32" : "i64");
  if (types.result == AsFloat) return samples;
  if (takes_floats && (types.accepts & kIntegers) != 0) add(texts[0], "i64");
  if ((types.accepts & kBools) != 0) add(texts[0], "bool");
  return samples;
}

OpDef Define(const PointwiseOp& op, const Overload& overload) {
  OpDef def = {
      .schema = AtenSchema(overload.signature, op.name),
      .infer = [types = op.types](Call& call) { return InferPointwise(call, types); },
      .rule =
          [algebra = op.algebra](const Call& call, Strategies& s) {
            s.Pointwise();
            if (algebra != nullptr && !WrapsUnseen(call)) algebra(call, s);
          },
      .forms = FormsOf(overload, op.name),
      .samples = SamplesOf(overload, op.types),
  };
  if (op.domain != nullptr) def.domain = op.domain;
  return def;
}

}  // namespace

DType AsPromoted(const Call& /*call*/, DType promoted) { return promoted; }

DType AsFloat(const Call& /*call*/, DType promoted) {
  return IsFloating(promoted) ? promoted : DType::kFloat32;
}

DType AsBool(const Call& /*call*/, DType /*promoted*/) { return DType::kBool; }

DType AsSelf(const Call& call, DType /*promoted*/) {
  return call.DTypeOr("dtype", call.Tensor("self").dtype);
}

std::string AtenSchema(std::string_view signature, std::string_view name) {
  return absl::StrCat(
      "aten::", absl::StrReplaceAll(signature, {{"$", name}, {"OPTIONS", kTensorOptions}}),
      absl::StrContains(signature, "->") ? "" : " -> Tensor");
}

absl::Status ExpectFits(const Call& call, std::string_view name, DType dtype) {
  if (!IsInteger(dtype) || !call.Has(name) || !call.Number(name)) return absl::OkStatus();
  const bool is_integer = call.Get(name).If<double>() == nullptr;
  if (is_integer && ByteSize(dtype) == 8) return absl::OkStatus();
  const double bound = std::ldexp(1, 8 * ByteSize(dtype) - (IsUnsigned(dtype) ? 0 : 1));
  // PyTorch lets a negative integer wrap around into an unsigned type.
  const double lowest = !IsUnsigned(dtype) ? -bound : is_integer ? 1 - bound : 0;
  if (call.Float(name) >= lowest && call.Float(name) < bound) return absl::OkStatus();
  return BadArgument(call, name, absl::StrCat("a number that ", ToString(dtype), " can hold"));
}

absl::Status CheckMemoryFormat(const Call& call) {
  const auto* format =
      call.Has("memory_format") ? call.Get("memory_format").If<std::string>() : nullptr;
  if (format == nullptr || !format->starts_with("channels_last")) return absl::OkStatus();
  const int dims = call.output().dims();
  if (dims == (*format == "channels_last" ? 4 : 5)) return absl::OkStatus();
  return BadArgument(call, "memory_format", absl::StrCat("a format for a ", dims, "-d tensor"));
}

void AddPointwise(OpList& ops, absl::Span<const PointwiseOp> table) {
  for (const PointwiseOp& op : table) {
    for (const Overload& overload : op.overloads) ops.push_back(Define(op, overload));
  }
}

void AddPointwiseOps(OpList& ops) {
  AddArithmeticOps(ops);
  AddLogicOps(ops);
  AddMathOps(ops);
  AddActivationOps(ops);
  AddCopyOps(ops);
  AddComplexOps(ops);
}

void AddElementwiseOps(OpList& ops) {
  AddPointwiseOps(ops);
  AddCreationOps(ops);
  AddRandomOps(ops);
}

}  // namespace shardwise
