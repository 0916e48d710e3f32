#include "cli/plan_recipe.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "cli/groups.h"
#include "engine/plan/roofline.h"

namespace shardwise::cli {
namespace {

// A parameter, and the first op that computes with it.
struct Weight {
  const GraphTensor* tensor = nullptr;
  Layout stored;
  const Decision* reader = nullptr;
  int slot = 0;
};

std::vector<Weight> WeightsOf(const PlanAnswer& answer) {
  const Graph& graph = answer.plan.GraphOf(answer.graph);
  std::vector<Weight> weights(graph.inputs().size());
  for (const GraphInput& input : graph.inputs()) {
    if (input.role != Role::kParameter) continue;
    weights[input.tensor] = {&graph.tensors()[input.tensor], answer.plan.inputs[input.tensor]};
  }
  for (const PlannedNode& node : answer.plan.nodes) {
    const Call& call = node.decision.call;
    for (int slot = 0; slot < call.inputs().size() && !ViewedSlot(call); ++slot) {
      if (!call.inputs()[slot]) continue;
      const int storage = graph.tensors()[call.inputs()[slot]->id].storage;
      if (storage >= weights.size() || weights[storage].reader != nullptr) continue;
      weights[storage].reader = &node.decision;
      weights[storage].slot = slot;
    }
  }
  std::erase_if(weights, [](const Weight& weight) { return weight.tensor == nullptr; });
  return weights;
}

std::string_view RoleOf(const Weight& weight, int axis) {
  const bool is_stored_split = weight.stored[axis].is_shard();
  if (weight.reader == nullptr) return is_stored_split ? "FSDP" : "replicated";
  const auto& layouts = weight.reader->strategy.layouts;
  if (layouts[weight.slot][axis].is_shard()) {
    const auto is_ragged = [&](Layout layout) { return Contains(layout.ragged_axes(), axis); };
    return std::ranges::any_of(layouts, is_ragged) ? "expert parallel" : "tensor parallel";
  }
  if (is_stored_split) return "FSDP";
  const auto is_split = [&](Layout layout) { return layout[axis].is_shard(); };
  return std::ranges::any_of(layouts, is_split) ? "data parallel" : "replicated";
}

std::vector<int> ActiveAxes(const Mesh& mesh) {
  std::vector<int> axes;
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    if (mesh.size(axis) > 1) axes.push_back(axis);
  }
  return axes;
}

std::string AxisName(const Mesh& mesh, int axis) {
  return mesh.options().names.empty() ? absl::StrCat("axis ", axis) : mesh.name(axis);
}

}  // namespace

std::string AxisRolesText(const PlanAnswer& answer) {
  const std::vector<Weight> weights = WeightsOf(answer);
  const Mesh& mesh = answer.graph.mesh();
  std::vector<std::string> sentences;
  for (const int axis : ActiveAxes(mesh)) {
    std::map<std::string_view, double> elements;
    double all = 0;
    for (const Weight& weight : weights) {
      const auto count = static_cast<double>(weight.tensor->spec.elements());
      elements[RoleOf(weight, axis)] += count;
      all += count;
    }
    if (all == 0) return "";
    std::vector<std::pair<std::string_view, double>> roles(elements.begin(), elements.end());
    std::erase_if(roles, [&](const auto& role) { return role.second < 0.005 * all; });
    std::ranges::stable_sort(roles, std::greater<>(), [](const auto& role) { return role.second; });
    std::vector<std::string> parts;
    for (const auto& [role, count] : roles) {
      const std::string share = absl::StrCat(" for ", std::round(100 * count / all), "%",
                                             parts.empty() ? " of the weights" : "");
      parts.push_back(absl::StrCat(role, roles.size() > 1 ? share : ""));
    }
    sentences.push_back(absl::StrCat(AxisName(mesh, axis), " is ", absl::StrJoin(parts, " and ")));
  }
  return sentences.empty() ? ""
                           : absl::StrCat("Of the mesh, ", absl::StrJoin(sentences, "; "), ".");
}

Section Recipe(const PlanAnswer& answer) {
  const Mesh& mesh = answer.graph.mesh();
  Section section = {"The recipe", {"parameter", "shape", "stored as"}};
  for (const int axis : ActiveAxes(mesh)) section.headings.push_back(AxisName(mesh, axis));
  section.headings.insert(section.headings.end(), {"its op gives", "count", "on a rank"});
  Groups groups;
  for (const Weight& weight : WeightsOf(answer)) {
    TensorSpec stored = weight.tensor->spec;
    stored.dtype = answer.options.parameter_dtype.value_or(stored.dtype);
    Table::Row cells = {{ToString(stored.shape)}, LayoutCell(weight.stored, mesh.axes())};
    for (const int axis : ActiveAxes(mesh)) cells.push_back({std::string(RoleOf(weight, axis))});
    const bool has_result = weight.reader != nullptr && !weight.reader->call.outputs().empty();
    cells.push_back(
        has_result
            ? LayoutCell(weight.reader->strategy.layouts[weight.reader->call.inputs().size()],
                         mesh.axes())
            : Cell());
    groups.Add(weight.tensor->name, std::move(cells),
               {.bytes = PieceBytes(stored, weight.stored, mesh)});
  }
  section.rows = RowsOf(groups.all(), /*with_names=*/true, /*with_time=*/false);
  return section;
}

}  // namespace shardwise::cli
