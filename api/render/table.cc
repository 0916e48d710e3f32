#include "api/render/table.h"

#include <algorithm>

#include "engine/json/unicode.h"

namespace shardwise::render {
namespace {

constexpr int kGap = 2;
// A longer cell pushes the rest of its own row along, and does not widen every other.
constexpr int kWidestColumn = 64;

int Width(const std::string& text) {
  const std::string printable = Printable(text);
  int width = 0;
  for (std::string_view rest = printable; !rest.empty(); TakeCharacter(rest)) ++width;
  return std::min(width, kWidestColumn);
}

void PrintRow(const Table::Row& row, const std::vector<int>& widths, int indent, Printer& out) {
  int spaces = indent;
  for (int column = 0; column < std::min(row.size(), widths.size()); ++column) {
    if (widths[column] == 0) continue;
    const Cell& cell = row[column];
    const int padding = widths[column] - Width(cell.text);
    if (cell.is_figure) spaces += padding;
    if (!cell.text.empty()) out.Text(std::string(std::exchange(spaces, 0), ' '));
    out.Text(cell.text, cell.style);
    spaces += kGap + (cell.is_figure ? 0 : padding);
  }
  out.Line();
}

}  // namespace

void Table::Print(Printer& out, int indent) const {
  if (rows_.empty()) return;
  std::vector<int> widths(headings_.size());
  Row header(headings_.size());
  for (const Row& row : rows_) {
    widths.resize(std::max(widths.size(), row.size()));
    for (int column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], Width(row[column].text));
      if (column < header.size()) header[column].is_figure |= row[column].is_figure;
    }
  }
  for (int column = 0; column < header.size(); ++column) {
    header[column].text = headings_[column];
    header[column].style = Style::kFaint;
    if (widths[column] > 0) widths[column] = std::max(widths[column], Width(headings_[column]));
  }
  if (!header.empty()) PrintRow(header, widths, indent, out);
  for (const Row& row : rows_) PrintRow(row, widths, indent, out);
}

}  // namespace shardwise::render
