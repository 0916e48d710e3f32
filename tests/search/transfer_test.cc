// Reshards between meshes, held to a count of single elements that shares no code with the engine.
#include "engine/transfer/transfer.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "catch2/catch_test_macros.hpp"
#include "engine/layout/layout_text.h"
#include "engine/sim/draw.h"
#include "engine/transfer/program.h"
#include "engine/transfer/simulate.h"

namespace shardwise {
namespace {

constexpr int kWorld = 14;
constexpr int64_t kAbsent = -1;

// A piece, as the place of each of its elements in the whole tensor.
using Elements = std::vector<int64_t>;

struct Case {
  TensorSpec tensor;
  Mesh mesh;
  Layout to;
  Mesh to_mesh;

  TransferPlan Plan(Objective objective = Objective::kBytes) const {
    return PlanTransfer(tensor, mesh, to, to_mesh, objective).value();
  }
  std::string Text() const {
    return absl::StrCat(ToString(tensor), ToString(tensor.layout, mesh), ToString(mesh.shape()),
                        ToString(mesh.options().ranks), " -> ", ToString(to, to_mesh),
                        ToString(to_mesh.shape()), ToString(to_mesh.options().ranks));
  }
};

Mesh DrawMesh(Random& random) {
  IntList shape;
  do {
    shape.resize(random.Between(1, 4));
    for (int64_t& size : shape) size = random.Between(1, 4);
  } while (ElementCount(shape) > kWorld - 2);
  std::vector<int64_t> ranks(random.OneIn(2) ? kWorld : ElementCount(shape));
  std::iota(ranks.begin(), ranks.end(), 0);
  if (!random.OneIn(3)) random.Shuffle(ranks);
  ranks.resize(ElementCount(shape));
  return Mesh::Create({.shape = shape, .ranks = ranks}).value();
}

Case DrawCase(Random& random, bool may_be_pending) {
  Case drawn = {.mesh = DrawMesh(random), .to_mesh = DrawMesh(random)};
  TensorSpec& tensor = drawn.tensor;
  tensor.shape.resize(random.Below(4));
  for (int64_t& size : tensor.shape) size = random.Pick(IntList{1, 2, 3, 4, 5, 7, 8, 12});
  if (tensor.dims() > 0 && random.OneIn(30)) tensor.shape[0] = 0;
  tensor.dtype = random.Pick(std::vector{DType::kFloat32, DType::kFloat64, DType::kInt32});
  const auto draw = [&](const Mesh& mesh) {
    const Layout layout = DrawStrides(DrawLayout(tensor, mesh, random), tensor.shape, mesh, random);
    return may_be_pending ? layout : layout.Without(layout.partial_axes());
  };
  tensor.layout = draw(drawn.mesh);
  drawn.to = draw(drawn.to_mesh);
  return drawn;
}

Elements ElementsOf(const Shape& shape, Layout layout, const Mesh& mesh, int64_t rank) {
  const std::optional<int64_t> position = mesh.PositionOfRank(rank);
  if (!position) return {};
  Elements elements = {0};
  for (int dim = 0; dim < shape.size(); ++dim) {
    Elements indices(shape[dim]);
    std::iota(indices.begin(), indices.end(), 0);
    for (const int axis : SplitOrder(layout, dim)) {
      const int64_t group = std::ssize(indices) / layout.groups(axis);
      Elements kept;
      for (int64_t i = 0; i < indices.size(); ++i) {
        const int64_t part = i % group / CeilDiv(group, mesh.size(axis));
        if (part == mesh.CoordinateAt(*position)[axis]) kept.push_back(indices[i]);
      }
      indices = kept;
    }
    Elements longer;
    for (const int64_t before : elements) {
      for (const int64_t index : indices) longer.push_back(before * shape[dim] + index);
    }
    elements = longer;
  }
  return elements;
}

// Where the elements of a box lie in a piece of this shape.
Elements PlacesOf(const Piece& box, const Shape& shape) {
  Elements places = {0};
  for (int dim = 0; dim < shape.size(); ++dim) {
    REQUIRE((box.shape[dim] > 0 && box.offsets[dim] + box.shape[dim] <= shape[dim]));
    Elements longer;
    for (const int64_t before : places) {
      for (int64_t i = 0; i < box.shape[dim]; ++i) {
        longer.push_back(before * shape[dim] + box.offsets[dim] + i);
      }
    }
    places = longer;
  }
  return places;
}

// What each rank does in an exchange.
struct Traffic {
  std::vector<Elements> arrived = std::vector<Elements>(kWorld);
  std::vector<int64_t> sent = std::vector<int64_t>(kWorld);
  std::vector<int64_t> received = std::vector<int64_t>(kWorld);
};

Traffic RunExchange(const Case& c, const TransferPlan& transfer,
                    const std::vector<Elements>& held) {
  Traffic traffic;
  std::vector<CollectiveStep> steps(kWorld);
  std::map<std::pair<int64_t, int64_t>, Elements> wires;
  for (int rank = 0; rank < kWorld; ++rank) {
    const Program program = TransferProgramOf(c.tensor, transfer, c.mesh, c.to_mesh, rank).value();
    const std::optional<int64_t> position = c.mesh.PositionOfRank(rank);
    REQUIRE(program.collectives.empty() == (!position && !c.to_mesh.PositionOfRank(rank)));
    if (program.collectives.empty()) continue;
    steps[rank] = program.collectives.back();
    if (!position) continue;
    const Coordinate at = c.mesh.CoordinateAt(*position);
    const Shape shape = PieceAt(c.tensor.shape, transfer.crossing->from, c.mesh, at).shape;
    for (const auto& [peer, box] : steps[rank].sends) {
      for (const int64_t place : PlacesOf(box, shape)) {
        wires[{rank, peer}].push_back(held[rank][place]);
        traffic.sent[rank] += peer != rank;
      }
    }
  }
  for (auto& [ends, wire] : wires) std::ranges::reverse(wire);
  for (int rank = 0; rank < kWorld; ++rank) {
    if (!c.to_mesh.PositionOfRank(rank)) continue;
    traffic.arrived[rank].assign(steps[rank].output.elements(), kAbsent);
    for (const auto& [peer, box] : steps[rank].receives) {
      for (const int64_t place : PlacesOf(box, steps[rank].output.shape)) {
        Elements& wire = wires[{peer, rank}];
        if (wire.empty()) FAIL("rank " << rank << " waits for rank " << peer);
        traffic.arrived[rank][place] = wire.back();
        wire.pop_back();
        traffic.received[rank] += peer != rank;
      }
    }
  }
  REQUIRE(std::ranges::all_of(wires, [](const auto& wire) { return wire.second.empty(); }));
  return traffic;
}

std::vector<Elements> PiecesOf(const Shape& shape, Layout layout, const Mesh& mesh) {
  std::vector<Elements> pieces(kWorld);
  for (int rank = 0; rank < kWorld; ++rank) pieces[rank] = ElementsOf(shape, layout, mesh, rank);
  return pieces;
}

TEST_CASE("Each rank receives just what it lacks, and replicas send alike") {
  Random random(0);
  int shared = 0;
  int strided = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const Case c = DrawCase(random, /*may_be_pending=*/false);
    CAPTURE(trial, c.Text());
    const TransferPlan transfer = c.Plan();
    if (!transfer.crossing) continue;
    REQUIRE(transfer.plan.steps.size() == 1);
    const std::vector<Elements> held = PiecesOf(c.tensor.shape, c.tensor.layout, c.mesh);
    const std::vector<Elements> needed = PiecesOf(c.tensor.shape, c.to, c.to_mesh);
    const Traffic traffic = RunExchange(c, transfer, held);
    REQUIRE(traffic.arrived == needed);
    std::map<Elements, std::set<int64_t>> sent_by_replicas;
    for (int rank = 0; rank < kWorld; ++rank) {
      Elements lacked;
      std::ranges::set_difference(needed[rank], held[rank], std::back_inserter(lacked));
      REQUIRE(traffic.received[rank] == lacked.size());
      sent_by_replicas[held[rank]].insert(traffic.sent[rank]);
    }
    for (const auto& [piece, sent] : sent_by_replicas) {
      REQUIRE(*sent.rbegin() - *sent.begin() <= 1);
      shared += sent.size() > 1;
    }
    const int64_t busiest =
        std::max(std::ranges::max(traffic.sent), std::ranges::max(traffic.received));
    REQUIRE(transfer.plan.cost.bytes == busiest * ByteSize(c.tensor.dtype));
    strided += c.tensor.layout.is_strided() && c.to.is_strided();
  }
  CHECK(shared > 300);
  CHECK(strided > 30);
}

TEST_CASE("An element goes to one term of a pending sum, and to the same one in every replica") {
  Random random(1);
  for (int trial = 0; trial < 500; ++trial) {
    Case c = DrawCase(random, /*may_be_pending=*/false);
    const auto axis = static_cast<int>(random.Below(c.to_mesh.axes()));
    c.to = c.to.Without(1U << axis).With(axis, Placement::Partial());
    if (!CheckLayout(c.to, c.tensor.shape, c.to_mesh).ok()) continue;
    CAPTURE(trial, c.Text());
    const TransferPlan transfer = c.Plan();
    if (!transfer.crossing) continue;
    const Traffic traffic =
        RunExchange(c, transfer, PiecesOf(c.tensor.shape, c.tensor.layout, c.mesh));
    std::map<Elements, std::map<int64_t, Elements>> terms_by_piece;
    for (int64_t position = 0; position < c.to_mesh.rank_count(); ++position) {
      const int64_t rank = c.to_mesh.RankAt(position);
      auto& terms = terms_by_piece[ElementsOf(c.tensor.shape, c.to, c.to_mesh, rank)];
      const int64_t term = c.to_mesh.CoordinateAt(position)[axis];
      REQUIRE(terms.emplace(term, traffic.arrived[rank]).first->second == traffic.arrived[rank]);
    }
    for (const auto& [piece, terms] : terms_by_piece) {
      Elements present;
      for (const auto& [term, elements] : terms) {
        std::ranges::remove_copy(elements, std::back_inserter(present), kAbsent);
      }
      std::ranges::sort(present);
      REQUIRE(present == piece);
    }
  }
}

TEST_CASE("The simulator agrees on the values and the bytes, with any pending reductions") {
  Random random(2);
  int carried = 0;
  int scattered = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const Case c = DrawCase(random, /*may_be_pending=*/true);
    CAPTURE(trial, c.Text());
    const Objective objective = random.OneIn(2) ? Objective::kBytes : Objective::kSeconds;
    const Report report =
        ValidateTransfer(c.tensor, c.mesh, c.to, c.to_mesh, objective, {.trials = 2}).value();
    CAPTURE(report.failures.empty() ? report.reason : report.failures[0].message);
    REQUIRE(report.verdict == Verdict::kOk);
    const auto [plan, crossing] = c.Plan(objective);
    REQUIRE(report.bytes.value().priced == plan.cost.bytes);
    carried += crossing && c.mesh.GroupSize(crossing->from.partial_axes()) > 1;
    scattered += std::ranges::count(plan.steps, Collective::kReduceScatter, &Step::collective) > 0;
  }
  CHECK(carried > 2);
  CHECK(scattered > 50);
}

TEST_CASE("No other layout to reduce into is cheaper") {
  Random random(3);
  int compared = 0;
  for (int trial = 0; trial < 600; ++trial) {
    const Case c = DrawCase(random, /*may_be_pending=*/true);
    const TransferPlan transfer = c.Plan();
    const AxisSet pending = c.tensor.layout.partial_axes();
    if (c.mesh.GroupSize(pending) == 1 || !transfer.plan.exact) continue;
    Case rest = c;
    rest.tensor.layout = c.tensor.layout.Without(pending);
    for (const int axis : EachAxis(pending)) {
      const auto dim = static_cast<int>(random.Below(c.tensor.dims() + 1));
      if (dim == c.tensor.dims()) continue;
      rest.tensor.layout = rest.tensor.layout.With(axis, Placement::Shard(dim));
    }
    CAPTURE(trial, c.Text(), rest.Text());
    const Cost reduction =
        PlanReshard(c.tensor, rest.tensor.layout, c.mesh, Objective::kBytes).value().cost;
    REQUIRE(transfer.plan.cost.bytes <= reduction.bytes + rest.Plan().plan.cost.bytes);
    ++compared;
  }
  CHECK(compared > 100);
}

TEST_CASE("To the same mesh it is no dearer than a plain reshard") {
  Random random(4);
  for (int trial = 0; trial < 300; ++trial) {
    Case c = DrawCase(random, /*may_be_pending=*/true);
    c.to_mesh = c.mesh;
    c.to = DrawLayout(c.tensor, c.mesh, random);
    CAPTURE(trial, c.Text());
    const auto plain = [&](Objective objective) {
      return PlanReshard(c.tensor, c.to, c.mesh, objective, {.collectives = true}).value().cost;
    };
    REQUIRE(c.Plan(Objective::kBytes).plan.cost.bytes <= plain(Objective::kBytes).bytes);
    REQUIRE(c.Plan(Objective::kSeconds).plan.cost.seconds <= plain(Objective::kSeconds).seconds);
  }
}

}  // namespace
}  // namespace shardwise
