// Trains an MLP with data and tensor parallelism, on pieces that are uneven. The loss must fall,
// and be that of one device at every step.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "examples/eager/autograd.h"
#include "examples/or_exit.h"

namespace shardwise::eager {
namespace {

constexpr int kBatch = 9;
constexpr int kFeatures = 6;
constexpr int kHidden = 16;
constexpr int kSteps = 30;
constexpr double kLearningRate = 0.02;
constexpr double kTolerance = 1e-9;

struct History {
  std::vector<double> losses;
  int64_t bytes_sent = 0;
  bool kept_layouts = true;
};

// The first axis splits the batch, and the second the hidden layer.
History Train(Dispatcher d) {
  Random random(1);
  const auto draw = [&](const Shape& shape, std::string_view placements) {
    Tensor whole(shape, DType::kFloat32);
    for (double& value : whole.values()) value = static_cast<double>(random.Between(-64, 64)) / 128;
    return d.Place(whole, placements);
  };
  const Array x = draw({kBatch, kFeatures}, "S(0),R");
  const Array target = draw({kBatch, kFeatures}, "S(0),R");
  const Variable w1 = Leaf(draw({kFeatures, kHidden}, "R,S(1)"));
  const Variable b1 = Leaf(draw({kHidden}, "R,S(0)"));
  const Variable w2 = Leaf(draw({kHidden, kFeatures}, "R,S(0)"));
  const Variable b2 = Leaf(draw({kFeatures}, "R,R"));
  std::vector<AdamW> optimisers;
  for (const Variable& p : {w1, b1, w2, b2}) optimisers.emplace_back(d, p, kLearningRate);

  History history;
  const Layout first_layout = w1->value->spec.layout;
  for (int step = 0; step < kSteps; ++step) {
    Tape tape(d);
    const Variable hidden = tape.Relu(tape.Linear(Leaf(x), w1, b1));
    const Variable loss = tape.MeanSquaredError(tape.Linear(hidden, w2, b2), target);
    tape.Backward(loss);
    for (AdamW& optimiser : optimisers) optimiser.Step();
    history.losses.push_back(d.Gather(loss->value)[0]);
    history.kept_layouts &= w1->value->spec.layout == first_layout;
  }
  history.bytes_sent = d.bytes_sent();
  return history;
}

bool ShardedTrainingIsRight() {
  const Engine engine = OrExit(Engine::Create());
  const History whole = Train({engine, OrExit(Mesh::Create({.shape = {1, 1}})), {.no_rule = true}});
  const History sharded =
      Train({engine, OrExit(Mesh::Create({.shape = {2, 3}})), {.strict = true}});
  bool equal = true;
  for (int step = 0; step < kSteps; ++step) {
    std::printf("step %2d: loss %.9f on 2 x 3 ranks, %.9f on one\n", step, sharded.losses[step],
                whole.losses[step]);
    equal &= std::abs(sharded.losses[step] - whole.losses[step]) < kTolerance;
  }
  std::printf("%ld bytes sent\n", sharded.bytes_sent);
  const bool fell = sharded.losses.back() < sharded.losses.front() / 4;
  return equal && fell && sharded.kept_layouts && sharded.bytes_sent > 0;
}

}  // namespace
}  // namespace shardwise::eager

int main() { return shardwise::eager::ShardedTrainingIsRight() ? EXIT_SUCCESS : EXIT_FAILURE; }
