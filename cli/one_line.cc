#include "cli/one_line.h"

#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cli/flags.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/value_text.h"
#include "engine/wire/encode.h"

namespace shardwise::cli {
namespace {

absl::StatusOr<Request> ParseOperands(absl::Span<const std::string> operands, int axes) {
  Request request;
  for (const std::string& operand : operands) {
    RETURN_IF_ERROR(Within(Quoted(operand), ParseArguments(operand, axes, request)));
  }
  return request;
}

absl::Status WriteReshard(const Arguments& arguments, int axes, JsonWriter& out) {
  ASSIGN_OR_RETURN(const Request request, ParseOperands(arguments.operands, axes));
  if (request.args.size() != 1 || !request.kwargs.empty()) {
    return Invalid("expected the name of an op before its arguments, or one tensor to reshard");
  }
  if (!arguments.Has(kTo) || arguments.Values(kTo).size() > 1) {
    return Invalid("a tensor to reshard needs one --to, such as --to 'S(0),R'");
  }
  WriteValue(request.args[0], axes, out.Key("tensor"));
  out.Key("to").String(arguments.Value(kTo));
  return absl::OkStatus();
}

absl::Status WriteCall(const Arguments& arguments, int axes, JsonWriter& out) {
  const absl::Span<const std::string> operands = arguments.operands;
  ASSIGN_OR_RETURN(const Request request, ParseOperands(operands.subspan(1), axes));
  out.Key("op").String(operands[0]);
  out.Key("args").List(request.args, [&](const Value& value) { WriteValue(value, axes, out); });
  out.Key("kwargs").BeginObject();
  for (const auto& [name, value] : request.kwargs) WriteValue(value, axes, out.Key(name));
  out.EndObject();
  if (!arguments.Has(kTo)) return absl::OkStatus();
  out.Key("to").List(arguments.Values(kTo), [&](const std::string& placements) {
    placements == "None" ? out.Null() : out.String(placements);
  });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Mesh> ParseMesh(std::string_view text) {
  std::string_view axes = absl::StripAsciiWhitespace(text);
  if (axes.starts_with('[') && axes.ends_with(']')) axes = axes.substr(1, axes.size() - 2);
  const bool is_named = absl::StrContains(axes, '=');
  MeshOptions options;
  for (std::string_view axis : absl::StrSplit(axes, absl::ByAnyChar(is_named ? "," : ",x"))) {
    if (const size_t equals = axis.find('='); equals != axis.npos) {
      options.names.emplace_back(absl::StripAsciiWhitespace(axis.substr(0, equals)));
      axis.remove_prefix(equals + 1);
    }
    if (!absl::SimpleAtoi(axis, &options.shape.emplace_back())) {
      return Invalid("expected sizes such as 2,4 or dp=2,tp=4, found ", Quoted(text));
    }
  }
  return Mesh::Create(std::move(options));
}

absl::StatusOr<std::string> OneLineDescription(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Mesh mesh, Within(kMesh.name, ParseMesh(arguments.Value(kMesh))));
  if (arguments.operands.empty()) {
    return Invalid("--mesh needs an op and its arguments, or a tensor to reshard");
  }
  std::string text;
  JsonWriter out(text);
  WriteMesh(mesh, out.BeginObject().Key("mesh"));
  const bool is_reshard = absl::StrContains(arguments.operands[0], '[');
  RETURN_IF_ERROR((is_reshard ? WriteReshard : WriteCall)(arguments, mesh.axes(), out));
  out.EndObject();
  return text;
}

}  // namespace shardwise::cli
