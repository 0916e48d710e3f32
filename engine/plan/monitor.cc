#include "engine/plan/monitor.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"

namespace shardwise {
namespace {

// Too short for a person to notice, and long beside a callback that must wait for Python's lock.
constexpr double kSecondsBetweenReports = 0.05;

// About what a step takes. It need not be right: it only scales the search's patience.
constexpr double kSecondsPerStep = 1e-5;

// Enough to set up a graph of thousands of nodes on a few axes.
constexpr double kLeastSeconds = 0.5;

}  // namespace

double SearchMonitor::Elapsed() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
}

double SearchMonitor::Spent() const {
  return options_.work_limit ? static_cast<double>(steps_) * kSecondsPerStep : Elapsed();
}

double SearchMonitor::Left() const {
  const double limit = options_.work_limit
                           ? static_cast<double>(*options_.work_limit) * kSecondsPerStep
                           : Deadline();
  return std::max(0.0, std::min(limit * Share(), part_ends_at_.value_or(limit)) - Spent());
}

void SearchMonitor::Poll(double now) {
  if (!options_.on_progress || now < report_at_ || std::this_thread::get_id() != caller_ ||
      control_ == PlanControl::kCancel) {
    return;
  }
  std::unique_lock lock(mutex_);
  const PlanProgress progress = {now, progress_.cost, progress_.lower_bound};
  report_at_ = now + kSecondsBetweenReports;
  lock.unlock();
  const absl::StatusOr<PlanControl> wish =
      Contained("the progress callback",
                [&]() -> absl::StatusOr<PlanControl> { return options_.on_progress(progress); });
  control_ = std::max(control_.load(), wish.value_or(PlanControl::kCancel));
  if (control_ != PlanControl::kCancel) return;
  cancellation_ = wish.ok() ? absl::CancelledError("the search was cancelled") : wish.status();
}

bool SearchMonitor::ShouldStop() {
  const double now = Elapsed();
  Poll(now);
  return control_ != PlanControl::kContinue || now >= Deadline() * Share() ||
         (options_.work_limit &&
          static_cast<double>(++steps_) > static_cast<double>(*options_.work_limit) * Share()) ||
         (part_ends_at_ && Spent() >= *part_ends_at_);
}

bool SearchMonitor::IsLate() const {
  return !options_.work_limit && Elapsed() > std::max(Deadline(), kLeastSeconds);
}

void SearchMonitor::OutsidePart(absl::FunctionRef<void()> work) {
  if (is_part_strict_) return work();
  const double started = Spent();
  const std::optional<double> ends_at = std::exchange(part_ends_at_, std::nullopt);
  work();
  if (ends_at) part_ends_at_ = *ends_at + Spent() - started;
}

bool SearchMonitor::IsCancelled() {
  if (options_.on_progress) Poll(Elapsed());
  return control_ == PlanControl::kCancel;
}

absl::Status SearchMonitor::Check() { return IsCancelled() ? cancellation_ : absl::OkStatus(); }

absl::Status SearchMonitor::Finish() {
  report_at_ = 0;
  return Check();
}

void SearchMonitor::Record(std::optional<double> cost, double lower_bound) {
  if (part_ends_at_) return;
  const std::scoped_lock lock(mutex_);
  // A caller may be waiting for any plan that fits.
  if (cost && !progress_.cost) report_at_ = 0;
  // The plan of a preliminary search stands until a better one is found.
  if (had_preliminary_ && progress_.cost && cost.value_or(*progress_.cost) >= *progress_.cost) {
    cost = progress_.cost;
  }
  had_preliminary_ |= preliminary_share_.has_value();
  progress_ = {.cost = cost, .lower_bound = preliminary_share_ ? 0 : lower_bound};
}

}  // namespace shardwise
