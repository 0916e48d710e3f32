// Decisions run on tensors that the caller keeps, as a framework would run them.
#include "absl/strings/match.h"
#include "catch2/catch_test_macros.hpp"
#include "engine/sim/compare.h"
#include "tests/sim/support.h"

namespace shardwise {
namespace {

// One call's tensors, both whole and on a mesh.
class Twins {
 public:
  Twins(const Proving& p, const Request& request, Mesh mesh, const SolveOptions& options = {})
      : runtime_(p.prover.runtime()),
        mesh_(std::move(mesh)),
        executor_(Must(
            Executor::Create(runtime_, *Must(p.engine.Solve(request, mesh_, options)), mesh_))),
        whole_(Must(DrawInputs(call(), 5))),
        sharded_(whole_.size()) {
    Random random(5);
    for (int slot = 0; slot < whole_.size(); ++slot) {
      inputs_.push_back(whole_[slot] ? &sharded_[slot] : nullptr);
      if (!whole_[slot]) continue;
      sharded_[slot] = Distribute(*whole_[slot], call().inputs()[slot]->layout, mesh_, random);
    }
  }

  Execution Step() {
    Must(RunKernel(runtime_.kernels, call(), whole_));
    return Must(executor_.Run(inputs_));
  }

  bool Agree() const {
    for (int slot = 0; slot < whole_.size(); ++slot) {
      if (whole_[slot] && Compare(sharded_[slot], *whole_[slot], mesh_)) return false;
    }
    return true;
  }

  const Executor& executor() const { return executor_; }
  const Call& call() const { return executor_.decision().call; }
  DistributedTensor& operator[](int slot) { return sharded_[slot]; }

 private:
  Runtime runtime_;
  Mesh mesh_;
  Executor executor_;
  SlotData whole_;
  std::vector<DistributedTensor> sharded_;
  std::vector<DistributedTensor*> inputs_;
};

TEST_CASE("A split parameter keeps its placement and equals the unsharded run over 10 steps") {
  const Proving p;
  const Request request = RequestOf("adamw_",
                                    "f32[7,6]@S(0),S(1), f32[7,6]@P,R, f32[1], f32[7,6]@S(0),S(1), "
                                    "f32[7,6]@R,S(0), None, f32[1], f32[1], with_decay=True",
                                    2);
  for (const bool no_rule : {false, true}) {
    Twins twins(p, request, MeshOf({2, 3}), {.no_rule = no_rule});
    CHECK(twins.executor().decision().fallback == no_rule);
    const DistributedTensor held = twins[0];
    for (int step = 0; step < 10; ++step) {
      const std::vector<double> before = ValuesOf(held.pieces[0]);
      twins.Step();
      REQUIRE(twins[0].spec.layout == held.spec.layout);
      REQUIRE(twins.Agree());
      REQUIRE(ValuesOf(held.pieces[0]) != before);
    }
  }
}

TEST_CASE("A result in place is the caller's storage, whether or not it was resharded") {
  const Proving p;
  for (const bool no_rule : {false, true}) {
    Twins twins(p, RequestOf("add_", "f32[8,4]@S(0), f32[8,4]@S(1)"), MeshOf({4}),
                {.no_rule = no_rule});
    const DistributedTensor held = twins[0];
    const Execution execution = twins.Step();
    CHECK(twins.Agree());
    CHECK(execution.bytes == twins.executor().decision().cost.bytes);
    CHECK(twins[1].spec.layout == Layout{Placement::Shard(1)});
    for (int rank = 0; rank < 4; ++rank) {
      CHECK(execution.outputs[0]->pieces[rank].SharesStorage(held.pieces[rank]));
      CHECK(twins[0].pieces[rank].SharesStorage(held.pieces[rank]));
    }
  }
}

TEST_CASE("A tensor in place keeps its placement, or follows the rule's") {
  const Proving p;
  const Request request = RequestOf("add_", "f32[8,4]@R, f32[8,4]@S(0)");
  Twins kept(p, request, MeshOf({4}));
  CHECK(kept.Step().bytes > 0);
  CHECK(kept[0].spec.layout == Layout());
  CHECK(kept.Agree());

  Twins followed(p, request, MeshOf({4}), {.inplace = InPlace::kFollow});
  CHECK(followed.Step().bytes == 0);
  CHECK(followed[0].spec.layout == Layout{Placement::Shard(0)});
  CHECK(followed.Agree());
}

TEST_CASE("reshape_ and cast_ change the caller's tensor, in the storage that it has") {
  const Proving p;
  Twins reshaped(p, RequestOf("reshape_", "f32[2,3,4]@S(2), [-1, 4]"), MeshOf({2}));
  const Tensor piece = reshaped[0].pieces[1];
  reshaped.Step();
  CHECK(reshaped[0].spec.shape == Shape{6, 4});
  CHECK(reshaped[0].spec.layout == Layout{Placement::Shard(1)});
  CHECK(reshaped[0].pieces[1].shape() == Shape{6, 2});
  CHECK(reshaped[0].pieces[1].SharesStorage(piece));
  CHECK(reshaped.Agree());

  Twins cast(p, RequestOf("cast_", "f32[5,3]@P, int32"), MeshOf({2}));
  cast.Step();
  CHECK(cast[0].spec.dtype == DType::kInt32);
  CHECK(cast[0].pieces[1].dtype() == DType::kInt32);
  CHECK(cast.Agree());
}

TEST_CASE("The executor refuses tensors that are not those of its call") {
  const Proving p;
  Twins twins(p, RequestOf("mm", "f32[4,2]@S(0), f32[2,6]"), MeshOf({2}));
  const auto refusal = [&](absl::Span<DistributedTensor* const> inputs) {
    return std::string(twins.executor().Run(inputs).status().message());
  };
  CHECK(refusal({&twins[0]}) == "mm: expected 2 inputs, found 1");
  CHECK(refusal({&twins[0], nullptr}) == "mm: mat2: expected float32[2, 6] as [R], found None");
  CHECK(absl::StrContains(refusal({&twins[1], &twins[1]}), "self: expected float32[4, 2]"));
  twins[0].pieces.pop_back();
  CHECK(refusal({&twins[0], &twins[1]}) == "mm: self: expected 2 pieces, found 1");
}

}  // namespace
}  // namespace shardwise
