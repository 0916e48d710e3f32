#include "engine/plan/sorted_routing.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>

#include "engine/op/infer.h"
#include "engine/op/ragged.h"

namespace shardwise {
namespace {

// A tensor of indices that is made from an `order`.
struct Index {
  TensorSpec order;
  int64_t visits = 1;       // It is the order divided by this,
  bool is_inverse = false;  // or the order's inverse.
};

// Reading or writing whole rows of `self` by one tensor of indices.
struct Indexing {
  TensorSpec index;
  std::optional<TensorSpec> written;
  bool accumulates = false;
};

bool IsAten(const Call& call, std::string_view name) {
  return call.schema().space == "aten" && call.schema().name == name &&
         call.op().form == Form::kPlain;
}

std::optional<Indexing> IndexingOf(const Call& call) {
  const bool puts = IsAten(call, "index_put");
  if (puts || IsAten(call, "index")) {
    const absl::Span<const Slot> indices = call.Tensors("indices");
    if (indices.size() != 1 || !indices[0]) return std::nullopt;
    if (!puts) return Indexing{*indices[0]};
    return Indexing{*indices[0], call.Tensor("values"), call.Bool("accumulate")};
  }
  const bool adds = IsAten(call, "index_add") && call.Number("alpha") == 1;
  const bool scatters = call.op().id == "scatter.src" && call.Tensor("self").dims() == 1;
  if (!adds && !scatters && !IsAten(call, "index_select")) return std::nullopt;
  if (WrapDim(call.Int("dim"), call.Tensor("self").dims()) != 0) return std::nullopt;
  if (!adds && !scatters) return Indexing{call.Tensor("index")};
  return Indexing{call.Tensor("index"), call.Tensor(adds ? "source" : "src"), adds};
}

class Recogniser {
 public:
  Recogniser(const Registry& registry, const Graph& graph) : registry_(registry), graph_(graph) {}

  std::optional<Graph> Run() && {
    for (int node = 0; node < graph_.nodes().size(); ++node) {
      const Call& call = graph_.nodes()[node].call;
      const auto is_written = [&](const Slot& tensor) {
        return tensor && !graph_.WritersOf(tensor->id).empty();
      };
      if (call.outputs().empty() || std::ranges::any_of(call.slots(), is_written)) continue;
      if (!NoteIndex(call)) Replace(node, call);
      if (call.outputs()[0]) makers_[call.output().id] = node;
    }
    return std::move(replaced_);
  }

 private:
  const Index* IndexOf(const TensorSpec& tensor) const {
    const auto found = indices_.find(tensor.id);
    return found == indices_.end() ? nullptr : &found->second;
  }

  // Null unless it is an order itself.
  const Index* OrderOf(const TensorSpec& tensor) const {
    const Index* index = IndexOf(tensor);
    return index != nullptr && index->visits == 1 && !index->is_inverse ? index : nullptr;
  }

  const Call* MakerOf(const TensorSpec& tensor) const {
    const auto found = makers_.find(tensor.id);
    return found == makers_.end() ? nullptr : &graph_.nodes()[found->second].call;
  }

  bool IsZeros(const TensorSpec& tensor) const {
    const Call* maker = MakerOf(tensor);
    return maker != nullptr &&
           (IsAten(*maker, "zeros") || IsAten(*maker, "new_zeros") || IsAten(*maker, "zeros_like"));
  }

  bool CountsFromZero(const TensorSpec& tensor) const {
    const Call* maker = MakerOf(tensor);
    if (maker == nullptr || !IsAten(*maker, "arange") || ByteSize(tensor.dtype) < 4) return false;
    return IsInteger(tensor.dtype) && maker->FloatOr("start", 0) == 0 &&
           maker->FloatOr("step", 1) == 1;
  }

  // Whether the call makes an order, or an index from one.
  bool NoteIndex(const Call& call) {
    const TensorSpec* self = call.Has("self") && call.inputs()[0] ? &*call.inputs()[0] : nullptr;
    if (self == nullptr || self->dims() != 1 || self->elements() == 0) return false;
    const Index* order = OrderOf(*self);
    if (IsAten(call, "sort") || IsAten(call, "argsort")) {
      const TensorSpec& made = *call.outputs().back();
      const bool inverts = order != nullptr && !call.Bool("descending");
      indices_[made.id] = {.order = inverts ? order->order : made, .is_inverse = inverts};
      return true;
    }
    const bool rounds = IsAten(call, "div") && call.Has("rounding_mode");
    if (order != nullptr && (rounds || IsAten(call, "floor_divide"))) {
      const auto* visits = call.Get("other").If<int64_t>();
      if (visits == nullptr || *visits < 1 || self->elements() % *visits != 0) return false;
      indices_[call.output().id] = {.order = order->order, .visits = *visits};
      return true;
    }
    const std::optional<Indexing> indexing = IndexingOf(call);
    order = indexing && indexing->written ? OrderOf(indexing->index) : nullptr;
    if (order == nullptr || self->shape != order->order.shape ||
        indexing->written->shape != self->shape || !CountsFromZero(*indexing->written) ||
        (indexing->accumulates && !IsZeros(*self))) {
      return false;
    }
    indices_[call.output().id] = {.order = order->order, .is_inverse = true};
    return true;
  }

  void Replace(int node, const Call& call) {
    const std::optional<Indexing> indexing = IndexingOf(call);
    const Index* index = indexing ? IndexOf(indexing->index) : nullptr;
    if (index == nullptr) return;
    const TensorSpec& self = call.Tensor("self");
    const int64_t tokens = index->order.elements() / index->visits;
    if (self.dims() == 0 || self.size(0) != tokens) return;
    if (indexing->written && (!IsZeros(self) || (index->visits > 1 && !indexing->accumulates))) {
      return;
    }
    const TensorSpec& source = indexing->written ? *indexing->written : self;
    const bool gathers = indexing->written.has_value() == index->is_inverse;
    const Request request = gathers ? Request{"moe_gather_rows", {source, index->order}}
                                    : Request{"moe_sum_rows", {source, index->order, tokens}};
    if (source.dims() != self.dims() ||
        (indexing->written && source.size(0) != index->order.size(0)) || !Put(node, request) ||
        !indexing->written) {
      return;
    }
    // The zeros may now be of no use, and must not ask for a tensor that they only take after.
    Put(makers_.at(self.id), {"aten.zeros.default", {self.shape}, {{"dtype", self.dtype}}});
  }

  // False if the request does not give just what the node does.
  bool Put(int node, const Request& request) {
    const Call& old = graph_.nodes()[node].call;
    absl::StatusOr<Call> call = registry_.Bind(request);
    if (!call.ok() || call->output().shape != old.output().shape ||
        call->output().dtype != old.output().dtype || &call->op() == &old.op()) {
      return false;
    }
    if (!replaced_) replaced_ = graph_;
    replaced_->ReplaceCall(node, *std::move(call));
    return true;
  }

  const Registry& registry_;
  const Graph& graph_;
  std::map<int, Index> indices_;  // By tensor.
  std::map<int, int> makers_;     // By tensor, the node whose first result it is.
  std::optional<Graph> replaced_;
};

}  // namespace

std::optional<Graph> WithSortedRoutingNamed(const Registry& registry, const Graph& graph) {
  const auto has_experts = [](const GraphNode& node) {
    const std::optional<RoutedBy> by = RoutedByOf(node.call);
    return by && by->holds == RoutedBy::Holds::kEnds;
  };
  if (std::ranges::none_of(graph.nodes(), has_experts)) return std::nullopt;
  return Recogniser(registry, graph).Run();
}

}  // namespace shardwise
