#include "engine/optimise/elimination.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <queue>
#include <ranges>
#include <utility>

namespace shardwise::optimise {
namespace {

constexpr int kKept = -1;
constexpr int kUnranked = -2;

// What handling a variable takes, in steps of the inner loop.
constexpr double kOverhead = 2000;

}  // namespace

std::vector<Change> Eliminator::Solve(const std::vector<Choice>& choices, const Assignment& present,
                                      double budget, const ShouldStop& should_stop) {
  Connect(choices);
  Order(budget);
  // No part of a better assignment can cost more than the whole of the present one.
  const double cutoff = Fill(choices, present) * (1 + 1e-9);
  for (const Choice& choice : choices) index_[choice.variable] = -1;
  for (const int i : order_) {
    if (should_stop()) return {};
    Eliminate(i, cutoff);
  }
  std::vector<Change> changes;
  for (const int i : std::views::reverse(order_)) {
    Pick(i);
    if (buckets_[i].pick == 0) continue;
    changes.push_back(
        {.variable = choices[i].variable, .value = choices[i].values[buckets_[i].pick]});
  }
  return changes;
}

void Eliminator::Connect(const std::vector<Choice>& choices) {
  count_ = static_cast<int>(choices.size());
  if (std::ssize(buckets_) < count_) buckets_.resize(count_);
  for (int i = 0; i < count_; ++i) index_[choices[i].variable] = i;
  for (int i = 0; i < count_; ++i) {
    Bucket& bucket = buckets_[i];
    bucket.size = static_cast<int>(choices[i].values.size());
    bucket.rank = kUnranked;
    bucket.costs = choices[i].costs;
    bucket.factors.clear();
    bucket.neighbours.clear();
    for (const Arc& arc : network_.variables[choices[i].variable].arcs) {
      if (index_[arc.to] >= 0) bucket.neighbours.push_back(index_[arc.to]);
    }
    std::ranges::sort(bucket.neighbours);
  }
  work_ += kOverhead * count_;
}

// Ranks the choices, lightest first, and leaves each with the neighbours that outlast it.
void Eliminator::Order(double budget) {
  using Entry = std::pair<double, int>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
  for (int i = 0; i < count_; ++i) queue.emplace(Weigh(i), i);
  order_.clear();
  while (!queue.empty()) {
    auto [weight, i] = queue.top();
    queue.pop();
    if (buckets_[i].rank != kUnranked || weight != buckets_[i].weight) continue;
    const bool affordable = weight <= budget || buckets_[i].neighbours.size() <= 1;
    if (affordable) {
      buckets_[i].rank = static_cast<int>(order_.size());
      order_.push_back(i);
    } else {
      i = std::ranges::max(buckets_[i].neighbours, {},
                           [&](int j) { return buckets_[j].neighbours.size(); });
      buckets_[i].rank = kKept;
    }
    Detach(i, affordable);
    for (const int j : buckets_[i].neighbours) queue.emplace(Weigh(j), j);
  }
  for (const int i : order_) {
    std::vector<int>& scope = buckets_[i].neighbours;
    std::erase_if(scope, [&](int j) { return buckets_[j].rank == kKept; });
    std::ranges::sort(scope, {}, [&](int j) { return buckets_[j].rank; });
  }
}

double Eliminator::Weigh(int i) {
  constexpr int kEnough = 40;  // So many neighbours are past any budget, and a hub has thousands.
  double weight = buckets_[i].size;
  for (const int j : buckets_[i].neighbours | std::views::take(kEnough)) weight *= buckets_[j].size;
  return buckets_[i].weight = weight;
}

void Eliminator::Detach(int i, bool join_neighbours) {
  for (const int j : buckets_[i].neighbours) {
    std::vector<int>& neighbours = buckets_[j].neighbours;
    if (join_neighbours) {
      merged_.clear();
      std::ranges::set_union(neighbours, buckets_[i].neighbours, std::back_inserter(merged_));
      neighbours.swap(merged_);
    }
    std::erase_if(neighbours, [&](int k) { return k == i || k == j; });
  }
}

// Puts each edge in a bucket, with no cost negative. Returns what the present values then cost.
double Eliminator::Fill(const std::vector<Choice>& choices, const Assignment& present) {
  scopes_.clear();
  arena_.clear();
  double total = 0;
  for (const int i : order_) {
    Bucket& bucket = buckets_[i];
    const std::vector<int>& values = choices[i].values;
    for (const auto& [to, table] : network_.variables[choices[i].variable].arcs) {
      const int j = index_[to];
      if (j < 0 || buckets_[j].rank == kKept) {
        const std::span<const double> row = table->transposed->Row(present[to]);
        for (int k = 0; k < bucket.size; ++k) {
          bucket.costs[k] += std::min(row[values[k]], kProhibitive);
        }
      } else if (buckets_[j].rank > bucket.rank) {
        merged_ = {i, j};
        double* out = AddFactor(merged_);
        for (const int value : values) {
          const std::span<const double> row = table->Row(value);
          for (const int other : choices[j].values) *out++ = std::min(row[other], kProhibitive);
        }
        total += arena_[bucket.factors.back().costs];
      }
    }
    const double least = std::ranges::min(bucket.costs);
    for (double& cost : bucket.costs) cost -= least;
    total += bucket.costs[0];
  }
  return total;
}

// Makes room for a factor, all infinite, in the bucket of the first of `scope`.
double* Eliminator::AddFactor(const std::vector<int>& scope) {
  const Factor factor{
      .scope = scopes_.size(), .arity = static_cast<int>(scope.size()), .costs = arena_.size()};
  size_t size = 1;
  for (const int j : scope) size *= buckets_[j].size;
  scopes_.insert(scopes_.end(), scope.begin(), scope.end());
  arena_.resize(arena_.size() + size, kInfinity);
  buckets_[scope.front()].factors.push_back(factor);
  work_ += 2 * static_cast<double>(size);
  return &arena_[factor.costs];
}

// Replaces a bucket by a factor over its neighbours: its least cost for each of their values.
void Eliminator::Eliminate(int i, double cutoff) {
  Bucket& bucket = buckets_[i];
  std::erase_if(bucket.factors, [&](const Factor& factor) {
    if (factor.arity == 1) AddTo(bucket.costs, std::span(arena_).subspan(factor.costs));
    return factor.arity == 1;
  });
  if (bucket.neighbours.empty()) return;
  double* out = AddFactor(bucket.neighbours);
  const size_t width = buckets_[bucket.neighbours.back()].size;
  OpenCursors(bucket);
  do {
    Minimise(bucket, cutoff, {out, width});
    out += width;
  } while (Advance(bucket.neighbours));
}

void Eliminator::OpenCursors(const Bucket& bucket) {
  const std::vector<int>& scope = bucket.neighbours;
  digits_.assign(scope.size() - 1, 0);
  strides_.assign(scope.size() * bucket.factors.size(), 0);
  cursors_.clear();
  for (const Factor& factor : bucket.factors) {
    Cursor cursor{.costs = &arena_[factor.costs], .strides = cursors_.size() * scope.size()};
    size_t stride = 1;
    for (int k = factor.arity - 1; k > 0; --k) {
      const int j = scopes_[factor.scope + k];
      strides_[cursor.strides + (std::ranges::find(scope, j) - scope.begin())] = stride;
      stride *= buckets_[j].size;
    }
    cursor.first_stride = stride;
    cursor.has_last = scopes_[factor.scope + factor.arity - 1] == scope.back();
    cursors_.push_back(cursor);
  }
  std::ranges::sort(cursors_, {}, [](const Cursor& c) { return std::pair(c.has_last, c.strides); });
}

// Lowers `out`, which runs over the last neighbour's values, to the least cost of the bucket.
// The cursors that run over them too come last, and there is one at least.
void Eliminator::Minimise(const Bucket& bucket, double cutoff, std::span<double> out) {
  size_t steps = 0;
  for (int value = 0; value < bucket.size; ++value) {
    const auto row_of = [&](const Cursor& c) { return c.costs + (value * c.first_stride); };
    double offset = bucket.costs[value];
    auto cursor = cursors_.begin();
    for (; !cursor->has_last; ++cursor) offset += *row_of(*cursor);
    steps += 4;
    if (offset > cutoff) continue;
    std::span<const double> row(row_of(*cursor), out.size());
    if (++cursor != cursors_.end()) {
      sum_.assign(row.begin(), row.end());
      for (; cursor != cursors_.end(); ++cursor) AddTo(sum_, {row_of(*cursor), out.size()});
      row = sum_;
    }
    LowerTo(out, offset, row);
    steps += out.size() + 8;
  }
  work_ += static_cast<double>(steps);
}

// Moves the cursors to the next values of all of `scope` but its last. False after the final ones.
bool Eliminator::Advance(const std::vector<int>& scope) {
  for (int k = static_cast<int>(digits_.size()) - 1; k >= 0; --k) {
    if (digits_[k] + 1 < buckets_[scope[k]].size) {
      ++digits_[k];
      for (Cursor& cursor : cursors_) cursor.costs += strides_[cursor.strides + k];
      return true;
    }
    for (Cursor& cursor : cursors_) cursor.costs -= digits_[k] * strides_[cursor.strides + k];
    digits_[k] = 0;
  }
  return false;
}

// Picks the best value of a choice, once all that outlast it have theirs.
void Eliminator::Pick(int i) {
  Bucket& bucket = buckets_[i];
  for (const Factor& factor : bucket.factors) {
    size_t position = factor.costs;
    size_t stride = 1;
    for (int k = factor.arity - 1; k > 0; --k) {
      const Bucket& other = buckets_[scopes_[factor.scope + k]];
      position += other.pick * stride;
      stride *= other.size;
    }
    for (int value = 0; value < bucket.size; ++value) {
      bucket.costs[value] += arena_[position + (value * stride)];
    }
  }
  bucket.pick = ArgMin(bucket.costs);
}

}  // namespace shardwise::optimise
