// The shortcuts that price an exchange, held to a count of its elements.
#include <algorithm>
#include <vector>

#include "catch2/catch_test_macros.hpp"
#include "engine/layout/layout_text.h"
#include "engine/layout/movement.h"
#include "engine/sim/random.h"
#include "tests/sim/support.h"

namespace shardwise {
namespace {

Layout DrawSplits(const Mesh& mesh, Random& random) {
  Layout layout;
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    const auto dim = static_cast<int>(random.Below(3));
    if (dim < 2) layout = layout.With(axis, Placement::Shard(dim));
  }
  return layout;
}

TEST_CASE("The bound on an exchange is no less than its count") {
  Random random(0);
  const auto draw = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random.Below(high - low + 1));
  };
  int moving = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    const Mesh mesh = DrawMesh(random);
    const Shape shape = {draw(1, 40), draw(1, 40)};
    Movement movement = {shape, DrawSplits(mesh, random), DrawSplits(mesh, random)};
    const Footprint footprint = {.stride = random.OneIn(4) ? -1 : draw(1, 3),
                                 .offset = draw(-8, 8),
                                 .span = draw(1, 5),
                                 .divisor = random.OneIn(4) ? 2 : 1,
                                 .wraps = random.OneIn(4)};
    const FetchedDim fetch = {footprint, {shape[0]}, {draw(1, 40)}};
    if (trial % 2 == 1) movement = {shape, movement.from, movement.from, {&fetch, 1}};
    CAPTURE(trial, ToString(shape), ToString(movement.from, mesh), ToString(movement.to, mesh));
    const int64_t count = ExchangedElements(movement, mesh);
    REQUIRE(ExchangedElements(movement, mesh, /*most_counted=*/0) >= count);
    moving += count > 0;
  }
  CHECK(moving > 1000);
}

TEST_CASE("An exchange of even strided pieces costs what the neediest rank lacks") {
  Random random(0);
  int strided = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const Mesh mesh = DrawMesh(random);
    const Shape shape = {random.OneIn(2) ? 1728 : 1024};
    const auto draw = [&] {
      Layout layout;
      for (int axis = 0; axis < mesh.axes(); ++axis) {
        if (random.OneIn(3)) continue;
        const int64_t groups = random.Pick(IntList{1, 1, 2, 3, 4, 8});
        layout = *layout.With(axis, Placement::Shard(0)).WithGroups(axis, groups);
      }
      return layout;
    };
    const Movement movement = {shape, draw(), draw()};
    if (!SplitsEvenly(shape, movement.from, mesh) || !SplitsEvenly(shape, movement.to, mesh))
      continue;
    int64_t most = 0;
    for (int64_t rank = 0; rank < mesh.rank_count(); ++rank) {
      std::vector<bool> lacks(shape[0]);
      const auto mark = [&](const Intervals& stretches, bool is_lacking) {
        for (const Interval at : stretches)
          std::fill_n(lacks.begin() + at.start, at.size, is_lacking);
      };
      mark(movement.Needed(0, mesh, mesh.CoordinateAt(rank)), true);
      mark(movement.Held(0, mesh, mesh.CoordinateAt(rank)), false);
      most = std::max<int64_t>(most, std::ranges::count(lacks, true));
    }
    CAPTURE(ToString(mesh.shape()), ToString(movement.from, mesh), ToString(movement.to, mesh));
    REQUIRE(ExchangedElements(movement, mesh) == most);
    strided += movement.from.is_strided() && movement.to.is_strided();
  }
  CHECK(strided > 200);
}

}  // namespace
}  // namespace shardwise
