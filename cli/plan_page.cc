#include "cli/plan_page.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/display.h"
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

// In the order of Style, and of MemoryKind.
constexpr std::array<std::string_view, 8> kClasses = {"plain", "strong",  "faint", "good",
                                                      "bad",   "warning", "split", "partial"};
constexpr std::array<std::string_view, kMemoryKindNames.size()> kColours = {
    "#3b74c4", "#8f7ad1", "#2fa58d", "#f0b04f", "#d9604c"};

// The plot within a picture of 1000 by 300.
constexpr double kLeft = 72;
constexpr double kRight = 996;
constexpr double kTop = 14;
constexpr double kBottom = 272;
constexpr size_t kMostSteps = 460;

std::string Element(std::string_view tag, const Cell& cell) {
  return absl::StrCat("<", tag, " class=\"", kClasses[static_cast<int>(cell.style)],
                      cell.is_figure ? " figure" : "", "\">", MarkupText(cell.text), "</", tag,
                      ">");
}

std::string SectionHtml(const Section& section) {
  if (section.rows.empty()) return "";
  std::string html = absl::StrCat("<section>", Element("h2", {section.title}), "<table>\n<tr>");
  for (size_t i = 0; i < section.headings.size(); ++i) {
    html += Element("th", {section.headings[i], Style::kPlain, section.rows[0][i].is_figure});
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
       {std::pair("Time", SecondsText(totals.cost.seconds)),
        std::pair("Of which compute", SecondsText(totals.compute_seconds)),
        std::pair("Sent by a rank", BytesText(totals.cost.bytes)),
        std::pair("Peak memory", BytesText(totals.peak_bytes))}) {
    absl::StrAppend(&html, "<div><dt>", name, "</dt><dd>", value, "</dd></div>");
  }
  return html + "</dl>\n";
}

// Memory by kind, stacked, from the first node to the last.
class Chart {
 public:
  Chart(const Plan& plan, std::optional<int64_t> limit) : plan_(plan), limit_(limit) {
    // A limit far above the peak would flatten the picture.
    if (limit_ && *limit_ / 3 > plan.totals.peak_bytes) limit_.reset();
    top_ = 1.06 *
           static_cast<double>(std::max({plan.totals.peak_bytes, limit_.value_or(0), int64_t{1}}));
    const size_t moments = plan.memory[0].size();
    const size_t steps = std::min(moments, kMostSteps);
    for (size_t step = 0; step < steps; ++step) {
      size_t fullest = step * moments / steps;
      for (size_t moment = fullest; moment < (step + 1) * moments / steps; ++moment) {
        if (Stack(moment, kColours.size()) > Stack(fullest, kColours.size())) fullest = moment;
      }
      moments_.push_back(fullest);
    }
  }

  std::string Html() const {
    std::string html =
        "<section><h2>Memory over time</h2>\n"
        R"(<svg viewBox="0 0 1000 300" role="img" aria-label="A rank's memory at each node">)";
    const double tick = std::exp2(std::max(0.0, std::ceil(std::log2(top_ / 6))));
    for (int i = 0; i * tick < top_; ++i) {
      html +=
          Rule(i * tick, "grid") + Label(kLeft - 8, Y(i * tick) + 4, "end", BytesText(i * tick));
    }
    std::string legend;
    for (size_t kind = kColours.size(); kind-- > 0;) {
      if (std::ranges::max(plan_.memory[kind]) == 0) continue;
      html += Area(kind);
      legend = absl::StrCat("<span><i style=\"background: ", kColours[kind], "\"></i>",
                            kMemoryKindNames[kind], "</span> ", legend);
    }
    if (limit_) {
      const auto bytes = static_cast<double>(*limit_);
      html +=
          Rule(bytes, "limit") + Label(kRight, Y(bytes) - 5, "end", "limit " + BytesText(*limit_));
    }
    return absl::StrCat(html, Label(kLeft, kBottom + 18, "start", "node 0"),
                        Label(kRight, kBottom + 18, "end", Counted(plan_.nodes.size(), "node")),
                        "</svg>\n<p class=\"legend\">", legend, "</p></section>\n");
  }

 private:
  // The bytes of the first `kinds` kinds.
  double Stack(size_t moment, size_t kinds) const {
    double bytes = 0;
    for (size_t kind = 0; kind < kinds; ++kind) bytes += plan_.memory[kind][moment];
    return bytes;
  }
  double Y(double bytes) const {
    return std::round(10 * std::lerp(kBottom, kTop, bytes / top_)) / 10;
  }

  // It reaches down to zero, and the kinds below are painted over it.
  std::string Area(size_t kind) const {
    std::string path = absl::StrCat("M", kLeft, " ", kBottom);
    for (size_t step = 0; step < moments_.size(); ++step) {
      const double right = std::lerp(kLeft, kRight, (step + 1.0) / moments_.size());
      absl::StrAppend(&path, "V", Y(Stack(moments_[step], kind + 1)), "H", std::round(right));
    }
    return absl::StrCat("<path fill=\"", kColours[kind], "\" d=\"", path, "V", kBottom, "Z\"/>\n");
  }

  std::string Rule(double bytes, std::string_view style) const {
    return absl::StrCat("<line class=\"", style, "\" x1=\"", kLeft, "\" x2=\"", kRight, "\" y1=\"",
                        Y(bytes), "\" y2=\"", Y(bytes), "\"/>");
  }

  static std::string Label(double x, double y, std::string_view anchor, std::string_view text) {
    return absl::StrCat("<text x=\"", x, "\" y=\"", y, "\" text-anchor=\"", anchor, "\">", text,
                        "</text>\n");
  }

  const Plan& plan_;
  std::optional<int64_t> limit_;
  double top_;
  std::vector<size_t> moments_;  // The fullest of each step's.
};

}  // namespace

std::string PlanPage(std::string_view title, const PlanAnswer& answer) {
  const PlanSummary summary = Summarise(answer);
  const std::string subject = absl::StrCat(Counted(answer.plan.nodes.size(), "node"), " on mesh ",
                                           MeshText(answer.graph.mesh()));
  std::string html =
      absl::StrCat(kHead, "<title>", MarkupText(title), "</title>\n",
                   Element("h1", {std::string(title)}), Element("p", {subject, Style::kFaint}));
  for (const Cell& sentence : summary.sentences) html += Element("p", sentence);
  return absl::StrCat(html, Tiles(answer.plan.totals), SectionHtml(summary.comparison),
                      Chart(answer.plan, answer.options.memory_limit).Html(),
                      SectionHtml(summary.peak), SectionHtml(summary.collectives),
                      SectionHtml(summary.reshards), SectionHtml(summary.inputs), "</html>\n");
}

}  // namespace shardwise::cli
