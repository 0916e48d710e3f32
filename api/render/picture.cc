#include "api/render/picture.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "api/render/display.h"
#include "api/render/grid.h"
#include "engine/layout/layout_text.h"
#include "engine/layout/pieces.h"
#include "engine/layout/token_routing.h"

namespace shardwise::render {
namespace {

constexpr int kWidest = 100;
constexpr int kMostAcross = 8;
constexpr int kMostDown = 8;
constexpr int kMostGrids = 4;
constexpr int kMostListed = 4;  // Ranks on one line of a box.
constexpr int kMostCopies = 3;  // Lines of a box, for copies of a pending reduction.

constexpr int kNoDim = -1;
constexpr int64_t kGap = -1;  // Stands for the indices that are left out.

using Lines = Grid::Lines;
using Axes = absl::InlinedVector<int, kMaxAxes>;

// 0 to `count` - 1 or, if those are more than `most`, the first ones, kGap and the last.
std::vector<int64_t> Abridged(int64_t count, int most) {
  std::vector<int64_t> indices;
  while (indices.size() < std::min<int64_t>(count, most)) indices.push_back(indices.size());
  if (count > most) {
    indices[most - 2] = kGap;
    indices[most - 1] = count - 1;
  }
  return indices;
}

// The last two split dims run down and across a grid, and each piece of the others has a grid.
class Picture {
 public:
  Picture(const TensorSpec& tensor, Layout layout, const Mesh& mesh)
      : tensor_(tensor), layout_(layout), mesh_(mesh) {
    for (int axis = 0; axis < mesh.axes(); ++axis) {
      if (mesh.size(axis) == 1 || layout[axis].is_shard()) continue;
      (layout[axis].is_partial() ? pending_ : copying_).push_back(axis);
    }
    for (int dim = 0; dim < tensor.dims(); ++dim) {
      if (Count(AxesOf(dim)) > 1) outer_.push_back(dim);
    }
    // As in a matrix, a lone split runs down unless it is of the last dim.
    if (outer_.size() > 1 || (!outer_.empty() && outer_.back() == tensor.dims() - 1)) {
      across_ = TakeLastDim();
    }
    if (!outer_.empty()) down_ = TakeLastDim();
  }

  void Draw(Printer& out) const {
    Axes axes;
    for (const int dim : outer_) {
      for (const int axis : AxesOf(dim)) axes.push_back(axis);
    }
    for (const int64_t index : Abridged(Count(axes), kMostGrids)) {
      if (index == kGap) {
        out.Line(absl::StrCat("  ⋮ ", Count(axes) - kMostGrids + 1, " more like these"),
                 Style::kFaint);
      } else {
        DrawGrid(Moved({}, axes, index), out);
      }
      out.Line();
    }
    PrintCaption(out);
  }

 private:
  int TakeLastDim() {
    const int dim = outer_.back();
    outer_.pop_back();
    return dim;
  }

  Axes AxesOf(int dim) const { return dim == kNoDim ? Axes() : SplitOrder(layout_, dim); }

  static AxisSet SetOf(const Axes& axes) {
    AxisSet set = 0;
    for (const int axis : axes) set |= 1U << axis;
    return set;
  }

  int64_t Count(const Axes& axes) const { return mesh_.GroupSize(SetOf(axes)); }

  // `at`, moved to the place `index` among `axes`, of which the last counts fastest.
  Coordinate Moved(Coordinate at, const Axes& axes, int64_t index) const {
    for (const int axis : Axes(axes.rbegin(), axes.rend())) {
      at[axis] = index % mesh_.size(axis);
      index /= mesh_.size(axis);
    }
    return at;
  }

  // "tokens 2/4, experts 0:2": which share of the tokens, and which experts.
  std::string RaggedSpan(int dim, const Coordinate& at) const {
    std::array<Axes, 3> by_kind;
    for (const int axis : AxesOf(dim)) {
      by_kind[static_cast<int>(layout_.pattern(axis).kind)].push_back(axis);
    }
    const auto& [plain, by_token, by_expert] = by_kind;
    const auto share = [&](std::string_view of, const Axes& axes) {
      const Layout alone = layout_.Without(~SetOf(axes) & 0xFF);
      return absl::StrCat(of, PieceIndexAt(alone, dim, mesh_, at) + 1, "/", Count(axes));
    };
    Lines parts;
    if (!by_token.empty()) parts.push_back(share("tokens ", by_token));
    if (!by_expert.empty()) {
      const Interval own = ShareAt(layout_.pattern(by_expert[0]).count, Pattern::Kind::kByExpert,
                                   layout_, dim, mesh_, at);
      parts.push_back(absl::StrCat("experts ", own.start, ":", own.end()));
    }
    if (!plain.empty()) parts.push_back(share("part ", plain));
    return absl::StrJoin(parts, ", ");
  }

  // "0:256", or in strides "0:2, 8:10, …".
  std::string Span(int dim, const Coordinate& at) const {
    if ((layout_.ragged_axes() & layout_.AxesSplitting(dim)) != 0) return RaggedSpan(dim, at);
    Intervals held = IntervalsAt(tensor_.shape[dim], layout_, dim, mesh_, at);
    if (held.empty()) held = {JoinedAt(tensor_.shape[dim], layout_, dim, mesh_, at)};
    std::string text = absl::StrCat(held[0].start, ":", held[0].end());
    if (held.size() > 1) absl::StrAppend(&text, ", ", held[1].start, ":", held[1].end());
    return held.size() > 2 ? text + ", …" : text;
  }

  // "0, 4, …, 28".
  std::string RanksAlong(const Axes& axes, const Coordinate& at) const {
    Lines ranks;
    for (const int64_t index : Abridged(Count(axes), kMostListed)) {
      ranks.push_back(index == kGap
                          ? "…"
                          : absl::StrCat(mesh_.RankAt(mesh_.PositionOf(Moved(at, axes, index)))));
    }
    return absl::StrJoin(ranks, ", ");
  }

  // "sum", or "sum/avg" where both are pending.
  std::string Reduction() const {
    const Placement first = layout_[pending_[0]];
    const auto is_alike = [&](int axis) { return layout_[axis] == first; };
    return std::string(std::ranges::all_of(pending_, is_alike) ? ToString(first.reduce())
                                                               : "sum/avg");
  }

  // Who holds the piece, and then its size.
  Lines Box(const Coordinate& at) const {
    Lines lines;
    if (pending_.empty()) {
      lines.push_back(
          absl::StrCat(copying_.empty() ? "rank " : "ranks ", RanksAlong(copying_, at)));
    } else {
      for (const int64_t copy : Abridged(Count(copying_), kMostCopies)) {
        lines.push_back(copy == kGap
                            ? "⋮"
                            : absl::StrCat(Reduction(), " of ",
                                           RanksAlong(pending_, Moved(at, copying_, copy))));
      }
    }
    const int64_t elements = ElementCount(PieceAt(tensor_.shape, layout_, mesh_, at).shape);
    const std::string_view about = layout_.is_ragged() && mesh_.routing() == nullptr ? "≈ " : "";
    lines.push_back(elements == 0
                        ? "empty"
                        : absl::StrCat(about, BytesText(elements * ByteSize(tensor_.dtype))));
    return lines;
  }

  Lines Labels(int dim, const std::vector<int64_t>& indices, std::string_view gap) const {
    if (dim == kNoDim) return {""};
    Lines labels;
    for (const int64_t index : indices) {
      labels.push_back(index == kGap ? std::string(gap) : Span(dim, Moved({}, AxesOf(dim), index)));
    }
    return labels;
  }

  Grid GridAt(const Coordinate& corner, int most_across) const {
    const auto name = [](int dim) { return dim == kNoDim ? "" : absl::StrCat("dim ", dim); };
    const std::vector<int64_t> rows = Abridged(Count(AxesOf(down_)), kMostDown);
    const std::vector<int64_t> columns = Abridged(Count(AxesOf(across_)), most_across);
    Grid grid = {name(across_), name(down_), Labels(across_, columns, "⋯"),
                 Labels(down_, rows, "⋮")};
    for (const int64_t row : rows) {
      std::vector<Lines>& boxes = grid.boxes.emplace_back();
      for (const int64_t column : columns) {
        if (row == kGap || column == kGap) {
          boxes.push_back(Lines(1, row == kGap ? "⋮" : "⋯"));
        } else {
          boxes.push_back(Box(Moved(Moved(corner, AxesOf(down_), row), AxesOf(across_), column)));
        }
      }
    }
    return grid;
  }

  void DrawGrid(const Coordinate& corner, Printer& out) const {
    Lines spans;
    for (const int dim : outer_)
      spans.push_back(absl::StrCat("dim ", dim, " at ", Span(dim, corner)));
    if (!spans.empty()) out.Text("  ").Line(absl::StrJoin(spans, ", "));
    Grid grid = GridAt(corner, kMostAcross);
    for (int most = kMostAcross - 1; most >= 3 && grid.width() > kWidest; --most) {
      grid = GridAt(corner, most);
    }
    grid.Print(pending_.empty() ? Style::kSplit : Style::kPartial, out);
  }

  std::string Along(const Axes& axes) const {
    return absl::StrCat(axes.size() == 1 ? "  Along axis " : "  Along axes ",
                        AxesText(SetOf(axes), mesh_));
  }

  void PrintCaption(Printer& out) const {
    out.Line(absl::StrCat(
        layout_.is_ragged() ? "  The busiest rank is priced at " : "  A rank holds at most ",
        PieceText(tensor_, layout_, mesh_), "."));
    for (const int axis : EachAxis(layout_.ragged_axes())) {
      out.Line(absl::StrCat(Along({axis}), ", a rank has the rows of its own ",
                            layout_.pattern(axis) == Pattern::ByToken() ? "tokens" : "experts",
                            ", as many as the routing makes."));
    }
    for (const int axis : EachAxis(layout_.strided_axes())) {
      out.Line(absl::StrCat(Along({axis}), ", a rank has its part of each of ",
                            layout_.groups(axis), " groups of dim ", layout_[axis].dim(),
                            ", joined."));
    }
    if (!pending_.empty()) {
      out.Line(absl::StrCat(Along(pending_), ", each holds a term, and the ", Reduction(),
                            " is pending."));
    }
    if (copying_.empty()) return;
    out.Line(absl::StrCat(Along(copying_), " there are ", Count(copying_), " copies."));
  }

  const TensorSpec& tensor_;
  const Layout layout_;
  const Mesh& mesh_;
  Axes pending_;
  Axes copying_;
  std::vector<int> outer_;
  int down_ = kNoDim;
  int across_ = kNoDim;
};

}  // namespace

void DrawPieces(const TensorSpec& tensor, Layout layout, const Mesh& mesh, Printer& out) {
  Picture(tensor, layout, mesh).Draw(out);
}

}  // namespace shardwise::render
