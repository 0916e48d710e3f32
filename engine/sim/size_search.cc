#include "engine/sim/size_search.h"

#include <algorithm>
#include <array>
#include <utility>

namespace shardwise {
namespace {

constexpr std::array<int64_t, 4> kPrimes = {2, 3, 5, 7};
// Only the largest sets are tried in twos and threes.
constexpr size_t kMostCombined = 10;

SizeSet Union(const SizeSet& a, const SizeSet& b) {
  SizeSet both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

class Descent {
 public:
  Descent(const SizeSearch& search, LoadFn load_of, double load, Sizes& sizes)
      : search_(search), load_of_(load_of), load_(load), sizes_(sizes) {}

  double Run() {
    while (load_ > search_.aim && Step()) {
    }
    return load_;
  }

 private:
  // A set is tried alone and in company before any smaller one, so that sizes fall evenly.
  bool Step() {
    const std::vector<SizeSet> classes = LargestFirst(search_.classes);
    const std::vector<SizeSet> factors = LargestFirst(search_.factors);
    for (size_t i = 0; i < classes.size(); ++i) {
      if (Lower(classes[i]) || LowerInCompany(classes[i], classes, i + 1, /*more=*/2)) return true;
    }
    for (size_t i = 0; i < factors.size(); ++i) {
      if (Lower(factors[i]) || LowerInCompany(factors[i], factors, i + 1, /*more=*/1)) return true;
    }
    return false;
  }

  // Lowers `set` with up to `more` of the sets from `first` on.
  bool LowerInCompany(const SizeSet& set, const std::vector<SizeSet>& sets, size_t first,
                      int more) {
    const size_t end = std::min(sets.size(), kMostCombined);
    for (size_t i = first; i < end; ++i) {
      if (Lower(Union(set, sets[i]))) return true;
    }
    for (size_t i = first; more > 1 && i < end; ++i) {
      if (LowerInCompany(Union(set, sets[i]), sets, i + 1, more - 1)) return true;
    }
    return false;
  }

  bool Lower(const SizeSet& set) {
    for (const int64_t prime : kPrimes) {
      const auto divides = [&](int i) { return sizes_[i] % prime == 0; };
      if (std::ranges::all_of(set, divides) && Try(set, prime, 0)) return true;
    }
    int64_t least = sizes_[set[0]];
    for (const int i : set) least = std::min(least, sizes_[i]);
    int64_t tried = 0;
    for (const int64_t divisor : search_.divisors) {
      const int64_t cut = std::max(least / 2 / divisor, int64_t{1}) * divisor;
      if (cut < least && std::exchange(tried, cut) != cut && Try(set, 1, cut)) return true;
    }
    return false;
  }

  bool Try(const SizeSet& set, int64_t divisor, int64_t cut) {
    if (++attempts_ > search_.attempts) return false;
    Sizes lower = sizes_;
    for (const int i : set) lower[i] = lower[i] / divisor - cut;
    const std::optional<double> load = load_of_(lower);
    if (!load || *load >= load_) return false;
    load_ = *load;
    sizes_ = std::move(lower);
    return true;
  }

  std::vector<SizeSet> LargestFirst(std::vector<SizeSet> sets) const {
    std::ranges::stable_sort(sets, std::greater(),
                             [&](const SizeSet& set) { return sizes_[set[0]]; });
    return sets;
  }

  const SizeSearch& search_;
  LoadFn load_of_;
  double load_;
  Sizes& sizes_;
  int64_t attempts_ = 0;
};

}  // namespace

double LowerSizes(const SizeSearch& search, LoadFn load_of, double load, Sizes& sizes) {
  return Descent(search, load_of, load, sizes).Run();
}

}  // namespace shardwise
