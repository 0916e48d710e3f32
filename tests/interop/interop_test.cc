#include "engine/interop/interop.h"

#include <numeric>
#include <string>
#include <vector>

#include "catch2/catch_test_macros.hpp"
#include "catch2/matchers/catch_matchers_string.hpp"
#include "engine/layout/layout_text.h"
#include "engine/sim/random.h"

namespace shardwise {
namespace {

using ::Catch::Matchers::ContainsSubstring;
using Names = std::vector<std::string>;

constexpr int kDraws = 3000;

Mesh MeshOf(const IntList& shape) {
  const Names names = {"a", "b", "c", "d"};
  return *Mesh::Create({.shape = shape, .names = {names.begin(), names.begin() + shape.size()}});
}

TensorSpec Placed(const Shape& shape, std::string_view placements, const Mesh& mesh) {
  return {.shape = shape, .layout = *ParseLayout(placements, mesh.axes(), shape.size())};
}

Mesh DrawMesh(int64_t least_ranks, Random& random) {
  IntList shape(random.Between(1, 4));
  for (int64_t& size : shape) size = random.Between(least_ranks, 4);
  return MeshOf(shape);
}

// With the turns in any order.
Layout DrawLayout(int dims, Reduce reduce, const Mesh& mesh, Random& random) {
  std::vector<int> axes(mesh.axes());
  std::iota(axes.begin(), axes.end(), 0);
  random.Shuffle(axes);
  Layout layout;
  for (const int axis : axes) {
    const int dim = random.Between(-2, dims - 1);
    if (dim == -1) continue;
    layout = layout.With(axis, dim < 0 ? Placement::Partial(reduce) : Placement::Shard(dim));
  }
  return layout;
}

template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return std::string(result.status().message());
}

TEST_CASE("even layouts go to each notation and back") {
  Random random(1);
  for (int draw = 0; draw < kDraws; ++draw) {
    const Mesh mesh = DrawMesh(2, random);
    const Shape shape(random.Between(0, 3), mesh.rank_count());
    const Reduce reduce = random.Pick(kReductions);
    const Layout layout = DrawLayout(shape.size(), reduce, mesh, random);
    const TensorSpec tensor = {.shape = shape, .layout = layout};
    CAPTURE(ToString(layout, mesh), ToString(mesh.shape()));
    REQUIRE(FromDimsMapping(ToDimsMapping(tensor, mesh).value(), shape, mesh).value() == layout);
    const std::string placements = ToDTensorPlacements(tensor, mesh).value();
    REQUIRE(FromDTensorPlacements(placements, shape, mesh).value() == layout);
    const auto spec = ToPartitionSpec(tensor, mesh);
    REQUIRE(spec.ok() == (reduce == Reduce::kSum || layout.partial_axes() == 0));
    if (spec.ok()) REQUIRE(FromPartitionSpec(*spec, shape, mesh).value() == layout);
  }
}

TEST_CASE("a PartitionSpec is given just where one cut makes the same pieces") {
  Random random(2);
  int refused = 0;
  for (int draw = 0; draw < kDraws; ++draw) {
    const Mesh mesh = DrawMesh(1, random);
    const Shape shape = {random.Between(0, 40)};
    const Layout layout = DrawLayout(1, Reduce::kSum, mesh, random);
    bool is_same = true;
    for (int64_t position = 0; position < mesh.rank_count(); ++position) {
      const Coordinate at = mesh.CoordinateAt(position);
      int64_t index = 0;
      for (const int axis : SplitOrder(layout, 0)) index = index * mesh.size(axis) + at[axis];
      const Interval flat = Chunk({.size = shape[0]}, mesh.GroupSize(layout.split_axes()), index);
      is_same &= PieceAt(shape, layout, mesh, at).shape[0] == flat.size;
    }
    CAPTURE(shape[0], ToString(layout, mesh), ToString(mesh.shape()));
    REQUIRE(ToPartitionSpec({.shape = shape, .layout = layout}, mesh).ok() == is_same);
    refused += !is_same;
  }
  CHECK(refused > 0);
}

TEST_CASE("each notation means what its framework does") {
  const Mesh mesh = MeshOf({2, 3, 4});
  const TensorSpec tensor = Placed({8, 5}, "S(0)[1],P(sum),S(0)[0]", mesh);
  CHECK(*ToDimsMapping(tensor, mesh) == DimsMapping{{{2, 0}, {}}, {{1, Reduce::kSum}}});
  CHECK(*ToPartitionSpec(tensor, mesh) == PartitionSpec{{Names{"c", "a"}, {}}, {"b"}});
  CHECK(*ToDTensorPlacements(tensor, mesh) ==
        "(_StridedShard(dim=0, sf=4), Partial(sum), Shard(dim=0))");
  CHECK(FromDTensorPlacements("_S(0, 4)P(sum)S(0)", {8, 5}, mesh).value() == tensor.layout);
  CHECK(FromPartitionSpec({{Names{"2", "a"}}, {"1"}}, {8, 5}, mesh).value() == tensor.layout);
  CHECK(*ToDTensorPlacements(Placed({24}, "S(0)[2],S(0)[1],S(0)[0]", mesh), mesh) ==
        "(_StridedShard(dim=0, sf=12), _StridedShard(dim=0, sf=4), Shard(dim=0))");
  CHECK(*ToDTensorPlacements({}, MeshOf({2})) == "(Replicate(),)");
}

TEST_CASE("what cannot be expressed is refused by name") {
  const Mesh mesh = MeshOf({2, 2});
  CHECK_THAT(ErrorOf(ToPartitionSpec(Placed({4}, "R,P(max)", mesh), mesh)),
             ContainsSubstring("P(max) on axis 'b'"));
  CHECK_THAT(ErrorOf(ToDTensorPlacements(Placed({6}, "S(0)[1],S(0)[0]", mesh), mesh)),
             ContainsSubstring("dim 0 of size 6"));
  CHECK_THAT(ErrorOf(ToDimsMapping({.shape = {4}, .layout = {Placement::Shard(1)}}, mesh)),
             ContainsSubstring("S(1) is out of range"));
  CHECK_THAT(ErrorOf(FromDimsMapping({{{2}}}, {4}, mesh)), ContainsSubstring("axis 2 is out of"));
  CHECK_THAT(ErrorOf(FromPartitionSpec({{Names{"z"}}}, {4}, mesh)), ContainsSubstring("axis 'z'"));
}

}  // namespace
}  // namespace shardwise
