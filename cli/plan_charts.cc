#include "cli/plan_charts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/display.h"
#include "engine/base/text.h"

namespace shardwise::cli {
namespace {

// In the order of MemoryKind.
constexpr std::array<std::string_view, kMemoryKindNames.size()> kColours = {
    "#3b74c4", "#8f7ad1", "#2fa58d", "#f0b04f", "#d9604c"};

// The plot within a picture of 1000 by 300.
constexpr double kLeft = 72;
constexpr double kRight = 996;
constexpr double kTop = 14;
constexpr double kBottom = 272;
constexpr size_t kMostSteps = 460;

std::string Label(double x, double y, std::string_view anchor, std::string_view text) {
  return absl::StrCat("<text x=\"", x, "\" y=\"", y, "\" text-anchor=\"", anchor, "\">", text,
                      "</text>\n");
}

std::string LegendEntry(std::string_view colour, std::string_view name) {
  return absl::StrCat("<span><i style=\"background: ", colour, "\"></i>", name, "</span> ");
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
      legend.insert(0, LegendEntry(kColours[kind], kMemoryKindNames[kind]));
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

  const Plan& plan_;
  std::optional<int64_t> limit_;
  double top_;
  std::vector<size_t> moments_;  // The fullest of each step's.
};

// In the order of Schedule::Lane, and of Collective.
constexpr std::array<std::string_view, 3> kLaneNames = {"compute", "in a host", "across"};
constexpr std::array<std::string_view, 8> kCollectiveColours = {
    "#2fa58d", "#d9604c", "#8f7ad1", "#f0b04f", "#c46aa3", "", "", "#8a9a3b"};
constexpr double kLaneHeight = 22;
constexpr double kStripHeight = 4.4 * kLaneHeight;
// A longer timeline is too fine to read, and parts of it are drawn larger.
constexpr size_t kMostReadableSpans = 200;

std::string_view ColourOf(const Schedule::Span& span) {
  return span.lane == Schedule::Lane::kCompute
             ? kColours[0]
             : kCollectiveColours[static_cast<int>(span.collective)];
}

// The three lanes from `start` to `end`, in seconds.
std::string Strip(const Schedule& schedule, double start, double end, double top) {
  const auto x_of = [&](double time) {
    return std::lerp(kLeft, kRight, std::clamp((time - start) / (end - start), 0.0, 1.0));
  };
  std::map<std::string_view, std::string> paths;  // By colour.
  for (const Schedule::Span& span : schedule.timeline) {
    const double width = x_of(span.end) - x_of(span.start);
    if (width < 0.02) continue;
    absl::StrAppend(&paths[ColourOf(span)], "M", x_of(span.start), " ",
                    top + kLaneHeight * static_cast<int>(span.lane), "h",
                    std::round(100 * width) / 100, "v", kLaneHeight - 4, "H", x_of(span.start),
                    "Z");
  }
  std::string html;
  for (const auto& [colour, path] : paths) {
    absl::StrAppend(&html, "<path fill=\"", colour, "\" d=\"", path, "\"/>\n");
  }
  for (size_t lane = 0; lane < kLaneNames.size(); ++lane) {
    html += Label(kLeft - 8, top + kLaneHeight * lane + 13, "end", kLaneNames[lane]);
  }
  const double below = top + 3 * kLaneHeight + 10;
  return html + Label(kLeft, below, "start", SecondsText(start)) +
         Label(kRight, below, "end", SecondsText(end));
}

}  // namespace

std::string MemoryHtml(const Plan& plan, std::optional<int64_t> limit) {
  return Chart(plan, limit).Html();
}

std::string TimelineHtml(const Plan& plan) {
  if (!plan.schedule || plan.schedule->timeline.empty()) return "";
  const double step = *plan.totals.step_seconds;
  std::vector<std::pair<double, double>> parts = {{0, step}};
  if (plan.schedule->timeline.size() > kMostReadableSpans) {
    parts.insert(parts.end(), {{0.1 * step, 0.15 * step}, {0.7 * step, 0.75 * step}});
  }
  std::string html = absl::StrCat(
      "<section><h2>Timeline</h2>\n<svg viewBox=\"0 0 1000 ", kStripHeight * parts.size(),
      R"(" role="img" aria-label="Compute and collectives over one step">)");
  for (size_t i = 0; i < parts.size(); ++i) {
    html += Strip(*plan.schedule, parts[i].first, parts[i].second, kStripHeight * i);
  }
  std::map<std::string_view, std::string_view> colours;
  for (const Schedule::Span& span : plan.schedule->timeline) {
    colours[span.lane == Schedule::Lane::kCompute ? "compute" : ToString(span.collective)] =
        ColourOf(span);
  }
  html += "</svg>\n<p class=\"legend\">";
  for (const auto& [name, colour] : colours) html += LegendEntry(colour, name);
  return html + "</p></section>\n";
}

}  // namespace shardwise::cli
