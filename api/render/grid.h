// Boxes of text, with labels on two sides.
#ifndef SHARDWISE_API_RENDER_GRID_H_
#define SHARDWISE_API_RENDER_GRID_H_

#include <string>
#include <vector>

#include "api/render/printer.h"

namespace shardwise::render {

// Each character of its text must take one column, so it holds none of the user's.
struct Grid {
  using Lines = std::vector<std::string>;

  std::string across_name;  // Without one, the labels across are left out.
  std::string down_name;
  Lines across;
  Lines down;
  std::vector<std::vector<Lines>> boxes;  // By row, then by column.

  int width() const;
  // The last line of each box is faint, and the others are in `style`.
  void Print(Style style, Printer& out) const;
};

}  // namespace shardwise::render

#endif  // SHARDWISE_API_RENDER_GRID_H_
