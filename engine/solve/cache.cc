#include "engine/solve/cache.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>
#include <thread>
#include <utility>

#include "engine/base/status.h"
#include "engine/solve/cache_key.h"

namespace shardwise {
namespace {

constexpr int kShares = 32;
constexpr int kMostDecisions = 1 << 20;
// A decision's memory goes with its key's length, so a share's keys are bounded too.
constexpr size_t kWordsPerDecision = 64;

absl::StatusOr<std::shared_ptr<const Decision>> SolveAfresh(Call&& call, const Mesh& mesh,
                                                            const SolveOptions& options) {
  ASSIGN_OR_RETURN(Decision decision, Solve(std::move(call), mesh, options));
  return std::make_shared<const Decision>(std::move(decision));
}

}  // namespace

class DecisionCache::Share {
 public:
  struct Entry {
    uint64_t hash = 0;
    std::vector<uint64_t> key;
    std::shared_ptr<const Decision> decision;
  };

  // The entry of `key`, or the free one where it belongs.
  Entry& Find(uint64_t hash, absl::Span<const uint64_t> key) {
    for (size_t at = hash;; ++at) {
      Entry& entry = table_[at & (table_.size() - 1)];
      if (entry.decision == nullptr || (entry.hash == hash && key == entry.key)) return entry;
    }
  }

  void Insert(Entry entry, size_t capacity) {
    if (entry.key.size() > capacity * kWordsPerDecision) return;
    if (count_ == capacity || words_ + entry.key.size() > capacity * kWordsPerDecision) Clear();
    if (count_ == 0) table_.resize(std::bit_ceil(2 * capacity));
    Entry& place = Find(entry.hash, entry.key);
    if (place.decision != nullptr) return;
    ++count_;
    words_ += entry.key.size();
    place = std::move(entry);
  }

  void Clear() {
    table_.assign(1, {});
    count_ = words_ = 0;
  }

  std::atomic<std::thread::id> owner;
  // Other threads read `owner` as they look for their own share, so it has a line to itself.
  alignas(128) std::mutex mutex;
  CacheKey scratch;

 private:
  std::vector<Entry> table_ = std::vector<Entry>(1);
  size_t count_ = 0;
  size_t words_ = 0;
};

DecisionCache::DecisionCache(int capacity)
    : capacity_(std::min(capacity, kMostDecisions)), shares_(capacity > 0 ? kShares : 0) {}

DecisionCache::~DecisionCache() = default;

DecisionCache::Share& DecisionCache::OwnShare() {
  const std::thread::id self = std::this_thread::get_id();
  for (Share& share : shares_) {
    std::thread::id owner = share.owner.load(std::memory_order_relaxed);
    if (owner == self) return share;
    if (owner == std::thread::id() && share.owner.compare_exchange_strong(owner, self))
      return share;
  }
  return shares_[std::hash<std::thread::id>()(self) % kShares];
}

template <typename Question, typename Miss>
absl::StatusOr<std::shared_ptr<const Decision>> DecisionCache::LookUp(const Question& question,
                                                                      const Mesh& mesh,
                                                                      const SolveOptions& options,
                                                                      Miss miss) {
  if (shares_.empty()) return miss();
  Share& share = OwnShare();
  std::unique_lock lock(share.mutex);
  share.scratch.Write(question, mesh, options);
  const uint64_t hash = share.scratch.Hash();
  const absl::Span<const uint64_t> key = share.scratch.words();
  if (const Share::Entry& hit = share.Find(hash, key); hit.decision != nullptr) return hit.decision;

  Share::Entry entry = {hash, {key.begin(), key.end()}};
  // A user's rule may be slow, or ask this engine a question of its own.
  lock.unlock();
  ASSIGN_OR_RETURN(std::shared_ptr<const Decision> decision, miss());
  entry.decision = decision;
  lock.lock();
  share.Insert(std::move(entry), capacity_);
  return decision;
}

absl::StatusOr<std::shared_ptr<const Decision>> DecisionCache::Solve(const Registry& registry,
                                                                     const Request& request,
                                                                     const Mesh& mesh,
                                                                     const SolveOptions& options) {
  return LookUp(request, mesh, options, [&]() -> absl::StatusOr<std::shared_ptr<const Decision>> {
    ASSIGN_OR_RETURN(Call call, registry.Bind(request));
    return SolveAfresh(std::move(call), mesh, options);
  });
}

absl::StatusOr<std::shared_ptr<const Decision>> DecisionCache::Solve(Call&& call, const Mesh& mesh,
                                                                     const SolveOptions& options) {
  const auto miss = [&] { return SolveAfresh(std::move(call), mesh, options); };
  // An entry's rows depend on the call that it is part of.
  return call.is_entry() ? miss() : LookUp(call, mesh, options, miss);
}

void DecisionCache::Clear() {
  for (Share& share : shares_) {
    const std::scoped_lock lock(share.mutex);
    share.Clear();
  }
}

}  // namespace shardwise
