// Pairwise cost tables. Model graphs repeat their layers, so each distinct table is stored once
// and each operation on it is done once.

#ifndef SHARDWISE_ENGINE_OPTIMISE_TABLE_H_
#define SHARDWISE_ENGINE_OPTIMISE_TABLE_H_

#include <cstddef>
#include <deque>
#include <limits>
#include <map>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace shardwise::optimise {

// The cost of what is forbidden.
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Sums and differences of integers below this are exact in a double.
inline constexpr double kExactBelow = 0x1p52;

struct Table {
  int rows = 0;
  int columns = 0;
  std::vector<double> costs;  // Row by row; none negative.

  // TablePool fills in the rest.
  const Table* transposed = nullptr;
  std::vector<int> cheapest_column;  // Of each row.
  double dearest_allowed = 0;
  bool functional = false;  // No row allows more than one column.
  bool separable = false;   // Each cost is a row's share plus a column's share.

  std::span<const double> Row(int row) const {
    return {costs.data() + (static_cast<size_t>(row) * columns), static_cast<size_t>(columns)};
  }
  double At(int row, int column) const { return Row(row)[column]; }
  double RowMinimum(int row) const { return At(row, cheapest_column[row]); }
};

// Owns tables, which stay at their addresses for as long as it lives, even if it is moved.
class TablePool {
 public:
  // The table with these costs. It must have at least one row and one column.
  const Table* Intern(int rows, int columns, std::vector<double> costs);

  // The table whose i-th row is row `rows[i]` of `table`.
  const Table* SelectRows(const Table* table, const std::vector<int>& rows);

  // The sum of two tables of one shape.
  const Table* Sum(const Table* a, const Table* b);

 private:
  Table* Store(int rows, int columns, std::vector<double> costs);

  std::deque<Table> tables_;
  std::unordered_multimap<size_t, const Table*> by_hash_;
  std::map<std::pair<const Table*, std::vector<int>>, const Table*> selections_;
  std::map<std::pair<const Table*, const Table*>, const Table*> sums_;
};

// For each column, the least over the rows of their offset plus their cost.
void LeastOfColumns(const Table& table, std::span<const double> offsets, std::span<double> out);

// The inner loop of every search: out[i] = min(out[i], offset + row[i]).
inline void LowerTo(std::span<double> out, double offset, std::span<const double> row) {
  for (size_t i = 0; i < out.size(); ++i) {
    const double candidate = offset + row[i];
    out[i] = out[i] < candidate ? out[i] : candidate;  // In this form it vectorises.
  }
}

// out[i] += row[i].
inline void AddTo(std::span<double> out, std::span<const double> row) {
  for (size_t i = 0; i < out.size(); ++i) out[i] += row[i];
}

// Each of `values`, times `factor`.
inline std::vector<double> Times(std::vector<double> values, double factor) {
  for (double& value : values) value *= factor;
  return values;
}

// The index of the first least value.
inline int ArgMin(std::span<const double> values) {
  size_t best = 0;
  for (size_t i = 1; i < values.size(); ++i) {
    if (values[i] < values[best]) best = i;
  }
  return static_cast<int>(best);
}

// The values at `indices`, in that order.
template <typename T>
std::vector<T> Select(const std::vector<T>& values, const std::vector<int>& indices) {
  std::vector<T> selected;
  selected.reserve(indices.size());
  for (const int index : indices) selected.push_back(values[index]);
  return selected;
}

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_TABLE_H_
