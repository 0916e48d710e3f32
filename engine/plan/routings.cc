#include "engine/plan/routings.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <string_view>
#include <utility>

#include "engine/base/status.h"
#include "engine/op/ragged.h"

namespace shardwise {
namespace {

using Holds = RoutedBy::Holds;

// Arguments with the same source have the same values.
struct Source {
  int tensor = 0;
  Holds holds = Holds::kEnds;

  friend auto operator<=>(const Source&, const Source&) = default;
};

// Tensors that share their rows.
struct Family {
  int parent = 0;
  int64_t rows = 0;
  std::optional<Source> by_token;
  std::optional<Source> by_expert;
  int64_t tokens = 0;
  bool is_ambiguous = false;
};

// Whether the result has the integers of the first input, in their order.
bool KeepsValues(const Call& call) {
  constexpr std::array<std::string_view, 12> kOps = {
      "_to_copy", "_unsafe_view", "alias",   "clone", "contiguous", "detach",
      "flatten",  "reshape",      "squeeze", "to",    "unsqueeze",  "view"};
  const auto is_index = [](const Slot& tensor) {
    return tensor && (tensor->dtype == DType::kInt32 || tensor->dtype == DType::kInt64);
  };
  return call.schema().space == "aten" && std::ranges::count(kOps, call.schema().name) > 0 &&
         call.op().id != "view.dtype" && is_index(call.inputs()[0]) && is_index(call.outputs()[0]);
}

class Finder {
 public:
  explicit Finder(const Graph& graph)
      : graph_(graph),
        family_of_(graph.tensors().size(), -1),
        dims_(graph.tensors().size()),
        origins_(graph.tensors().size()) {
    std::iota(origins_.begin(), origins_.end(), 0);
  }

  absl::StatusOr<Routings> Run() && {
    std::vector<int> of_nodes;
    for (const GraphNode& node : graph_.nodes()) {
      ASSIGN_OR_RETURN(of_nodes.emplace_back(), Visit(node.call));
    }
    Routings routings;
    for (size_t i = 0; i < of_nodes.size(); ++i) {
      routings.nodes.push_back(Describe(graph_.nodes()[i].call, NumberOf(of_nodes[i])));
    }
    for (const int family : family_of_) routings.of_tensors.push_back(NumberOf(family));
    return routings;
  }

 private:
  // What the nodes so far have told of a routing.
  struct Known {
    int family = 0;
    bool by_token = false;
    int experts = 0;
  };

  int RootOf(int family) {
    while (families_[family].parent != family) {
      family = families_[family].parent = families_[families_[family].parent].parent;
    }
    return family;
  }

  // Whether two counts of tokens are cut at the same rows, as one visit for each and K are.
  bool CutAlike(int64_t a, int64_t b) const {
    const int64_t ranks = graph_.mesh().rank_count();
    return a == 0 || b == 0 || a == b || (a % ranks == 0 && b % ranks == 0);
  }

  void Absorb(Family& family, const Family& other) const {
    const auto differ = [](const auto& a, const auto& b) { return a && b && a != b; };
    family.is_ambiguous |= other.is_ambiguous || family.rows != other.rows ||
                           differ(family.by_token, other.by_token) ||
                           differ(family.by_expert, other.by_expert) ||
                           !CutAlike(family.tokens, other.tokens);
    if (other.by_token) family.by_token = other.by_token;
    if (other.by_expert) family.by_expert = other.by_expert;
    if (other.tokens != 0) family.tokens = other.tokens;
  }

  // Either may be -1, for none.
  int Join(int a, int b) {
    if (a < 0 || b < 0) return std::max(a, b);
    a = RootOf(a);
    b = RootOf(b);
    if (a != b) Absorb(families_[families_[b].parent = a], families_[b]);
    return a;
  }

  Source SourceOf(const Call& call, const RoutedBy& by) const {
    const int tensor = origins_[call.Tensor(by.argument).id];
    const auto made = made_from_.find(tensor);
    return made != made_from_.end() && by.holds == Holds::kRows ? made->second
                                                                : Source{tensor, by.holds};
  }

  int FamilyOf(const Call& call, const RoutedBy& by) {
    const Source source = SourceOf(call, by);
    Family family = {.parent = static_cast<int>(families_.size()), .rows = by.rows};
    for (const int tensor : {source.tensor, call.Tensor(by.argument).id}) {
      family.is_ambiguous |= !graph_.WritersOf(tensor).empty();
    }
    // One that may be no routing says nothing of where the rows come from.
    if (!by.may_be_no_routing) {
      (by.holds == Holds::kEnds ? family.by_expert : family.by_token) = source;
      family.tokens = by.tokens;
    }
    if (!by.rows_result.empty()) {
      const int result = call.slots()[call.Find(by.rows_result)->first]->id;
      made_from_[result] = source;
      family.is_ambiguous |= !graph_.WritersOf(result).empty();
    }
    families_.push_back(family);
    if (by.may_be_no_routing) return family.parent;
    return Join(by_source_.try_emplace(source, family.parent).first->second, family.parent);
  }

  // Returns the node's family, or -1.
  absl::StatusOr<int> Visit(const Call& call) {
    if (KeepsValues(call) && graph_.WritersOf(call.inputs()[0]->id).empty()) {
      origins_[call.output().id] = origins_[call.inputs()[0]->id];
    }
    const std::optional<RoutedBy> by = RoutedByOf(call);
    int family = by ? FamilyOf(call, *by) : -1;
    for (const Slot& input : call.inputs()) {
      if (input) family = Join(family, family_of_[input->id]);
    }
    if (family < 0) return family;
    ASSIGN_OR_RETURN(Rows rows, Rows::Of(call, {.ragged = true}));
    for (const RaggedInput& input : RaggedInputs(call, Pattern::ByToken())) {
      rows.AddPattern(call, input.slot, input.dim, input.pattern);
    }
    for (size_t slot = call.inputs().size(); slot < call.slots().size(); ++slot) {
      for (int row = 0; call.slots()[slot] && row < rows.size(); ++row) {
        if (rows.pattern(row, static_cast<int>(slot)).is_ragged()) {
          Mark(call.slots()[slot]->id, rows[row][slot].dim(), family);
        }
      }
    }
    // A tensor that is written in place ends as it began, under the result's name.
    for (const auto [input, output] : call.writes()) {
      if (output < 0 || ViewedSlot(call)) continue;
      family_of_[call.output(output).id] = family_of_[call.inputs()[input]->id];
      dims_[call.output(output).id] = dims_[call.inputs()[input]->id];
    }
    return family;
  }

  void Mark(int tensor, int dim, int family) {
    family_of_[tensor] = family;
    dims_[tensor] |= 1U << dim;
  }

  std::vector<RaggedInput> RaggedInputs(const Call& call, Pattern pattern) const {
    std::vector<RaggedInput> inputs;
    for (int slot = 0; slot < call.inputs().size(); ++slot) {
      const Slot& input = call.inputs()[slot];
      for (int dim = 0; input && dim < input->dims(); ++dim) {
        if (Contains(dims_[input->id], dim)) inputs.push_back({slot, dim, pattern});
      }
    }
    return inputs;
  }

  // Routings count from 0, in the order in which they begin.
  std::optional<int> NumberOf(int family) {
    if (family < 0 || families_[RootOf(family)].is_ambiguous) return std::nullopt;
    const auto [place, is_new] = numbers_.try_emplace(RootOf(family), known_.size());
    if (is_new) known_.push_back({.family = place->first});
    return place->second;
  }

  RoutedNode Describe(const Call& call, std::optional<int> routing) {
    RoutedNode node = {.routing = routing};
    if (!routing) return node;
    Known& known = known_[*routing];
    const Family& family = families_[known.family];
    const std::optional<RoutedBy> by = RoutedByOf(call);
    bool by_token = known.by_token;
    if (by && by->may_be_no_routing) {
      by_token &= family.by_token == SourceOf(call, *by) && CutAlike(family.tokens, by->tokens);
    } else if (by && by->holds == Holds::kEnds) {
      const int experts = static_cast<int>(call.Tensor(by->argument).size(0));
      if (std::exchange(known.experts, experts) == 0)
        node.read_slot = call.Find(by->argument)->first;
    } else if (by && !known.by_token) {
      by_token = known.by_token = true;
      node.read_slot = call.Find(by->argument)->first;
    }
    if (by_token) node.inputs = RaggedInputs(call, Pattern::ByToken());
    if (known.experts == 0) return node;
    for (const RaggedInput& input : RaggedInputs(call, Pattern::ByExpert(known.experts))) {
      node.inputs.push_back(input);
    }
    return node;
  }

  const Graph& graph_;
  std::vector<Family> families_;
  std::map<Source, int> by_source_;
  // By tensor.
  std::vector<int> family_of_;
  std::vector<DimSet> dims_;  // Those that may be ragged.
  std::vector<int> origins_;  // The first tensor with the same integers.
  std::map<int, Source> made_from_;

  std::map<int, int> numbers_;  // By family.
  std::vector<Known> known_;    // By number.
};

}  // namespace

absl::StatusOr<Routings> FindRoutings(const Graph& graph) { return Finder(graph).Run(); }

}  // namespace shardwise
