#include "api/render/grid.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace shardwise::render {
namespace {

int Width(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

int Widest(const Grid::Lines& lines) {
  int width = 0;
  for (const std::string& line : lines) width = std::max(width, Width(line));
  return width;
}

std::string Centred(std::string_view text, int width) {
  const int room = width - Width(text);
  return absl::StrCat(std::string(room / 2, ' '), text, std::string(room - room / 2, ' '));
}

// The columns to the left of the boxes.
int MarginOf(const Grid& grid) {
  const int labels = std::max(Width(grid.down_name), Widest(grid.down));
  return labels == 0 ? 2 : labels + 3;
}

int BoxWidth(const Grid& grid, int column) {
  int width = Width(grid.across[column]);
  for (const auto& row : grid.boxes) width = std::max(width, Widest(row[column]));
  return width + 2;
}

Printer& PrintMargin(const Grid& grid, std::string_view label, Printer& out) {
  out.Text(std::string(MarginOf(grid) - Width(label) - 1, ' '));
  return out.Text(label, Style::kFaint).Text(" ");
}

std::string Rule(const Grid& grid, std::string_view left, std::string_view middle,
                 std::string_view right) {
  Grid::Lines edges(grid.across.size());
  for (int column = 0; column < edges.size(); ++column) {
    edges[column] = absl::StrJoin(Grid::Lines(BoxWidth(grid, column), "─"), "");
  }
  return absl::StrCat(left, absl::StrJoin(edges, middle), right);
}

void PrintRow(const Grid& grid, int row, Style style, Printer& out) {
  size_t height = 0;
  for (const Grid::Lines& box : grid.boxes[row]) height = std::max(height, box.size());
  for (size_t line = 0; line < height; ++line) {
    PrintMargin(grid, line == 0 ? grid.down[row] : "", out).Text("│", Style::kFaint);
    for (int column = 0; column < grid.across.size(); ++column) {
      const Grid::Lines& box = grid.boxes[row][column];
      out.Text(Centred(line < box.size() ? box[line] : "", BoxWidth(grid, column)),
               line + 1 < box.size() ? style : Style::kFaint);
      out.Text("│", Style::kFaint);
    }
    out.Line();
  }
}

// Box-drawing characters do not join up in a browser's fonts.
void PrintHtml(const Grid& grid, Style style, Printer& out) {
  constexpr std::string_view kLabel = R"(<td style="padding:2px 8px;text-align:center">)";
  constexpr std::string_view kBox =
      R"(<td style="padding:6px 12px;text-align:center;border:1px solid #888;background:#8881">)";
  std::string& html = out.buffer();
  const auto cell = [&](std::string_view tag, const Grid::Lines& lines) {
    html += tag;
    for (const std::string& line : lines) {
      const bool is_last = &line == &lines.back();
      out.Text(line, is_last ? Style::kFaint : style).buffer() += is_last ? "" : "<br>";
    }
    html += "</td>";
  };
  // A notebook would stripe the rows.
  const auto begin_row = [&] { html += R"(<tr style="background:none">)"; };
  html += R"(<table style="margin:0 1em;border-collapse:collapse;font-family:monospace">)";
  begin_row();
  cell(kLabel, {absl::StrCat(grid.down_name, grid.down_name.empty() ? "" : " ↓ ", grid.across_name,
                             grid.across_name.empty() ? "" : " →")});
  for (const std::string& label : grid.across) cell(kLabel, {label});
  for (int row = 0; row < grid.boxes.size(); ++row) {
    html += "</tr>";
    begin_row();
    cell(kLabel, {grid.down[row]});
    for (const Grid::Lines& box : grid.boxes[row]) cell(kBox, box);
  }
  html += "</tr></table>";
}

}  // namespace

int Grid::width() const { return MarginOf(*this) + Width(Rule(*this, "+", "+", "+")); }

void Grid::Print(Style style, Printer& out) const {
  if (out.markup() == Markup::kHtml) return out.Figure([&] { PrintHtml(*this, style, out); });
  if (!across_name.empty()) {
    std::string labels;
    for (int column = 0; column < across.size(); ++column) {
      absl::StrAppend(&labels, " ", Centred(across[column], BoxWidth(*this, column)));
    }
    PrintMargin(*this, "", out).Line(across_name, Style::kFaint);
    PrintMargin(*this, "", out).Line(absl::StripTrailingAsciiWhitespace(labels), Style::kFaint);
  }
  PrintMargin(*this, down_name, out).Line(Rule(*this, "┌", "┬", "┐"), Style::kFaint);
  for (int row = 0; row < boxes.size(); ++row) {
    if (row > 0) PrintMargin(*this, "", out).Line(Rule(*this, "├", "┼", "┤"), Style::kFaint);
    PrintRow(*this, row, style, out);
  }
  PrintMargin(*this, "", out).Line(Rule(*this, "└", "┴", "┘"), Style::kFaint);
}

}  // namespace shardwise::render
