#include "cli/plan_page.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "cli/display.h"
#include "cli/plan_charts.h"
#include "cli/plan_summary.h"
#include "engine/base/text.h"

namespace shardwise::cli {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b2230; --faint: #5d6778;
  --line: #e2e5eb; --good: #14713d; --bad: #b3261e; --warning: #8a5a00; --split: #0b5cad;
  --partial: #8b2fa8; }
@media (prefers-color-scheme: dark) { :root { --page: #12151b; --card: #1b2029; --ink: #e6e9ef;
  --faint: #9aa4b5; --line: #2d3442; --good: #6fd39a; --bad: #ff8d85; --warning: #e8bd5f;
  --split: #7db8f5; --partial: #d9a0ee; } }
body { margin: 0 auto; padding: 32px 20px; max-width: 1040px; background: var(--page);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 26px; }
h2 { margin: 0 0 10px; font-size: 16px; }
p { margin: 4px 0; }
section, .tiles div { padding: 16px 20px; background: var(--card); border: 1px solid var(--line);
  border-radius: 10px; }
section { margin-top: 16px; overflow-x: auto; }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: 16px;
  margin: 20px 0 0; }
.tiles dt, th, .faint { color: var(--faint); }
.tiles dd { margin: 0; font-size: 26px; font-weight: 600; }
table { width: 100%; border-collapse: collapse; font-size: 14px; }
th, td { padding: 5px 16px 5px 0; text-align: left; white-space: nowrap; }
th { font-weight: 500; }
td { border-top: 1px solid var(--line); }
td:first-child { min-width: 9em; white-space: normal; }
th:last-child, td:last-child { padding-right: 0; }
.figure { text-align: right; font-variant-numeric: tabular-nums; }
.strong, .split, .partial { font-weight: 600; }
.good { color: var(--good); } .bad { color: var(--bad); } .warning { color: var(--warning); }
.split { color: var(--split); } .partial { color: var(--partial); }
svg { display: block; width: 100%; min-width: 560px; }
svg text { fill: var(--faint); font-size: 12px; }
svg line { stroke: var(--line); }
svg .limit { stroke: var(--bad); stroke-dasharray: 6 4; }
.legend span { margin-right: 18px; font-size: 14px; white-space: nowrap; }
.legend i { display: inline-block; width: 11px; height: 11px; margin-right: 6px; border-radius: 3px; }
</style>
)";

// In the order of Style.
constexpr std::array<std::string_view, 8> kClasses = {"plain", "strong",  "faint", "good",
                                                      "bad",   "warning", "split", "partial"};

std::string Element(std::string_view tag, const Cell& cell) {
  return absl::StrCat("<", tag, " class=\"", kClasses[static_cast<int>(cell.style)],
                      cell.is_figure ? " figure" : "", "\">", MarkupText(cell.text), "</", tag,
                      ">");
}

std::string SectionHtml(const Section& section) {
  if (section.rows.empty()) return "";
  std::string html = absl::StrCat("<section>", Element("h2", {section.title}), "<table>\n<tr>");
  // As in a terminal, a column with nothing in it has no heading.
  for (size_t i = 0; i < section.headings.size(); ++i) {
    const auto is_blank = [&](const Table::Row& row) { return row[i].text.empty(); };
    const bool is_empty = std::ranges::all_of(section.rows, is_blank);
    html += Element(
        "th", {is_empty ? "" : section.headings[i], Style::kPlain, section.rows[0][i].is_figure});
  }
  for (const Table::Row& row : section.rows) {
    html += "</tr>\n<tr>";
    for (const Cell& cell : row) html += Element("td", cell);
  }
  return html + "</tr>\n</table></section>\n";
}

std::string Tiles(const Totals& totals) {
  std::string html = "<dl class=\"tiles\">";
  for (const auto& [name, value] :
       {std::pair("Time", SecondsText(Measure(totals, Objective::kSeconds))),
        std::pair("Of which compute", SecondsText(totals.compute_seconds)),
        std::pair("Sent by a rank", BytesText(totals.cost.bytes)),
        std::pair("Peak memory", BytesText(totals.peak_bytes))}) {
    absl::StrAppend(&html, "<div><dt>", name, "</dt><dd>", value, "</dd></div>");
  }
  return html + "</dl>\n";
}

}  // namespace

std::string PlanPage(std::string_view title, const PlanAnswer& answer) {
  const PlanSummary summary = Summarise(answer);
  const std::string subject = absl::StrCat(Counted(answer.graph.nodes().size(), "node"),
                                           " on mesh ", MeshText(answer.graph.mesh()));
  std::string html =
      absl::StrCat(kHead, "<title>", MarkupText(title), "</title>\n",
                   Element("h1", {std::string(title)}), Element("p", {subject, Style::kFaint}));
  for (const Cell& sentence : summary.sentences) html += Element("p", sentence);
  return absl::StrCat(html, Tiles(answer.plan.totals), SectionHtml(summary.comparison),
                      SectionHtml(summary.meshes), SectionHtml(summary.recipe),
                      TimelineHtml(answer.plan),
                      MemoryHtml(answer.plan, answer.options.memory_limit),
                      SectionHtml(summary.peak), SectionHtml(summary.collectives),
                      SectionHtml(summary.reshards), SectionHtml(summary.inputs), "</html>\n");
}

}  // namespace shardwise::cli
