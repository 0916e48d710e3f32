#include "engine/wire/iopddl.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/json/reader.h"
#include "engine/json/writer.h"

namespace shardwise {
namespace {

using Numbers = std::vector<int64_t>;
template <size_t N>
using Keys = std::array<std::string_view, N>;

constexpr Keys<1> kFileKeys = {"problem"};
constexpr Keys<4> kProblemKeys = {"nodes", "edges", "name", "usage_limit"};
constexpr Keys<3> kNodeKeys = {"costs", "usages", "intervals"};
constexpr Keys<2> kEdgeKeys = {"costs", "nodes"};
// The brackets around one node's costs: the file, the problem, its nodes, and their costs.
constexpr size_t kDepthOfNumbers = 4;

// Each distinct list of numbers, once. The first is the empty one.
class Lists {
 public:
  Lists() { Intern({}); }

  int Intern(absl::Span<const int64_t> numbers) {
    const auto known = indices_.find(BytesOf(numbers));
    if (known != indices_.end()) return known->second;
    lists_.emplace_back(numbers.begin(), numbers.end());
    return indices_[BytesOf(lists_.back())] = static_cast<int>(lists_.size()) - 1;
  }

  // Nearly every list was interned as it was parsed, and has only its index left.
  absl::StatusOr<int> IndexOf(Json list) {
    if (!list.is(Json::Kind::kList)) return list.Expected("a list of integers");
    if (list.size() == 0) return list.node().integer;
    Numbers numbers;
    for (const Json entry : list) {
      ASSIGN_OR_RETURN(numbers.emplace_back(), entry.Int());
    }
    return Intern(numbers);
  }

  size_t size() const { return lists_.size(); }
  Numbers& operator[](int index) { return lists_[index]; }

 private:
  static std::string_view BytesOf(absl::Span<const int64_t> numbers) {
    return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t)};
  }

  std::vector<Numbers> lists_;
  absl::flat_hash_map<std::string_view, int> indices_;
};

// The members of `json` are lists side by side. A row has, for each of `keys`, an index in `lists`.
template <size_t N>
absl::StatusOr<std::vector<std::array<int, N>>> ReadRows(Json json, const Keys<N>& keys,
                                                         Lists& lists) {
  std::vector<std::array<int, N>> rows;
  if (!json.exists()) return rows;
  ASSIGN_OR_RETURN(const auto columns, json.Members(keys));
  rows.resize(std::ranges::max(columns, {}, &Json::size).size());
  for (size_t key = 0; key < N; ++key) {
    const Json column = columns[key];
    if (column.exists() && !column.is(Json::Kind::kList)) return column.Expected("a list");
    if (column.size() != rows.size()) {
      return json.Error("expected ", Counted(rows.size(), "entry", "entries"), " in ",
                        Quoted(keys[key]), ", found ", column.size());
    }
    for (size_t row = 0; const Json entry : column) {
      ASSIGN_OR_RETURN(rows[row++][key], lists.IndexOf(entry));
    }
  }
  return rows;
}

absl::Status ReadNodes(Json json, Lists& lists, optimise::Problem& problem) {
  ASSIGN_OR_RETURN(const auto rows, ReadRows(json, kNodeKeys, lists));
  for (const auto [costs, usages, interval] : rows) {
    if (lists[interval].size() != 2) {
      const Json entry = json.Find("intervals").At(problem.nodes.size());
      return entry.Error("an interval needs a start and an end");
    }
    problem.nodes.push_back({lists[costs], lists[usages], lists[interval][0], lists[interval][1]});
  }
  return absl::OkStatus();
}

absl::Status ReadEdges(Json json, Lists lists, optimise::Problem& problem) {
  ASSIGN_OR_RETURN(const auto rows, ReadRows(json, kEdgeKeys, lists));
  for (const auto [costs, nodes] : rows) {
    const Numbers& ends = lists[nodes];
    if (ends.size() != 2 || !std::in_range<int>(ends[0]) || !std::in_range<int>(ends[1])) {
      const Json entry = json.Find("nodes").At(problem.edges.size());
      return entry.Error("an edge needs the indices of two nodes");
    }
    problem.edges.push_back({static_cast<int>(ends[0]), static_cast<int>(ends[1]), costs});
  }
  // Of all the lists, the problem's tables are those that hold an edge's costs.
  std::vector<int> tables(lists.size(), -1);
  for (optimise::Edge& edge : problem.edges) {
    if (tables[edge.table] < 0) {
      tables[edge.table] = static_cast<int>(problem.tables.size());
      problem.tables.push_back(std::move(lists[edge.table]));
    }
    edge.table = tables[edge.table];
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<optimise::Problem> ReadProblem(TextInput input) {
  Lists lists;
  const auto store = [&](absl::Span<const int64_t> numbers) { return lists.Intern(numbers); };
  const JsonTables tables = {kDepthOfNumbers, store};
  JsonDocument document;
  RETURN_IF_ERROR(JsonReader::ReadOne(std::move(input), document, &tables));
  const Json file = document.root();
  if (file.Find("mesh").exists()) {
    return file.Error("expected a contest problem, found a mesh; a graph needs no --iopddl");
  }
  ASSIGN_OR_RETURN(const auto only, file.Members(kFileKeys));
  if (!only[0].exists()) return file.Missing("problem");
  ASSIGN_OR_RETURN(const auto members, only[0].Members(kProblemKeys));
  const auto [nodes, edges, name, usage_limit] = members;
  if (!nodes.exists()) return only[0].Missing("nodes");
  if (name.is_given()) RETURN_IF_ERROR(name.String().status());
  optimise::Problem problem;
  RETURN_IF_ERROR(ReadNodes(nodes, lists, problem));
  RETURN_IF_ERROR(ReadEdges(edges, std::move(lists), problem));
  if (usage_limit.is_given()) {
    ASSIGN_OR_RETURN(problem.usage_limit, usage_limit.Int());
  }
  RETURN_IF_ERROR(Within(document.source(), CheckProblem(problem)));
  return problem;
}

std::string ProblemText(const optimise::Problem& problem) {
  using optimise::Edge;
  using optimise::Node;
  std::string text;
  JsonWriter out(text);
  out.BeginObject().Key("problem").BeginObject().Key("name").String("shardwise");
  out.Key("nodes").BeginObject();
  out.Key("intervals").List(problem.nodes, [&](const Node& n) { out.Ints({n.start, n.end}); });
  out.Key("costs").List(problem.nodes, [&](const Node& node) { out.Ints(node.costs); });
  out.Key("usages").List(problem.nodes, [&](const Node& node) { out.Ints(node.usages); });
  out.EndObject().Key("edges").BeginObject();
  out.Key("nodes").List(problem.edges, [&](const Edge& edge) { out.Ints({edge.from, edge.to}); });
  out.Key("costs").List(problem.edges, [&](const Edge& e) { out.Ints(problem.tables[e.table]); });
  out.EndObject();
  if (problem.usage_limit) out.Key("usage_limit").Int(*problem.usage_limit);
  out.EndObject().EndObject();
  return text + '\n';
}

}  // namespace shardwise
