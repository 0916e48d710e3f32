#include "engine/plan/schedule.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "engine/plan/playback.h"
#include "engine/reshard/cost_model.h"

namespace shardwise {
namespace {

using Kind = Workload::Move::Kind;

constexpr int64_t kLargestBucket = int64_t{32} << 20;
// A bucket is copied once more, so it is also held to this part of the peak.
constexpr int64_t kBucketsInPeak = 32;
// A collective is small if its latency is over this share of its time.
constexpr double kSmallShare = 0.2;
// More in flight must save this share of the step to be worth its memory.
constexpr double kLeastGain = 0.001;

bool IsSmall(const Stage& stage, const Mesh& mesh) {
  const bool can_join = stage.collective == Collective::kAllGather ||
                        stage.collective == Collective::kReduceScatter ||
                        stage.collective == Collective::kAllReduce;
  return can_join && StepSeconds(mesh, stage.collective, stage.axes, 0) >
                         kSmallShare * StepSeconds(mesh, stage.collective, stage.axes, stage.bytes);
}

void Join(const Workload::Move& move, Transfer& bucket) {
  const bool is_second = bucket.moves.size() == 1;
  ReshardFootprint& sum = bucket.footprint;
  // The members' buffers are copied into one, and out of it.
  int64_t joined = 0;
  for (size_t i = 0; i < sum.stages.size(); ++i) {
    const Stage& added = move.footprint.stages[i];
    Stage& stage = sum.stages[i];
    joined = added.running + (is_second ? stage.running : 0);
    stage.bytes += added.bytes;
    stage.starting += added.starting + joined;
    stage.running += added.running;
  }
  sum.ending += move.footprint.ending + joined;
  sum.result += move.footprint.result;
  bucket.ready = std::max(bucket.ready, move.ready);
}

// One for each move that need not block, or for several in a bucket of at most `bucket_bytes`.
std::vector<Transfer> TransfersOf(const Workload& work, const Mesh& mesh, int64_t bucket_bytes) {
  std::vector<Transfer> transfers;
  std::map<std::vector<int>, size_t> open;  // By what the members have alike.
  for (int i = 0; i < work.moves.size(); ++i) {
    const Workload::Move& move = work.moves[i];
    if (move.kind == Kind::kBlocking) continue;
    std::vector<int> key = {static_cast<int>(move.kind), static_cast<int>(move.dtype)};
    bool is_small = move.kind == Kind::kGradient || move.ready == 0;
    for (const Stage& stage : move.footprint.stages) {
      key.insert(key.end(), {static_cast<int>(stage.collective), static_cast<int>(stage.axes)});
      is_small &= IsSmall(stage, mesh);
    }
    is_small &= move.footprint.most() <= bucket_bytes / 2;
    const auto found = is_small ? open.find(key) : open.end();
    if (found != open.end() &&
        transfers[found->second].footprint.most() + 2 * move.footprint.most() <= bucket_bytes) {
      Join(move, transfers[found->second]);
      transfers[found->second].moves.push_back(i);
      continue;
    }
    if (is_small) open[key] = transfers.size();
    transfers.push_back({.moves = {i}, .ready = move.ready, .footprint = move.footprint});
  }
  return transfers;
}

}  // namespace

void SchedulePlan(const Graph& graph, const PlanOptions& options, Plan& plan) {
  const Workload work = WorkloadOf(graph, plan, options);
  const int64_t limit = options.memory_limit.value_or(std::numeric_limits<int64_t>::max());
  const Playback serial = Play(work, plan, graph.mesh(), {});
  std::optional<Playback> best;
  // A step cannot end sooner than its compute does.
  const auto is_settled = [&] {
    return serial.peak_bytes > limit ||
           (best && best->seconds * (1 - kLeastGain) <= plan.totals.compute_seconds);
  };
  const int64_t bucket_bytes = std::min(kLargestBucket, serial.peak_bytes / kBucketsInPeak);
  // Buckets win a tie, as each call costs the host some time that is not counted.
  for (const int64_t bucket : {bucket_bytes, int64_t{0}}) {
    Overlap overlap = {.transfers = TransfersOf(work, graph.mesh(), bucket),
                       .limit = limit,
                       .serial_profile = serial.profile};
    int64_t largest = 0;
    for (const Transfer& each : overlap.transfers)
      largest = std::max(largest, each.footprint.most());
    for (const double depth : {0.25, 1.0, 2.0, 4.0, 16.0}) {
      if (is_settled()) break;
      overlap.window = static_cast<double>(largest) * depth;
      Playback played = Play(work, plan, graph.mesh(), overlap);
      const double to_beat = (best ? *best : serial).seconds * (1 - kLeastGain);
      if (played.peak_bytes <= limit && played.seconds < to_beat) best = std::move(played);
    }
  }
  const Playback& taken = best ? *best : serial;
  plan.schedule = taken.schedule;
  plan.memory = taken.memory;
  plan.peak_moment = taken.peak_moment;
  plan.at_peak = taken.at_peak;
  plan.totals.step_seconds = taken.seconds;
  plan.totals.peak_bytes = taken.peak_bytes;
  plan.totals.fits = taken.peak_bytes <= limit;
}

}  // namespace shardwise
