// An explanation, as people read it.
#include <algorithm>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "api/render/answers.h"
#include "api/render/decision.h"
#include "api/render/display.h"
#include "api/render/reshard.h"
#include "engine/base/text.h"
#include "engine/layout/layout_text.h"

namespace shardwise::render {
namespace {

constexpr size_t kMostTensors = 6;
constexpr size_t kMostAxisSets = 3;

void PrintHeading(std::string_view heading, Printer& out) {
  out.Line().Line(heading, Style::kStrong).Line();
}

// ---- Runners-up.

std::string LossText(const RunnerUp& loser, const Decision& winner, const ExplainedCall& answer) {
  const Cost& cost = loser.decision.cost;
  switch (loser.loss) {
    case Loss::kDearer:
      return answer.objective == Objective::kBytes
                 ? absl::StrCat(BytesText(cost.bytes - winner.cost.bytes), " dearer")
                 : absl::StrCat(SecondsText(cost.seconds - winner.cost.seconds), " dearer");
    case Loss::kMoreSteps: {
      const int more = CountSteps(loser.decision, answer.mesh) - CountSteps(winner, answer.mesh);
      if (more <= 0) return "as cheap, but with an exchange";
      return absl::StrCat("as cheap, but ", Counted(more, "step"), " more");
    }
    case Loss::kLaterInRule:
      return "as cheap, but later in the rule";
    case Loss::kNotReached:
      break;
  }
  return "better, but past the search's budget";
}

// The tensors whose layouts tell the strategies apart, as many as a table has room for.
std::vector<int> TellingSlots(const Explanation& why) {
  std::vector<int> slots;
  const auto& layouts = why.decision.strategy.layouts;
  for (int slot = 0; slot < layouts.size() && slots.size() < kMostTensors; ++slot) {
    const auto differs = [&](const RunnerUp& other) {
      return other.decision.strategy.layouts[slot] != layouts[slot];
    };
    if (std::ranges::any_of(why.runners_up.best, differs)) slots.push_back(slot);
  }
  return slots;
}

void PrintRunnersUp(const Explanation& why, const ExplainedCall& answer, Printer& out) {
  PrintHeading("Why it won", out);
  if (why.runners_up.best.empty()) return void(out.Line("  The rule offers nothing better here."));
  const std::vector<int> slots = TellingSlots(why);
  std::vector<std::string> headings;
  headings.reserve(slots.size());
  for (const int slot : slots) headings.push_back(why.decision.call.SlotName(slot));
  headings.insert(headings.end(), {"rewrite", "bytes", "time", ""});
  Table table(std::move(headings));
  const auto add = [&](const Decision& decision, Cell verdict) {
    Table::Row row;
    for (const int slot : slots) {
      row.push_back(LayoutCell(decision.strategy.layouts[slot], decision.call.slots()[slot]->dims(),
                               {answer.mesh.axes(), answer.notation}));
    }
    row.insert(row.end(), {RewriteCell(decision.strategy),
                           {.text = BytesText(decision.cost.bytes), .is_figure = true},
                           {.text = SecondsText(decision.cost.seconds), .is_figure = true},
                           std::move(verdict)});
    table.Add(std::move(row));
  };
  add(why.decision, {"the winner", Style::kGood});
  for (const RunnerUp& loser : why.runners_up.best) {
    add(loser.decision, {LossText(loser, why.decision, answer)});
  }
  table.Print(out);
  if (why.runners_up.exact) return;
  out.Line().Line("  These are the best near the winner: there are too many to rank them all.",
                  Style::kWarning);
}

// ---- Obstacles.

// "axis tp, or axes dp, cp together".
std::string AxisSetsText(absl::Span<const AxisSet> sets, const Mesh& mesh) {
  std::vector<std::string> texts;
  for (const AxisSet axes : sets.subspan(0, kMostAxisSets)) {
    texts.push_back(Layout::CountAxes(axes) == 1
                        ? absl::StrCat("axis ", AxesText(axes, mesh))
                        : absl::StrCat("axes ", AxesText(axes, mesh), " together"));
  }
  if (sets.size() > texts.size())
    texts.push_back(absl::StrCat(sets.size() - texts.size(), " more"));
  return absl::StrJoin(texts, ", or ");
}

void PrintObstacles(const Explanation& why, const ExplainedCall& answer, Printer& out) {
  if (why.ruled_out.empty() && why.restrictions.empty()) return;
  PrintHeading("Ruled out", out);
  for (const RuledOut& ruled_out : why.ruled_out) {
    out.Text("  ").Text(RowText(ruled_out.row, why.decision.call, kMostTensors, answer.notation),
                        Style::kSplit);
    out.Text(" on ").Line(AxisSetsText(ruled_out.axes, answer.mesh));
    out.Text("    ").Line(ruled_out.reason);
    if (const Rewrite* rewrite = ruled_out.row.rewrite) {
      out.Text("    so it needs the rewrite ").Line(rewrite->name, Style::kWarning);
    }
  }
  if (!why.ruled_out.empty() && !why.restrictions.empty()) out.Line();
  for (const std::string& restriction : why.restrictions) out.Text("  ").Line(restriction);
}

// ---- Calls and reshards.

void PrintExplanation(const Explanation& why, const ExplainedCall& answer, Printer& out) {
  PrintDecision(why.decision, answer.mesh, answer.notation, out);
  if (why.decision.fallback) {
    PrintHeading("Why it won", out);
    out.Line(
        why.decision.call.op().def().rule
            ? "  --no-rule set the op's rule aside, and only whole tensors are right without one."
            : "  Only whole tensors are right without a rule. --rules FILE can give the op one.");
  } else if (why.entries.empty()) {
    PrintRunnersUp(why, answer, out);
    PrintObstacles(why, answer, out);
  }
  const size_t entries = why.decision.call.entries().size();
  for (int i = 0; i < why.entries.size(); ++i) {
    out.Line().Text(absl::StrCat("Entry ", i), Style::kStrong);
    out.Text(", solved by itself as ").Line(why.entries[i].decision.call.op().name);
    PrintExplanation(why.entries[i], answer, out);
  }
  if (why.entries.empty() || why.entries.size() == entries) return;
  out.Line().Line(absl::StrCat("Only the first ", why.entries.size(), " of ", entries,
                               " entries are explained."));
}

void PrintCall(const ExplainedCall& answer, Printer& out) {
  const Decision& decision = answer.explanation.decision;
  PrintTitle(decision.call.op().name, answer.mesh, out);
  PrintExplanation(answer.explanation, answer, out);
  if (!answer.local) return;
  if (decision.strategy.rewrite != nullptr) {
    PrintHeading("What the rewrite does", out);
    out.Line("  The plain op would be wrong on these pieces, so each rank runs a short program,");
    out.Line("  built from its own offsets and sizes. This is the program of one of them.");
  }
  PrintLocal(*answer.local, &decision.call, out.Line());
}

void PrintReshard(const ReshardAnswer& answer, Printer& out) {
  const Mesh& mesh = answer.description.mesh;
  const TensorSpec& tensor = answer.description.tensor;
  PrintTitle(ToString(tensor), mesh, answer.description.to_mesh, out);
  int number = 0;
  for (const Step& step : answer.plan.steps) {
    out.Line().Text(absl::StrCat(++number, ". ", ToString(step.collective)), Style::kStrong);
    out.Line(answer.Crosses(step) ? " between the meshes" : " along " + AxesText(step.axes, mesh));
    out.Text("   ").Line(Narrate(answer, step)).Line();
    const bool is_ragged = step.from.is_ragged() || step.to.is_ragged();
    Table table({"", "placements", is_ragged ? "a rank is priced at" : "a rank holds at most"});
    const auto add = [&](const char* when, Layout layout, const Mesh& on) {
      table.Add({{when},
                 LayoutCell(layout, tensor.dims(), {on.axes(), answer.notation}),
                 {PieceText(tensor, layout, on)}});
    };
    add("before", step.from, mesh);
    add("after", step.to, answer.MeshAfter(step));
    table.Print(out, 3);
    if (step.cost.seconds == 0) continue;
    out.Line().Line(absl::StrCat("   It sends ", BytesText(step.cost.bytes), " in ",
                                 SecondsText(step.cost.seconds), "."));
  }
  out.Line().Line("In all", Style::kStrong);
  PrintCost(answer.plan.cost, answer.plan.exact, out);
}

}  // namespace

void PrintAnswer(const ExplainAnswer& answer, Printer& out) {
  const auto* call = std::get_if<ExplainedCall>(&answer);
  call != nullptr ? PrintCall(*call, out) : PrintReshard(std::get<ReshardAnswer>(answer), out);
}

}  // namespace shardwise::render

namespace shardwise {

std::string Render(const ExplainAnswer& answer, Markup markup) {
  return render::Printed(markup, [&](render::Printer& out) { PrintAnswer(answer, out); });
}

}  // namespace shardwise
