// What a step costs on a mesh, as the one number that the searches minimise.
#ifndef SHARDWISE_ENGINE_RESHARD_COST_MODEL_H_
#define SHARDWISE_ENGINE_RESHARD_COST_MODEL_H_

#include <array>
#include <cstdint>
#include <limits>

#include "engine/layout/layout.h"
#include "engine/reshard/reshard.h"

namespace shardwise {

// In bytes or, when the objective is seconds, in the time of one byte on the fastest axis. Every
// step adds kStepPrice, which is too small to outweigh a byte and so breaks ties.
using Price = double;

inline constexpr Price kStepPrice = 0x1p-12;
// An exchange loses a tie to a path of this many more steps.
inline constexpr int kExchangeHandicap = 3;
inline constexpr Price kNoPrice = std::numeric_limits<Price>::infinity();

// Less by more than rounding can explain: a quarter of the smallest true difference, which is a
// step, plus the last few bits of a large sum.
constexpr bool IsCheaper(Price a, Price b) { return a + (kStepPrice / 4 + a * 0x1p-50) < b; }

// The time of a collective over `axes`.
double StepSeconds(const Mesh& mesh, Collective collective, AxisSet axes, int64_t bytes);

class CostModel {
 public:
  // `mesh` must outlive it.
  CostModel(const Mesh& mesh, Objective objective, Features features = {});

  const Mesh& mesh() const { return mesh_; }
  // Whether a path may hold an exchange.
  bool exchanges() const { return exchanges_; }
  bool is_timed_on_cluster() const { return is_timed_on_cluster_; }
  // The axes of two or more ranks. Nothing moves along the others.
  AxisSet active_axes() const { return active_axes_; }
  // `layout` with R on the other axes.
  Layout ActivePart(Layout layout) const {
    const AxisSet idle = layout.AxesUnlike(Layout()) & ~active_axes_;
    return idle == 0 ? layout : layout.Without(idle);
  }
  // Whether searches on this mesh run to the end, and have no budget.
  bool is_exact() const { return Layout::CountAxes(active_axes_) <= kMaxExactAxes; }

  int64_t ranks(AxisSet axes) const { return groups_[axes].ranks; }
  // The share of a tensor that a rank holds when `axes` split it evenly.
  double share(AxisSet axes) const { return groups_[axes].share; }
  // The bandwidth that no step exceeds.
  double fastest() const { return fastest_; }
  // That of a step over `axes`: the largest of theirs. On a cluster it is the least that one has.
  Price latency(AxisSet axes) const { return groups_[axes].latency; }
  // No collective has less.
  Price least_latency() const { return least_latency_; }
  Price PriceOf(Collective collective, AxisSet axes, double bytes) const {
    if (is_timed_on_cluster_) return ClusterPrice(collective, axes, bytes);
    return groups_[axes].latency + bytes * groups_[axes].slowness + kStepPrice;
  }

 private:
  struct Group {
    int64_t ranks;
    double share;
    Price latency;
    double slowness;  // The price of a byte on the slowest of the axes; 1 or more.
  };

  Price ClusterPrice(Collective collective, AxisSet axes, double bytes) const;

  const Mesh& mesh_;
  bool exchanges_;
  bool is_timed_on_cluster_;
  double fastest_ = 0;
  AxisSet active_axes_ = 0;
  Price least_latency_ = kNoPrice;
  // Filled for the sets of the mesh's axes alone.
  std::array<Group, 1 << kMaxAxes> groups_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RESHARD_COST_MODEL_H_
