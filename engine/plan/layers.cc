#include "engine/plan/layers.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace shardwise {
namespace {

using Words = std::vector<std::string_view>;

bool IsNumber(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, absl::ascii_isdigit);
}

std::string WithoutNumbers(Words words) {
  std::ranges::replace_if(words, IsNumber, "#");
  return absl::StrJoin(words, ".");
}

std::string TextOf(std::optional<Layout> layout) {
  return layout ? absl::StrCat(" ", layout->bits(), "/", layout->group_bits()) : " free";
}

class Finder {
 public:
  explicit Finder(const Graph& graph) : graph_(graph), places_(graph.tensors().size()) {}

  LayerParts Run() && {
    LayerParts parts;
    PlaceInputs();
    for (const GraphInput& input : graph_.inputs()) {
      const std::optional<Place>& place = places_[input.tensor];
      parts.of_inputs.push_back(place ? std::optional(place->part) : std::nullopt);
    }
    for (const GraphNode& node : graph_.nodes()) parts.of_nodes.push_back(PlaceNode(node));
    return parts;
  }

 private:
  struct Place {
    int part = 0;
    int layer = 0;
  };

  int NumberOf(std::string text) {
    return numbers_.try_emplace(std::move(text), numbers_.size()).first->second;
  }

  // Of several numbers in a name, the layer's is the one that takes the most values.
  void PlaceInputs() {
    std::map<std::string, std::map<size_t, std::set<std::string_view>>> values;
    std::vector<Words> names;
    for (const GraphInput& input : graph_.inputs()) {
      const Words& words =
          names.emplace_back(absl::StrSplit(graph_.tensors()[input.tensor].name, '.'));
      for (size_t i = 0; input.role != Role::kNone && i < words.size(); ++i) {
        if (IsNumber(words[i])) values[WithoutNumbers(words)][i].insert(words[i]);
      }
    }
    for (const GraphInput& input : graph_.inputs()) {
      Words& words = names[input.tensor];
      const auto found = values.find(WithoutNumbers(words));
      if (input.role == Role::kNone || found == values.end()) continue;
      const auto count = [](const auto& entry) { return entry.second.size(); };
      const size_t at = std::ranges::max_element(found->second, {}, count)->first;
      const int layer = NumberOf(std::string(std::exchange(words[at], "#")));
      const std::string type = ToString(graph_.tensors()[input.tensor].spec);
      places_[input.tensor] = {
          NumberOf(absl::StrCat(absl::StrJoin(words, "."), " ", type, TextOf(input.layout))),
          layer};
    }
  }

  std::optional<int> PlaceNode(const GraphNode& node) {
    const Call& call = node.call;
    const auto claim = [&](const Slot& input) {
      if (!input) return std::pair(false, -1);
      const int storage = graph_.tensors()[input->id].storage;
      const bool is_given = storage < graph_.inputs().size();
      return std::pair(is_given && graph_.inputs()[storage].role == Role::kParameter, input->id);
    };
    const auto* anchor = std::ranges::max_element(call.inputs(), {}, claim);
    if (anchor == call.inputs().end() || !*anchor || !places_[(*anchor)->id]) return std::nullopt;
    const auto [anchors_part, layer] = *places_[(*anchor)->id];
    std::string text =
        absl::StrCat(anchors_part, " ", call.op().id, " ", anchor - call.inputs().begin());
    for (const std::optional<Layout>& layout : node.to) text += TextOf(layout);
    const int kind = NumberOf(std::move(text));
    const int part = NumberOf(absl::StrCat(kind, " again ", occurrences_[{kind, layer}]++));
    for (int i = 0; i < call.outputs().size(); ++i) {
      if (!call.outputs()[i]) continue;
      places_[call.output(i).id] = {NumberOf(absl::StrCat(part, " result ", i)), layer};
    }
    return part;
  }

  const Graph& graph_;
  std::vector<std::optional<Place>> places_;  // By tensor.
  std::map<std::string, int> numbers_;
  std::map<std::pair<int, int>, int> occurrences_;  // By kind of node, and layer.
};

}  // namespace

LayerParts FindLayerParts(const Graph& graph) { return Finder(graph).Run(); }

}  // namespace shardwise
