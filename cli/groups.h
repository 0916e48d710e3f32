// Tables in which like things are added up, and the names of repeated layers folded.
#ifndef SHARDWISE_CLI_GROUPS_H_
#define SHARDWISE_CLI_GROUPS_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/display.h"
#include "cli/name_fold.h"
#include "engine/plan/options.h"

namespace shardwise::cli {

inline Cell Figure(std::string text, Style style = Style::kPlain) {
  return {std::move(text), style, true};
}

// Like things, added up.
struct Group {
  Table::Row cells;  // What they have in common.
  NameFold names;
  int64_t count = 0;
  Cost total;
};

// In the order in which they first appear.
class Groups {
 public:
  // Groups by `cells`, and by `name` but for its numbers.
  void Add(std::string_view name, Table::Row cells, const Cost& amount) {
    std::vector<std::string> key = {NameFold::PatternOf(name)};
    for (const Cell& cell : cells) key.push_back(cell.text);
    const auto [place, is_new] = index_.try_emplace(std::move(key), groups_.size());
    if (is_new) groups_.push_back({.cells = std::move(cells)});
    Group& group = groups_[place->second];
    group.names.Add(name);
    ++group.count;
    group.total += amount;
  }

  const std::vector<Group>& all() const { return groups_; }

  std::vector<Group> Largest(Objective by, size_t most) const {
    std::vector<Group> largest = groups_;
    std::ranges::stable_sort(largest, std::greater<>(),
                             [&](const Group& group) { return Measure(group.total, by); });
    largest.resize(std::min(largest.size(), most));
    return largest;
  }

 private:
  std::vector<Group> groups_;
  std::map<std::vector<std::string>, size_t> index_;
};

// The names, what they have in common, their count, their bytes and perhaps their time.
inline std::vector<Table::Row> RowsOf(const std::vector<Group>& groups, bool with_names,
                                      bool with_time) {
  std::vector<Table::Row> rows;
  for (const Group& group : groups) {
    Table::Row& row = rows.emplace_back(group.cells);
    if (with_names) row.insert(row.begin(), {group.names.Text()});
    row.push_back(Figure(absl::StrCat(group.count)));
    row.push_back(Figure(BytesText(group.total.bytes)));
    if (with_time) row.push_back(Figure(SecondsText(group.total.seconds)));
  }
  return rows;
}

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_GROUPS_H_
