#include "api/render/display.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/layout/layout_text.h"

namespace shardwise::render {
namespace {

// A call with more tensors would make too wide a table.
constexpr int kMostColumns = 12;

// Three figures, in the largest unit that leaves at least 1.
std::string InUnits(double amount, double step, absl::Span<const std::string_view> units) {
  int unit = 0;
  for (; unit + 1 < units.size() && amount >= step; ++unit) amount /= step;
  return absl::StrFormat("%.*f %s", (amount < 10) + (amount < 100), amount, units[unit]);
}

void PrintStrategiesOfMany(absl::Span<const Strategy> strategies, const Call& call, Printer& out,
                           Notation notation) {
  Table table;
  for (const Strategy& strategy : strategies) {
    table.Add({{RowText(strategy, call, call.slots().size(), notation)}, RewriteCell(strategy)});
  }
  table.Print(out);
}

}  // namespace

std::string BytesText(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  return InUnits(bytes, 1024, {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"});
}

std::string SecondsText(double seconds) {
  return seconds == 0 ? "0 s" : InUnits(seconds * 1e9, 1000, {"ns", "µs", "ms", "s"});
}

std::string PieceText(const TensorSpec& tensor, Layout layout, const Mesh& mesh) {
  const Shape shape = LargestPiece(tensor.shape, layout, mesh);
  return absl::StrCat(ToString(shape), ", ",
                      BytesText(ElementCount(shape) * ByteSize(tensor.dtype)));
}

std::string MeshText(const Mesh& mesh) {
  if (mesh.options().names.empty()) return ToString(mesh.shape());
  std::vector<std::string> axes(mesh.axes());
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    axes[axis] = absl::StrCat(mesh.name(axis), "=", mesh.size(axis));
  }
  return absl::StrJoin(axes, ", ");
}

std::string AxesText(AxisSet axes, const Mesh& mesh) {
  std::vector<std::string> names;
  for (const int axis : EachAxis(axes)) names.push_back(mesh.name(axis));
  return absl::StrJoin(names, ", ");
}

void PrintTitle(std::string_view subject, const Mesh& mesh, Printer& out) {
  out.Text(subject, Style::kStrong).Text(" on mesh ").Line(MeshText(mesh));
}

Cell LayoutCell(Layout layout, int axes) {
  Cell cell = {.text = ToString(layout, 0)};
  for (int axis = 1; axis < axes; ++axis) absl::StrAppend(&cell.text, ", ", ToString(layout, axis));
  if (layout.split_axes() != 0) cell.style = Style::kSplit;
  if (layout.partial_axes() != 0) cell.style = Style::kPartial;
  return cell;
}

Cell LayoutCell(Layout layout, int dims, Spelling spelling) {
  Cell cell = LayoutCell(layout, spelling.axes);
  if (spelling.notation == Notation::kPaddle && !layout.is_ragged()) {
    cell.text = ToString(DimsMappingOf(layout, dims));
  }
  return cell;
}

Cell RewriteCell(const Strategy& strategy) { return {RewriteName(strategy), Style::kWarning}; }

std::string RowText(const Strategy& row, const Call& call, size_t most, Notation notation) {
  std::vector<std::string> placed;
  for (int slot = 0; slot < call.slots().size() && placed.size() <= most; ++slot) {
    if (row.layouts[slot][0].is_replicate()) continue;
    const Cell cell = LayoutCell(row.layouts[slot], call.slots()[slot]->dims(), {1, notation});
    placed.push_back(absl::StrCat(call.SlotName(slot), "=", cell.text));
  }
  if (placed.size() > most) placed.back() = "…";
  return placed.empty() ? "all R" : absl::StrJoin(placed, "  ");
}

void PrintStrategies(absl::Span<const Strategy> strategies, const Call& call, Printer& out,
                     Notation notation) {
  if (call.slots().size() > kMostColumns)
    return PrintStrategiesOfMany(strategies, call, out, notation);
  const size_t arrow = call.inputs().size();
  std::vector<std::string> headings(call.slots().size());
  for (int slot = 0; slot < headings.size(); ++slot) headings[slot] = call.SlotName(slot);
  headings.insert(headings.begin() + arrow, "");
  headings.emplace_back("rewrite");
  Table table(std::move(headings));
  for (const Strategy& strategy : strategies) {
    Table::Row row;
    for (int slot = 0; slot < call.slots().size(); ++slot) {
      const Slot& tensor = call.slots()[slot];
      row.push_back(tensor ? LayoutCell(strategy.layouts[slot], tensor->dims(), {1, notation})
                           : Cell{"None", Style::kFaint});
    }
    row.insert(row.begin() + arrow, Cell{call.outputs().empty() ? "" : "→", Style::kFaint});
    row.push_back(RewriteCell(strategy));
    table.Add(std::move(row));
  }
  table.Print(out);
}

Table StepsTable() {
  return Table({"when", "tensor", "collective", "axes", "from", "to", "bytes", "time"});
}

void AddSteps(const ReshardPlan& plan, int dims, const Mesh& mesh, Notation notation, Table& table,
              std::string_view when, std::string_view tensor) {
  for (const Step& step : plan.steps) {
    table.Add({{std::string(when)},
               {std::string(tensor)},
               {std::string(ToString(step.collective))},
               {AxesText(step.axes, mesh)},
               LayoutCell(step.from, dims, {mesh.axes(), notation}),
               LayoutCell(step.to, dims, {mesh.axes(), notation}),
               {.text = BytesText(step.cost.bytes), .is_figure = true},
               {.text = SecondsText(step.cost.seconds), .is_figure = true}});
  }
}

void AddSteps(absl::Span<const InnerCollective> collectives, const Mesh& mesh, Table& table) {
  for (const InnerCollective& inner : collectives) {
    table.Add({{"inside"},
               {},
               {std::string(ToString(inner.collective))},
               {AxesText(inner.axes, mesh)},
               {},
               {},
               {.text = BytesText(inner.cost.bytes), .is_figure = true},
               {.text = SecondsText(inner.cost.seconds), .is_figure = true}});
  }
}

void PrintCost(const Cost& cost, bool is_exact, Printer& out) {
  if (cost.bytes == 0 && cost.seconds == 0) {
    out.Text("  ").Line("No communication.", Style::kGood);
  } else {
    out.Text("  The busiest rank sends ").Text(BytesText(cost.bytes), Style::kStrong).Text(" in ");
    out.Text(SecondsText(cost.seconds), Style::kStrong).Line(".");
  }
  if (is_exact) return;
  out.Line("  The search stopped at its budget: this is right, but may not be the cheapest.",
           Style::kWarning);
}

void PrintFallback(Printer& out) {
  out.Line("  Fallback: with no rule, every rank runs the op on whole tensors.", Style::kWarning);
}

}  // namespace shardwise::render
