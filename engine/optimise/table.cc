#include "engine/optimise/table.h"

#include <algorithm>
#include <functional>
#include <string_view>

namespace shardwise::optimise {
namespace {

constexpr size_t kBlock = 8;

size_t Hash(const std::vector<double>& costs) {
  const std::string_view bytes(reinterpret_cast<const char*>(costs.data()),
                               costs.size() * sizeof(double));
  return std::hash<std::string_view>()(bytes);
}

bool IsSeparable(const Table& table) {
  for (int row = 0; row < table.rows; ++row) {
    for (int column = 0; column < table.columns; ++column) {
      if (table.At(row, column) == kInfinity) return false;
      if (table.At(row, column) - table.RowMinimum(row) !=
          table.At(0, column) - table.RowMinimum(0)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

// Most of a search's time is spent here, so it has a second form for wider vectors, which gives the
// same numbers. Under GCC's sanitizers the choice between them would run before those are ready.
#if defined(__clang__) && defined(__x86_64__)
#define WITH_WIDE_VECTORS [[gnu::target_clones("avx2", "default")]]
#else
#define WITH_WIDE_VECTORS
#endif

// It keeps a block of columns in registers through all the rows.
WITH_WIDE_VECTORS static void LeastInBlocks(const double* costs, size_t rows, size_t columns,
                                            const double* offsets, double* out) {
  for (size_t next = 0; next < columns; next += kBlock) {
    const size_t first = next + kBlock <= columns ? next : columns - kBlock;
    double least[kBlock];
    for (double& cost : least) cost = kInfinity;
    for (size_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < kBlock; ++i) {
        const double candidate = offsets[row] + costs[(row * columns) + first + i];
        least[i] = least[i] < candidate ? least[i] : candidate;
      }
    }
    for (size_t i = 0; i < kBlock; ++i) out[first + i] = least[i];
  }
}

void LeastOfColumns(const Table& table, std::span<const double> offsets, std::span<double> out) {
  if (out.size() >= kBlock) {
    return LeastInBlocks(table.costs.data(), offsets.size(), out.size(), offsets.data(),
                         out.data());
  }
  for (size_t column = 0; column < out.size(); ++column) {
    const std::span<const double> costs = table.transposed->Row(static_cast<int>(column));
    double least = kInfinity;
    for (size_t row = 0; row < costs.size(); ++row)
      least = std::min(least, offsets[row] + costs[row]);
    out[column] = least;
  }
}

const Table* TablePool::Intern(int rows, int columns, std::vector<double> costs) {
  for (auto [it, end] = by_hash_.equal_range(Hash(costs)); it != end; ++it) {
    if (it->second->rows == rows && it->second->costs == costs) return it->second;
  }
  std::vector<double> flipped;
  flipped.reserve(costs.size());
  for (int column = 0; column < columns; ++column) {
    for (size_t i = column; i < costs.size(); i += columns) flipped.push_back(costs[i]);
  }
  const bool symmetric = rows == columns && flipped == costs;
  Table* table = Store(rows, columns, std::move(costs));
  // NOLINTNEXTLINE(readability-suspicious-call-argument): swapped on purpose.
  Table* transposed = symmetric ? table : Store(columns, rows, std::move(flipped));
  table->transposed = transposed;
  transposed->transposed = table;
  return table;
}

const Table* TablePool::SelectRows(const Table* table, const std::vector<int>& rows) {
  const Table*& selection = selections_[{table, rows}];
  if (selection == nullptr) {
    std::vector<double> costs;
    costs.reserve(rows.size() * table->columns);
    for (const int row : rows) {
      costs.insert(costs.end(), table->Row(row).begin(), table->Row(row).end());
    }
    selection = Intern(static_cast<int>(rows.size()), table->columns, std::move(costs));
  }
  return selection;
}

const Table* TablePool::Sum(const Table* a, const Table* b) {
  const Table*& sum = sums_[{a, b}];
  if (sum == nullptr) {
    std::vector<double> costs = a->costs;
    AddTo(costs, b->costs);
    sum = Intern(a->rows, a->columns, std::move(costs));
  }
  return sum;
}

Table* TablePool::Store(int rows, int columns, std::vector<double> costs) {
  Table& table = tables_.emplace_back();
  table.rows = rows;
  table.columns = columns;
  table.costs = std::move(costs);
  table.functional = true;
  for (int row = 0; row < rows; ++row) {
    table.cheapest_column.push_back(ArgMin(table.Row(row)));
    if (std::ranges::count(table.Row(row), kInfinity) < columns - 1) table.functional = false;
  }
  for (const double cost : table.costs) {
    if (cost < kInfinity) table.dearest_allowed = std::max(table.dearest_allowed, cost);
  }
  table.separable = IsSeparable(table);
  by_hash_.emplace(Hash(table.costs), &table);
  return &table;
}

}  // namespace shardwise::optimise
