#include "cli/operand.h"

#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "engine/base/status.h"
#include "engine/interop/printed.h"
#include "engine/layout/layout_text.h"
#include "engine/op/value_text.h"

namespace shardwise::cli {
namespace {

// Up to the first of `stops`, or closing bracket, that no quotes or brackets enclose.
std::string_view Enclosed(std::string_view text, std::string_view stops) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (depth == 0 && absl::StrContains(stops, text[i])) return text.substr(0, i);
    if (absl::StrContains("([{", text[i])) ++depth;
    if (absl::StrContains(")]}", text[i]) && --depth < 0) return text.substr(0, i);
    if (text[i] == '\'' || text[i] == '"') i = std::min(text.find(text[i], i + 1), text.size());
  }
  return text;
}

// One value that is no list, in our own notation. It stays as it is unless a framework printed it.
absl::StatusOr<std::string> InOwnNotation(std::string_view value, const Mesh& mesh) {
  if (IsPrintedTensor(value)) {
    ASSIGN_OR_RETURN(const TensorSpec tensor, ParsePrintedTensor(value, mesh));
    return absl::StrCat(ToString(tensor), "@", ToString(tensor.layout, mesh));
  }
  if (value.starts_with("torch.Size(") || (value.starts_with('(') && ParseSizes(value).ok())) {
    ASSIGN_OR_RETURN(const IntList sizes, ParseSizes(value));
    return ToString(sizes);
  }
  const std::string_view type = Enclosed(value, "@");
  const std::string_view placements = value.substr(std::min(type.size() + 1, value.size()));
  if (!IsForeignLayout(placements, mesh)) return std::string(value);
  Scanner scanner(type);
  ASSIGN_OR_RETURN(const Value parsed, ParseValue(scanner));
  const auto* tensor = parsed.If<TensorSpec>();
  if (tensor == nullptr) return std::string(value);
  ASSIGN_OR_RETURN(const Layout layout, ParseAnyLayout(placements, *tensor, mesh));
  return absl::StrCat(type, "@", ToString(layout, mesh));
}

}  // namespace

absl::Status ParseOperand(std::string_view operand, const Mesh& mesh, Request& request) {
  std::string own;
  while (!operand.empty()) {
    const bool begins_value = !absl::StrContains("[]{}),= \t\n", operand[0]);
    const std::string_view next = begins_value ? Enclosed(operand, ",=") : operand.substr(0, 1);
    ASSIGN_OR_RETURN(const std::string translated, InOwnNotation(next, mesh));
    own += translated;
    operand.remove_prefix(next.size());
  }
  return ParseArguments(own, mesh.axes(), request);
}

}  // namespace shardwise::cli
