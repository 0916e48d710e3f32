#include "engine/plan/recompute.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "engine/base/status.h"
#include "engine/op/rows.h"

namespace shardwise {
namespace {

bool MayDraw(const Call& call) {
  const Schema& schema = call.schema();
  if (absl::StrContains(schema.name, "rand") || absl::StrContains(schema.name, "dropout"))
    return true;
  for (const auto& [name, neutral] :
       {std::pair("dropout_p", 0), {"dropout", 0}, {"keep_prob", 1}}) {
    if (call.Has(name) && call.Get(name).number() != neutral) return true;
  }
  const absl::StatusOr<Rows> rows = Rows::Of(call);
  for (int row = 0; rows.ok() && row < rows->size(); ++row) {
    if (rows->rewrite(row) != nullptr && rows->rewrite(row)->name == "global_position") return true;
  }
  return absl::StrContains(ToString(schema), "Generator");
}

// Whether it would give the same results later. Nothing is known of an op that has no rule.
bool CanRepeat(const Graph& graph, const Call& call) {
  const auto is_written = [&](const Slot& tensor) {
    return tensor && !graph.WritersOf(tensor->id).empty();
  };
  return call.op().def().rule && call.writes().empty() &&
         std::ranges::none_of(call.slots(), is_written) && !MayDraw(call);
}

}  // namespace

Recomputer::Recomputer(const Graph& graph)
    : graph_(graph), makers_(graph.tensors().size(), -1), is_kept_(graph.tensors().size()) {
  const std::vector<GraphTensor>& tensors = graph.tensors();
  for (int node = 0; node < graph.nodes().size(); ++node) {
    for (const Slot& output : graph.nodes()[node].call.outputs()) {
      if (output) makers_[output->id] = node;
    }
  }
  if (std::ranges::count(graph.outputs(), Role::kGradient, &GraphOutput::role) == 0) return;
  for (const GraphOutput& output : graph.outputs()) {
    is_kept_[tensors[output.tensor].storage] = true;
    if (output.role == Role::kGradient) continue;
    forward_nodes_ = std::max(forward_nodes_, makers_[output.tensor] + 1);
  }
  std::vector<int> last_forward_read = makers_;
  std::vector<bool> is_saved(tensors.size());
  for (int node = 0; node < graph.nodes().size(); ++node) {
    for (const Slot& input : graph.nodes()[node].call.inputs()) {
      if (!input) continue;
      const int storage = tensors[input->id].storage;
      node < forward_nodes_ ? void(last_forward_read[storage] = node)
                            : void(is_saved[storage] = true);
    }
  }
  // At the place before each forward node: the bytes that cross it, and those saved up to there.
  std::vector<double> crossing(forward_nodes_ + 1);
  std::vector<double> saved(forward_nodes_ + 1);
  const auto is_forward = [&](int id) { return makers_[id] >= 0 && makers_[id] < forward_nodes_; };
  for (int id = 0; id < tensors.size(); ++id) {
    if (!is_forward(id) || tensors[id].storage != id) continue;
    const double bytes =
        static_cast<double>(tensors[id].spec.elements()) * ByteSize(tensors[id].spec.dtype);
    crossing[makers_[id] + 1] += bytes;
    crossing[last_forward_read[id] + 1] -= bytes;
    if (is_saved[id]) saved[makers_[id] + 1] += bytes;
  }
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());
  std::partial_sum(saved.begin(), saved.end(), saved.begin());
  Cut(crossing, saved);
  for (int id = 0; id < tensors.size(); ++id) {
    if (!is_forward(id) || tensors[id].storage != id) continue;
    // Indices are small, and a routing is known by the tensor that it is read from.
    const DType dtype = tensors[id].spec.dtype;
    is_kept_[id] = is_kept_[id] || dtype == DType::kInt32 || dtype == DType::kInt64 ||
                   segment_of_[makers_[id]] != segment_of_[last_forward_read[id]] ||
                   !CanRepeat(graph, graph.nodes()[makers_[id]].call);
  }
}

// With segments that each save the root of the whole times a cut, the cuts together hold as much as
// one segment does, and the sum of the two is least.
void Recomputer::Cut(const std::vector<double>& crossing, const std::vector<double>& saved) {
  segment_of_.resize(forward_nodes_);
  if (forward_nodes_ < 4 || saved.back() == 0) return;
  const double thinnest =
      *std::min_element(crossing.begin() + forward_nodes_ / 4, crossing.end() - forward_nodes_ / 4);
  const double share =
      std::max(std::sqrt(saved.back() * std::max(thinnest, 1.0)), saved.back() / forward_nodes_);
  for (int start = 0;; ++segments_) {
    std::optional<int> cut;
    const auto rating = [&](int at) {
      return std::pair(crossing[at], std::abs(saved[at] - saved[start] - share));
    };
    for (int at = start + 1; at < forward_nodes_; ++at) {
      const double within = saved[at] - saved[start];
      if (cut && within > 1.5 * share) break;
      if (within >= share / 2 && (!cut || rating(at) < rating(*cut))) cut = at;
    }
    const int end = cut.value_or(forward_nodes_);
    std::fill(segment_of_.begin() + start, segment_of_.begin() + end, segments_);
    if (!cut) return;
    start = end;
  }
}

bool Recomputer::Drops(int tensor, int level) const {
  const int storage = graph_.tensors()[tensor].storage;
  const int maker = makers_[storage];
  if (maker < 0 || makers_[tensor] >= forward_nodes_ || is_kept_[storage]) return false;
  const bool is_product = graph_.nodes()[maker].call.op().def().flops != nullptr;
  return segment_of_[maker] < (is_product ? level - segments_ : std::min(level, segments_));
}

class Recomputer::Builder {
 public:
  Builder(const Recomputer& owner, int level)
      : owner_(owner),
        graph_(owner.graph_),
        level_(level),
        built_{.graph = Graph(graph_.mesh())},
        newest_(graph_.tensors().size()),
        is_repeated_(owner.forward_nodes_) {
    for (const GraphTensor& tensor : graph_.tensors()) names_.insert(tensor.name);
  }

  absl::StatusOr<Recomputation> Run() && {
    for (const auto& [tensor, layout, role] : graph_.inputs()) {
      const GraphTensor& input = graph_.tensors()[tensor];
      RETURN_IF_ERROR(built_.graph.AddInput(input.name, input.spec, layout, role));
      built_.tensor_origins.push_back(newest_[tensor] = tensor);
    }
    for (int node = 0; node < graph_.nodes().size(); ++node) {
      for (const int earlier :
           node < owner_.forward_nodes_ ? std::set<int>() : NodesToRepeat(node)) {
        RETURN_IF_ERROR(Add(earlier, /*is_repeat=*/true));
      }
      RETURN_IF_ERROR(Add(node, /*is_repeat=*/false));
    }
    for (GraphOutput output : graph_.outputs()) {
      output.tensor = newest_[output.tensor];
      built_.graph.CopyOutput(output);
    }
    return std::move(built_);
  }

 private:
  // Those that make what `reader` lacks, and what they lack in turn.
  std::set<int> NodesToRepeat(int reader) {
    std::set<int> nodes;
    for (std::vector<int> readers = {reader}; !readers.empty();) {
      const Call& call = graph_.nodes()[readers.back()].call;
      readers.pop_back();
      for (const Slot& input : call.inputs()) {
        if (!input || !owner_.Drops(input->id, level_)) continue;
        const int maker = owner_.makers_[input->id];
        if (is_repeated_[maker]) continue;
        is_repeated_[maker] = true;
        nodes.insert(maker);
        readers.push_back(maker);
      }
    }
    return nodes;
  }

  absl::Status Add(int origin, bool is_repeat) {
    const GraphNode& node = graph_.nodes()[origin];
    Call call = node.call;
    call.RenumberInputs(newest_);
    std::vector<std::optional<NamedResult>> results;
    for (const Slot& output : node.call.outputs()) {
      std::optional<NamedResult>& result = results.emplace_back();
      if (output && (!is_repeat || owner_.Drops(output->id, level_))) {
        newest_[output->id] = static_cast<int>(built_.tensor_origins.size());
      }
      built_.tensor_origins.push_back(output ? output->id : -1);
      if (!output || graph_.tensors()[output->id].name.empty()) continue;
      result = {graph_.tensors()[output->id].name};
      while (is_repeat && !names_.insert(result->name).second) result->name += "'";
    }
    built_.node_origins.push_back(origin);
    built_.is_repeat.push_back(is_repeat);
    return built_.graph.AddNode(std::move(call), results, node.to);
  }

  const Recomputer& owner_;
  const Graph& graph_;
  const int level_;
  Recomputation built_;
  std::vector<int> newest_;  // For each tensor of the original, the one that is read for it now.
  std::vector<bool> is_repeated_;
  std::set<std::string> names_;
};

absl::StatusOr<Recomputation> Recomputer::At(int level) const {
  return Builder(*this, level).Run();
}

}  // namespace shardwise
