#include "cli/one_line.h"

#include "absl/strings/match.h"
#include "cli/flags.h"
#include "cli/operand.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/wire/encode.h"

namespace shardwise::cli {
namespace {

absl::StatusOr<Request> ParseOperands(absl::Span<const std::string> operands, const Mesh& mesh) {
  Request request;
  for (const std::string& operand : operands) {
    RETURN_IF_ERROR(Within(Quoted(operand), ParseOperand(operand, mesh, request)));
  }
  return request;
}

absl::Status WriteReshard(const Arguments& arguments, const Mesh& mesh, JsonWriter& out) {
  ASSIGN_OR_RETURN(const Request request, ParseOperands(arguments.operands, mesh));
  if (request.args.size() != 1 || !request.kwargs.empty()) {
    return Invalid("expected the name of an op before its arguments, or one tensor to reshard");
  }
  if (!arguments.Has(kTo) || arguments.Values(kTo).size() > 1) {
    return Invalid("a tensor to reshard needs one --to, such as --to 'S(0),R'");
  }
  WriteValue(request.args[0], mesh.axes(), out.Key("tensor"));
  out.Key("to").String(arguments.Value(kTo));
  if (!arguments.Has(kToMesh)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Mesh to_mesh, Within(kToMesh.name, ParseMesh(arguments.Value(kToMesh))));
  WriteMesh(to_mesh, out.Key("to_mesh"));
  return absl::OkStatus();
}

absl::Status WriteCall(const Arguments& arguments, const Mesh& mesh, JsonWriter& out) {
  if (arguments.Has(kToMesh)) return Invalid("--to-mesh is for a tensor to reshard, not an op");
  const absl::Span<const std::string> operands = arguments.operands;
  ASSIGN_OR_RETURN(const Request request, ParseOperands(operands.subspan(1), mesh));
  out.Key("op").String(operands[0]);
  out.Key("args").List(request.args,
                       [&](const Value& value) { WriteValue(value, mesh.axes(), out); });
  out.Key("kwargs").BeginObject();
  for (const auto& [name, value] : request.kwargs) WriteValue(value, mesh.axes(), out.Key(name));
  out.EndObject();
  if (!arguments.Has(kTo)) return absl::OkStatus();
  out.Key("to").List(arguments.Values(kTo), [&](const std::string& placements) {
    placements == "None" ? out.Null() : out.String(placements);
  });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> OneLineDescription(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Mesh mesh, Within(kMesh.name, ParseMesh(arguments.Value(kMesh))));
  if (arguments.operands.empty()) {
    return Invalid("--mesh needs an op and its arguments, or a tensor to reshard");
  }
  std::string text;
  JsonWriter out(text);
  WriteMesh(mesh, out.BeginObject().Key("mesh"));
  const bool is_reshard = absl::StrContains(arguments.operands[0], '[');
  RETURN_IF_ERROR((is_reshard ? WriteReshard : WriteCall)(arguments, mesh, out));
  out.EndObject();
  return text;
}

}  // namespace shardwise::cli
