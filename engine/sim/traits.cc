#include "engine/sim/traits.h"

#include <algorithm>
#include <array>
#include <bit>
#include <set>
#include <string_view>

#include "engine/layout/pieces.h"

namespace shardwise {
namespace {

// A list's entries are compared with these first tensors alone.
constexpr size_t kMostCompared = 12;
// An op with such an argument treats each dim apart, and not the last two as a matrix.
constexpr std::array<std::string_view, 4> kAlongDims = {"dim", "dims", "pad", "padding"};

// The axes have their groups in `layout`.
void AddCut(absl::Span<const int> axes, Layout layout, Cuts& cuts) {
  Layout cut;
  for (const int axis : axes)
    cut = *cut.With(axis, Placement::Shard(0)).WithGroups(axis, layout.groups(axis));
  if (!axes.empty() && std::ranges::find(cuts, cut) == cuts.end()) cuts.push_back(cut);
}

bool IsEven(int64_t size, Layout cut, const Mesh& mesh) {
  return Condition{.kind = Condition::Kind::kEven, .size = size}.Holds(cut, mesh);
}

bool LeavesNoneEmpty(int64_t size, Layout cut, const Mesh& mesh) {
  return Condition{.kind = Condition::Kind::kAtLeast, .size = size, .other = 1}.Holds(cut, mesh);
}

int64_t Order(int64_t a, int64_t b) { return a < b ? -1 : a > b ? 1 : 0; }

void AddPrefixOrders(const Shape& a, const Shape& b, Traits& traits) {
  int64_t of_a = 1;
  for (const int64_t size_a : a) {
    of_a *= size_a;
    int64_t of_b = 1;
    for (const int64_t size_b : b) traits.push_back(of_a == (of_b *= size_b));
  }
}

}  // namespace

Cuts CutsOf(const Mesh& mesh, bool all_sets) {
  Cuts cuts;
  std::set<int64_t> counts;
  for (AxisSet axes = 1; axes < 1U << mesh.axes(); ++axes) {
    const bool is_single = std::has_single_bit(axes);
    if (!is_single && !all_sets) continue;
    if (!counts.insert(mesh.GroupSize(axes)).second && !is_single) continue;
    std::vector<int> order;
    for (const int axis : EachAxis(axes)) order.push_back(axis);
    AddCut(order, Layout(), cuts);
  }
  return cuts;
}

void AddCuts(Layout layout, std::vector<Cuts>& by_dim) {
  for (int dim = 0; dim < by_dim.size(); ++dim)
    AddCut(SplitOrder(layout, dim), layout, by_dim[dim]);
}

void AddCuts(const ReshardPlan& plan, std::vector<Cuts>& by_dim) {
  for (const Step& step : plan.steps) {
    AddCuts(step.from, by_dim);
    AddCuts(step.to, by_dim);
  }
}

void AddCutTraits(int64_t size, const Cuts& cuts, const Mesh& mesh, Traits& traits) {
  traits.push_back(std::min<int64_t>(size, 2));
  for (const Layout cut : cuts) {
    traits.push_back(IsEven(size, cut, mesh));
    traits.push_back(LeavesNoneEmpty(size, cut, mesh));
    if (cut.is_strided()) traits.push_back(PieceSizes(size, cut, 0, mesh).has_value());
  }
}

void AddHardshipTraits(int64_t size, int64_t original, const Cuts& cuts, const Mesh& mesh,
                       Traits& traits) {
  for (const Layout cut : cuts) {
    traits.push_back(IsEven(original, cut, mesh) || IsEven(size, cut, mesh));
    traits.push_back(LeavesNoneEmpty(original, cut, mesh) || LeavesNoneEmpty(size, cut, mesh));
  }
}

void AddReachTraits(int64_t size, const Reach& reach, const Cuts& cuts, const Mesh& mesh,
                    Traits& traits) {
  if (reach.length == 0) return;
  const auto add = [&](int64_t length) {
    traits.push_back(std::min(length, reach.length));
    for (const int64_t period : reach.periods) traits.push_back(length % period);
  };
  add(size);
  for (const Layout cut : cuts) {
    for (const int64_t position : {int64_t{0}, mesh.rank_count() - 1}) {
      add(PieceAt({size}, cut, mesh, mesh.CoordinateAt(position)).shape[0]);
    }
  }
}

void AddOrderTraits(const Call& call, absl::Span<const int64_t> stated, Traits& traits) {
  const bool works_along_dims = std::ranges::any_of(
      kAlongDims, [&](std::string_view name) { return call.schema().Find(name) >= 0; });
  // A convolution's samples, and its channels in and out, count unlike things.
  const bool convolves = call.schema().Find("groups") >= 0 && call.schema().Find("dilation") >= 0;
  const size_t first_compared = convolves ? 2 : 0;
  std::vector<const Shape*> earlier;
  for (const Slot& slot : call.slots()) {
    if (!slot) continue;
    const Shape& shape = slot->shape;
    if (shape.size() >= 2 && !works_along_dims)
      traits.push_back(Order(shape.end()[-2], shape.back()));
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      for (const int64_t size : stated) traits.push_back(Order(size, shape[dim]));
      for (const Shape* other : earlier) {
        if (dim >= first_compared && dim < other->size())
          traits.push_back(Order((*other)[dim], shape[dim]));
      }
    }
    if (earlier.size() < kMostCompared) earlier.push_back(&shape);
  }
  if (earlier.size() == 2 && !call.op().def().size_argument.empty() &&
      ElementCount(*earlier[0]) > 0 && ElementCount(*earlier[1]) > 0) {
    AddPrefixOrders(*earlier[0], *earlier[1], traits);
  }
}

}  // namespace shardwise
