#include "api/render/reshard.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "api/render/display.h"

namespace shardwise::render {
namespace {

// "dp=2, tp=4 (ranks 8, 9, 10, …, 15)".
std::string MeshWithRanks(const Mesh& mesh) {
  constexpr int64_t kMostListed = 4;
  const int64_t count = mesh.rank_count();
  std::vector<std::string> ranks;
  for (int64_t position = 0; position + 1 < std::min(count, kMostListed); ++position) {
    ranks.push_back(absl::StrCat(mesh.RankAt(position)));
  }
  if (count > kMostListed) ranks.emplace_back("…");
  ranks.push_back(absl::StrCat(mesh.RankAt(count - 1)));
  return absl::StrCat(MeshText(mesh), count == 1 ? " (rank " : " (ranks ",
                      absl::StrJoin(ranks, ", "), ")");
}

}  // namespace

void PrintTitle(std::string_view subject, const Mesh& mesh, const std::optional<Mesh>& to_mesh,
                Printer& out) {
  if (!to_mesh) return PrintTitle(subject, mesh, out);
  out.Text(subject, Style::kStrong).Text(" from mesh ").Text(MeshWithRanks(mesh));
  out.Text(" to mesh ").Line(MeshWithRanks(*to_mesh));
}

Table StepsTable(const ReshardAnswer& answer) {
  const Mesh& mesh = answer.description.mesh;
  const int dims = answer.description.tensor.dims();
  Table table = StepsTable();
  AddSteps(StepsOnFirstMesh({answer.plan, answer.crossing}), dims, mesh, answer.notation, table);
  if (!answer.crossing) return table;
  const Step& step = answer.plan.steps.back();
  table.Add({{},
             {},
             {std::string(ToString(step.collective))},
             {"between meshes"},
             LayoutCell(step.from, dims, {mesh.axes(), answer.notation}),
             LayoutCell(step.to, dims, {answer.MeshAfter(step).axes(), answer.notation}),
             {.text = BytesText(step.cost.bytes), .is_figure = true},
             {.text = SecondsText(step.cost.seconds), .is_figure = true}});
  return table;
}

std::string Narrate(const ReshardAnswer& answer, const Step& step) {
  const Mesh& mesh = answer.description.mesh;
  if (!answer.crossing || !answer.Crosses(step)) return shardwise::Narrate(step, mesh);
  return shardwise::Narrate(*answer.crossing, mesh, answer.MeshAfter(step));
}

}  // namespace shardwise::render
