// Text in columns.
#ifndef SHARDWISE_API_RENDER_TABLE_H_
#define SHARDWISE_API_RENDER_TABLE_H_

#include <string>
#include <utility>
#include <vector>

#include "api/render/printer.h"

namespace shardwise::render {

struct Cell {
  std::string text;
  Style style = Style::kPlain;
  bool is_figure = false;  // Aligned to the right.
};

class Table {
 public:
  using Row = std::vector<Cell>;

  // A column with nothing under its heading is left out.
  explicit Table(std::vector<std::string> headings = {}) : headings_(std::move(headings)) {}

  void Add(Row row) { rows_.push_back(std::move(row)); }
  void Print(Printer& out, int indent = 2) const;

 private:
  std::vector<std::string> headings_;
  std::vector<Row> rows_;
};

}  // namespace shardwise::render

#endif  // SHARDWISE_API_RENDER_TABLE_H_
