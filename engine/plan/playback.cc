#include "engine/plan/playback.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "engine/plan/range_max_tree.h"
#include "engine/reshard/cost_model.h"

namespace shardwise {
namespace {

using Kind = Workload::Move::Kind;
using Lane = Schedule::Lane;

// The memory that a rank holds, as it changes.
class Ledger {
 public:
  Ledger(const Workload& work, Playback& played)
      : work_(work), played_(played), lives_(work.blocks.size()) {
    played.profile.resize(work.moments.size());
    for (std::vector<int64_t>& of_kind : played.memory) of_kind.resize(work.moments.size());
  }

  void Take(int block) {
    held_[KindOf(block)] += work_.blocks[block].bytes;
    lives_[block].taken = ++changes_;
  }
  void Free(int block) {
    held_[KindOf(block)] -= work_.blocks[block].bytes;
    lives_[block].freed = ++changes_;
  }
  void AddBuffers(int64_t bytes) { buffers_ += bytes; }

  // For an instant, `surge` more is held on behalf of `block`.
  void Note(int moment, int64_t surge, int block) {
    auto held = held_;
    held[static_cast<int>(MemoryKind::kReshardBuffers)] += buffers_ + surge;
    const int64_t total = std::reduce(held.begin(), held.end());
    if (total <= played_.profile[moment]) return;
    played_.profile[moment] = total;
    for (size_t kind = 0; kind < held.size(); ++kind) played_.memory[kind][moment] = held[kind];
    if (total <= played_.peak_bytes) return;
    played_.peak_bytes = total;
    played_.peak_moment = moment;
    peak_change_ = changes_;
    peak_buffers_ = {work_.blocks[block].tensor, work_.blocks[block].layout,
                     MemoryKind::kReshardBuffers, buffers_ + surge};
  }

  void ListPeak() {
    if (peak_buffers_.bytes > 0) played_.at_peak.push_back(peak_buffers_);
    for (size_t block = 0; block < lives_.size(); ++block) {
      const auto [taken, freed] = lives_[block];
      if (taken <= peak_change_ && peak_change_ < freed)
        played_.at_peak.push_back(work_.blocks[block]);
    }
    std::ranges::stable_sort(played_.at_peak, std::greater<>(), &Holding::bytes);
  }

 private:
  struct Life {
    int64_t taken = std::numeric_limits<int64_t>::max();
    int64_t freed = std::numeric_limits<int64_t>::max();
  };

  int KindOf(int block) const { return static_cast<int>(work_.blocks[block].kind); }

  const Workload& work_;
  Playback& played_;
  std::array<int64_t, kMemoryKindNames.size()> held_ = {};
  int64_t buffers_ = 0;  // Of the collectives that are running.
  int64_t changes_ = 0;
  int64_t peak_change_ = 0;
  Holding peak_buffers_;
  std::vector<Life> lives_;  // By block, the changes that take it and free it.
};

class Player {
 public:
  Player(const Workload& work, const Plan& plan, const Mesh& mesh, const Overlap& overlap)
      : work_(work),
        plan_(plan),
        mesh_(mesh),
        overlap_(overlap),
        ledger_(work, played_),
        job_of_(work.moves.size()),
        ready_at_(work.moments.size()) {
    if (!overlap.transfers.empty()) promised_.emplace(overlap.serial_profile);
    jobs_.reserve(overlap.transfers.size());
    for (const Transfer& transfer : overlap.transfers) {
      Job& job = jobs_.emplace_back(transfer.moves, &transfer.footprint);
      for (const int move : job.moves) job_of_[move] = &job;
      ready_at_[transfer.ready].push_back(&job);
      // A bucket holds its members from the first one's node to the last one's, whatever else fits.
      if (job.moves.size() > 1) promised_->Add({FirstNode(job), LastNode(job) + 1}, job.most());
    }
  }

  Playback Run() && {
    for (const int block : work_.inputs) ledger_.Take(block);
    for (; moment_ < work_.moments.size(); ++moment_) {
      if (!work_.blocks.empty()) ledger_.Note(moment_, 0, 0);
      TendTransfers();
      RunMoment(work_.moments[moment_]);
    }
    played_.seconds = now_;
    ledger_.ListPeak();
    return std::move(played_);
  }

 private:
  struct Job {
    Job(absl::Span<const int> moves, const ReshardFootprint* footprint)
        : moves(moves), footprint(footprint) {}

    int64_t most() const { return footprint->most(); }
    bool is_done() const { return started > footprint->stages.size(); }

    absl::Span<const int> moves;
    const ReshardFootprint* footprint;
    size_t started = 0;  // Stages.
    double ends_at = 0;  // The last of those.
    bool is_prefetched = false;
    std::optional<int> number;  // In the schedule.
  };

  int FirstNode(const Job& job) const { return work_.moves[job.moves.front()].member.node; }
  int LastNode(const Job& job) const { return work_.moves[job.moves.back()].member.node; }
  bool IsGradient(const Job& job) const {
    return work_.moves[job.moves[0]].kind == Kind::kGradient;
  }
  bool is_last_moment() const { return moment_ == plan_.nodes.size(); }

  Lane LaneOf(AxisSet axes) const {
    return mesh_.CrossesHosts(axes) ? Lane::kBetweenHosts : Lane::kWithinHost;
  }
  double& FreeAt(AxisSet axes) { return free_at_[static_cast<int>(LaneOf(axes))]; }

  // Returns when it ends.
  double Send(Collective collective, AxisSet axes, int64_t bytes) {
    const double start = std::max(now_, FreeAt(axes));
    FreeAt(axes) = start + StepSeconds(mesh_, collective, axes, bytes);
    played_.schedule.timeline.push_back({LaneOf(axes), collective, start, FreeAt(axes)});
    return FreeAt(axes);
  }

  void Compute(double seconds) {
    std::vector<Schedule::Span>& timeline = played_.schedule.timeline;
    if (seconds == 0) return;
    if (!computing_ || timeline[*computing_].end != now_) {
      computing_ = timeline.size();
      timeline.push_back({.start = now_});
    }
    timeline[*computing_].end = now_ += seconds;
  }

  // Waits for the stage that runs, and starts the next or makes the results.
  void Step(Job& job) {
    const auto& stages = job.footprint->stages;
    const int result = work_.moves[job.moves[0]].result;
    if (job.started > 0) {
      now_ = std::max(now_, job.ends_at);
      ledger_.AddBuffers(-stages[job.started - 1].running);
    }
    for (const int move : job.started == 0 ? job.moves : absl::Span<const int>()) {
      if (work_.moves[move].given) ledger_.Free(*work_.moves[move].given);
    }
    if (job.started++ < stages.size()) {
      const Stage& stage = stages[job.started - 1];
      ledger_.Note(moment_, stage.starting, result);
      ledger_.AddBuffers(stage.running);
      job.ends_at = Send(stage.collective, stage.axes, stage.bytes);
      return;
    }
    ledger_.Note(moment_, job.footprint->ending, result);
    for (const int move : job.moves) {
      if (!work_.moves[move].frees_result) ledger_.Take(work_.moves[move].result);
    }
  }

  // The same, as an action of the schedule.
  void Advance(Job& job) {
    Schedule& schedule = played_.schedule;
    if (!job.number) {
      job.number = static_cast<int>(schedule.transfers.size());
      std::vector<Schedule::Member>& members = schedule.transfers.emplace_back();
      for (const int move : job.moves) members.push_back(work_.moves[move].member);
      if (IsGradient(job)) reducing_bytes_ += job.most();
      running_.push_back(&job);
    }
    schedule.actions.push_back({moment_, *job.number});
    Step(job);
    if (!job.is_done()) return;
    if (IsGradient(job)) reducing_bytes_ -= job.most();
    std::erase(running_, &job);
  }

  void Complete(Job& job) {
    while (!job.is_done()) Advance(job);
  }

  void TendTransfers() {
    for (Job* job : std::vector(running_)) {
      if (job->ends_at <= now_) Advance(*job);
    }
    for (Job* job : ready_at_[moment_]) {
      IsGradient(*job) ? Advance(*job) : void(waiting_.insert(job));
    }
    for (const int move : work_.moments[moment_].before) {
      Job* job = job_of_[move];
      if (job == nullptr) continue;
      waiting_.erase(job);
      if (job->started > 0 || job->moves.size() > 1) Complete(*job);
      if (std::exchange(job->is_prefetched, false)) prefetched_bytes_ -= job->most();
    }
    MakeRoom();
    while (!waiting_.empty() && Prefetch(**waiting_.begin())) waiting_.erase(waiting_.begin());
  }

  // Waits for the oldest gradients, until the others may stay in flight.
  void MakeRoom() {
    for (Job* job : reducing_bytes_ > 0 ? running_ : std::vector<Job*>()) {
      if (!IsGradient(*job)) continue;
      const bool is_alone = reducing_bytes_ == job->most();
      const bool has_room =
          (is_alone || static_cast<double>(reducing_bytes_) <= overlap_.window) &&
          promised_->Most({moment_, moment_ + 1}) <= overlap_.limit - reducing_bytes_;
      if (has_room && !is_last_moment()) return;
      Complete(*job);
    }
  }

  // Starts it if its link would stand idle, and there is room until its node runs.
  bool Prefetch(Job& job) {
    const AxisSet axes = job.footprint->stages[0].axes;
    if (FreeAt(axes) > now_ + plan_.nodes[moment_].compute_seconds || Needs(LaneOf(axes)))
      return false;
    if (prefetched_bytes_ > 0 &&
        static_cast<double>(prefetched_bytes_ + job.most()) > overlap_.window) {
      return false;
    }
    const Lifetime wait = {moment_, FirstNode(job)};
    if (promised_->Most(wait) > overlap_.limit - job.most() - reducing_bytes_) return false;
    promised_->Add(wait, job.most());
    prefetched_bytes_ += job.most();
    job.is_prefetched = true;
    Advance(job);
    return true;
  }

  // Whether this moment's node is about to wait for a collective on that link.
  bool Needs(Lane lane) const {
    return std::ranges::any_of(work_.moments[moment_].before, [&](int move) {
      const auto is_on_lane = [&](const Stage& stage) { return LaneOf(stage.axes) == lane; };
      return (job_of_[move] == nullptr || !job_of_[move]->is_done()) &&
             std::ranges::any_of(work_.moves[move].footprint.stages, is_on_lane);
    });
  }

  void Block(const int& move) {
    Job job({&move, 1}, &work_.moves[move].footprint);
    while (!job.is_done()) Step(job);
  }

  void RunMoment(const Workload::Moment& moment) {
    for (const int& move : moment.before) {
      if (job_of_[move] == nullptr || !job_of_[move]->is_done()) Block(move);
    }
    if (is_last_moment()) return;
    const PlannedNode& node = plan_.nodes[moment_];
    for (const int block : moment.made) ledger_.Take(block);
    if (!moment.made.empty()) ledger_.Note(moment_, node.scratch_bytes, moment.made[0]);
    Compute(node.compute_seconds);
    for (const auto& [collective, axes, cost] : node.decision.collectives) {
      now_ = Send(collective, axes, cost.bytes);
    }
    for (const int block : moment.freed) ledger_.Free(block);
    for (const int& move : moment.after) {
      if (job_of_[move] == nullptr) Block(move);
    }
  }

  const Workload& work_;
  const Plan& plan_;
  const Mesh& mesh_;
  const Overlap& overlap_;
  Playback played_;
  Ledger ledger_;
  std::optional<RangeMaxTree> promised_;  // The serial profile, with what prefetches add.

  std::vector<Job> jobs_;                    // In the order of their first nodes.
  std::vector<Job*> job_of_;                 // By move; null for one that blocks.
  std::vector<std::vector<Job*>> ready_at_;  // By moment.
  std::set<Job*> waiting_;                   // The prefetches that could start.
  std::vector<Job*> running_;                // The oldest first.
  int64_t prefetched_bytes_ = 0;
  int64_t reducing_bytes_ = 0;

  int moment_ = 0;
  double now_ = 0;
  std::array<double, 3> free_at_ = {};  // By lane.
  std::optional<size_t> computing_;     // The newest span of compute.
};

}  // namespace

Playback Play(const Workload& work, const Plan& plan, const Mesh& mesh, const Overlap& overlap) {
  return Player(work, plan, mesh, overlap).Run();
}

}  // namespace shardwise
