// Says when the planning of one graph must end, and tells the caller how it goes.
#ifndef SHARDWISE_ENGINE_PLAN_MONITOR_H_
#define SHARDWISE_ENGINE_PLAN_MONITOR_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "engine/plan/options.h"

namespace shardwise {

// Any thread may use it. It calls PlanOptions::on_progress only on the thread that made it, and
// only from within the methods that poll.
class SearchMonitor {
 public:
  // The clock starts now. `options` must outlive it.
  explicit SearchMonitor(const PlanOptions& options) : options_(options) {}

  // Polls, and counts a step of work. Once true it stays true.
  bool ShouldStop();
  // Whether what remains to be done for any answer should be done the quickest way. It leaves time
  // for a usual graph however short the limit is, and never says so under a work limit.
  bool IsLate() const;
  // Polls. Once it is true no result is wanted, so work may end with any.
  bool IsCancelled();
  // Polls, and gives the error that ends cancelled work. For the thread that made it.
  absl::Status Check();
  // The same, but it reports whether or not a report is due.
  absl::Status Finish();

  // While it is on, the search is one over only some of the plans: it has this share of each limit,
  // and its bounds are not reported. ShouldStop starts afresh once it is off.
  void SetPreliminary(std::optional<double> share) { preliminary_share_ = share; }

  // In between, the search is one of several: it has this share of what is left, and its costs,
  // which may be weighted, are not reported. ShouldStop starts afresh at the end.
  // Unless it `is_strict`, it is not charged for OutsidePart.
  void BeginPart(double share, bool is_strict = false) {
    part_ends_at_ = Spent() + share * Left();
    is_part_strict_ = is_strict;
  }
  void EndPart() { part_ends_at_.reset(); }
  // Does work that later parts gain from too, so that it is not this one's to stop or to pay for.
  void OutsidePart(absl::FunctionRef<void()> work);

  // Ends the search so much sooner, to leave time for the plan to be made.
  void Reserve(double seconds) { reserved_ = std::min(seconds, options_.time_limit_seconds / 4); }

  void Record(std::optional<double> cost, double lower_bound);

  // Seconds for a search to schedule itself by. Under a work limit they are reckoned from the
  // steps, so that the clock decides nothing.
  double Spent() const;
  double Left() const;

 private:
  double Elapsed() const;
  double Deadline() const { return options_.time_limit_seconds - reserved_; }
  double Share() const { return preliminary_share_.value_or(1); }
  void Poll(double now);

  const PlanOptions& options_;
  const std::thread::id caller_ = std::this_thread::get_id();
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::atomic<int64_t> steps_ = 0;
  std::atomic<double> report_at_ = 0;
  std::atomic<PlanControl> control_ = PlanControl::kContinue;
  double reserved_ = 0;
  std::optional<double> preliminary_share_;
  std::optional<double> part_ends_at_;  // As Spent counts.
  bool is_part_strict_ = false;
  absl::Status cancellation_;
  std::mutex mutex_;
  PlanProgress progress_;         // Under mutex_.
  bool had_preliminary_ = false;  // Too.
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_MONITOR_H_
