#include "engine/layout/layout.h"

#include <vector>

#include "catch2/catch_test_macros.hpp"
#include "catch2/matchers/catch_matchers_string.hpp"
#include "engine/layout/layout_text.h"
#include "engine/layout/tensor_spec.h"

namespace shardwise {
namespace {

using Catch::Matchers::ContainsSubstring;

// The layout as we print it, or the error.
std::string Reprinted(std::string_view text, int axes, int dims = 3) {
  const absl::StatusOr<Layout> layout = ParseLayout(text, axes, dims);
  if (!layout.ok()) return std::string(layout.status().message());
  return ToString(*layout, *Mesh::Create({.shape = IntList(axes, 2)}));
}

std::string MeshError(MeshOptions options) {
  return std::string(Mesh::Create(std::move(options)).status().message());
}

TEST_CASE("Every spelling of a placement reads as the first") {
  CHECK(Reprinted("Replicate(), replicate, r", 3) == "[R, R, R]");
  CHECK(Reprinted("(Shard(dim=0), shard( 1 ), S(-1))", 3) == "[S(0), S(1), S(2)]");
  CHECK(Reprinted("P, Partial(), Partial(sum), p(AVG)", 4) == "[P(sum), P(sum), P(sum), P(avg)]");
  CHECK(Reprinted("[Partial(reduce_type=MAX), Replicate()]", 2) == "[P(max), R]");
  CHECK(Reprinted("S(0)RRP(sum)", 4) == "[S(0), R, R, P(sum)]");
  CHECK(Reprinted("(Shard(dim=1),)", 1) == "[S(1)]");
}

TEST_CASE("Turns are printed only where the order is not left to right") {
  CHECK(Reprinted("S(0)[0], S(0)[1]", 2) == "[S(0), S(0)]");
  CHECK(Reprinted("S(0)[1], S(1), S(0)[0]", 3) == "[S(0)[1], S(1), S(0)[0]]");
}

TEST_CASE("A bad layout is refused with its cause") {
  CHECK_THAT(Reprinted("S(3)", 1), ContainsSubstring("dim 3 is out of range"));
  CHECK_THAT(Reprinted("S(0)", 1, 0), ContainsSubstring("0-d tensor cannot be split"));
  CHECK_THAT(Reprinted("S(1 2)", 1), ContainsSubstring("unknown placement"));
  CHECK_THAT(Reprinted("Shrad(0)", 1), ContainsSubstring("did you mean 'Shard(0)'"));
  CHECK_THAT(Reprinted("P(sum), P(max)", 2), ContainsSubstring("two kinds"));
  CHECK_THAT(Reprinted("R", 2), ContainsSubstring("expected 2 placements"));
  CHECK_THAT(Reprinted("S(0)[1], S(0)", 2), ContainsSubstring("or to none"));
  CHECK_THAT(Reprinted("S(0)[1], S(0)[1]", 2), ContainsSubstring("two axes have turn 1"));
  CHECK_THAT(Reprinted("S(0)[2], S(0)[0]", 2), ContainsSubstring("turn 2 is out of range"));
}

TEST_CASE("Removing an axis closes the gap in the turns") {
  const Layout layout = *ParseLayout("S(0)[2], S(0)[0], S(0)[1], P", 4, 1);
  CHECK(layout.Without(0b0010) == *ParseLayout("S(0)[1], R, S(0)[0], P", 4, 1));
  CHECK(layout.split_axes() == 0b0111);
  CHECK(layout.partial_axes() == 0b1000);
}

TEST_CASE("Pieces are cut as torch.chunk cuts, turn by turn") {
  const Mesh mesh = *Mesh::Create({.shape = {2, 3}});
  const auto pieces = [&](std::string_view layout) {
    std::vector<std::pair<int64_t, int64_t>> all;
    for (int position = 0; position < 6; ++position) {
      const Piece piece =
          PieceAt({7}, *ParseLayout(layout, 2, 1), mesh, mesh.CoordinateAt(position));
      all.emplace_back(piece.offsets[0], piece.shape[0]);
    }
    return all;
  };
  using Pieces = std::vector<std::pair<int64_t, int64_t>>;
  CHECK(pieces("S(0), S(0)") == Pieces{{0, 2}, {2, 2}, {4, 0}, {4, 1}, {5, 1}, {6, 1}});
  CHECK(pieces("S(0)[1], S(0)[0]") == Pieces{{0, 2}, {3, 2}, {6, 1}, {2, 1}, {5, 1}, {7, 0}});
}

TEST_CASE("A mesh may lie over some of the ranks") {
  const Mesh mesh = *Mesh::Create({.shape = {2, 2}, .ranks = {6, 2, 4, 0}});
  CHECK(mesh.PositionOfRank(4) == 2);
  CHECK(mesh.RankAt(1) == 2);
  CHECK_FALSE(mesh.PositionOfRank(1).has_value());
}

TEST_CASE("A bad mesh is refused with its cause") {
  CHECK_THAT(MeshError({}), ContainsSubstring("1 to 8 axes"));
  CHECK_THAT(MeshError({.shape = IntList(9, 2)}), ContainsSubstring("1 to 8 axes"));
  CHECK_THAT(MeshError({.shape = {2, 0}}), ContainsSubstring("at least 1 rank"));
  CHECK_THAT(MeshError({.shape = {INT64_MAX, 4}}), ContainsSubstring("past the limit"));
  CHECK_THAT(MeshError({.shape = {2, 2}, .names = {"a", "a"}}), ContainsSubstring("two axes"));
  CHECK_THAT(MeshError({.shape = {2}, .bandwidth = {0}}), ContainsSubstring("must be positive"));
  CHECK_THAT(MeshError({.shape = {2}, .ranks = {3, 3}}), ContainsSubstring("rank 3 twice"));
}

TEST_CASE("A shape whose bytes overflow is refused, even beside an empty dim") {
  CHECK_FALSE(CheckShape({int64_t{1} << 32, int64_t{1} << 32}, DType::kBool).ok());
  CHECK_FALSE(CheckShape({0, INT64_MAX, INT64_MAX}, DType::kBool).ok());
  CHECK(CheckShape({0, 1 << 30}, DType::kFloat64).ok());
}

TEST_CASE("Dtypes promote as in PyTorch") {
  CHECK(Promote(DType::kUInt8, DType::kInt8) == DType::kInt16);
  CHECK(Promote(DType::kFloat16, DType::kBFloat16) == DType::kFloat32);
  CHECK(Promote(DType::kInt64, DType::kFloat16) == DType::kFloat16);
  CHECK(*ParseDType(" Torch.BFloat16 ") == DType::kBFloat16);
  CHECK_THAT(std::string(ParseDType("flaot32").status().message()), ContainsSubstring("'float32'"));
}

}  // namespace
}  // namespace shardwise
