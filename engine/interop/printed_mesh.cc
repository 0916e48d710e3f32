// Sizes and meshes.
#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/interop/printed.h"
#include "engine/interop/repr.h"

namespace shardwise {
namespace {

using Kind = Repr::Kind;

const Repr* WithoutSize(const Repr& repr) {
  return repr.IsCall("Size") && repr.items.size() == 1 ? repr.items.data() : &repr;
}

absl::Status NoMesh(std::string_view text) {
  return Invalid("expected sizes such as 2,4 or dp=2,tp=4, or a DeviceMesh(...), found ",
                 Quoted(text));
}

// "2,4", "2x4" or "dp=2,tp=4", where a name may hold any character.
absl::Status ReadTyped(std::string_view text, MeshOptions& mesh) {
  std::string_view axes = text;
  if (axes.starts_with('[') && axes.ends_with(']')) axes = axes.substr(1, axes.size() - 2);
  const bool is_named = absl::StrContains(axes, '=');
  for (std::string_view axis : absl::StrSplit(axes, absl::ByAnyChar(is_named ? "," : ",x"))) {
    if (const size_t equals = axis.find('='); equals != axis.npos) {
      mesh.names.emplace_back(absl::StripAsciiWhitespace(axis.substr(0, equals)));
      axis.remove_prefix(equals + 1);
    }
    if (!absl::SimpleAtoi(axis, &mesh.shape.emplace_back())) return NoMesh(text);
  }
  return absl::OkStatus();
}

// A size, with or without a name.
absl::Status ReadAxis(const Repr& axis, MeshOptions& mesh) {
  if (!axis.key.empty()) mesh.names.emplace_back(axis.key);
  ASSIGN_OR_RETURN(mesh.shape.emplace_back(), axis.Int());
  return absl::OkStatus();
}

absl::Status ReadAxes(const Repr& axes, MeshOptions& mesh) {
  for (const Repr& axis : axes.items) RETURN_IF_ERROR(ReadAxis(axis, mesh));
  return absl::OkStatus();
}

void ReadNames(const Repr& names, MeshOptions& mesh) {
  for (const Repr& name : names.items) mesh.names.emplace_back(name.word);
}

// Lists nested as `shape` is.
absl::Status ReadRanks(const Repr& ranks, absl::Span<const int64_t> shape, MeshOptions& mesh) {
  if (shape.empty()) {
    ASSIGN_OR_RETURN(mesh.ranks.emplace_back(), ranks.Int());
    return absl::OkStatus();
  }
  if (ranks.items.size() != shape[0]) {
    return Invalid("expected a list of ", Counted(shape[0], "entry", "entries"),
                   " among the ranks, found ", Quoted(ranks.text));
  }
  for (const Repr& entry : ranks.items) RETURN_IF_ERROR(ReadRanks(entry, shape.subspan(1), mesh));
  return absl::OkStatus();
}

// Lists of ranks, whose nesting gives the shape.
absl::Status ReadGrid(const Repr& grid, MeshOptions& mesh) {
  for (const Repr* list = &grid; !list->items.empty(); list = list->items.data()) {
    mesh.shape.push_back(static_cast<int64_t>(list->items.size()));
  }
  return ReadRanks(grid, mesh.shape, mesh);
}

// An axis of one rank prints (), and one that flattens several prints the stride of each.
absl::StatusOr<int64_t> ReadStride(const Repr& stride, int64_t size) {
  if (size == 1) return 0;
  if (stride.items.size() > 1) {
    return Invalid("the stride ", Quoted(stride.text),
                   " does not say which ranks its axis has; "
                   "give the sizes alone, or print the mesh with TORCH_DISTRIBUTED_DEBUG=DETAIL");
  }
  ASSIGN_OR_RETURN(const int64_t step, stride.Int());
  if (step >= 1 && step <= kMaxRanks) return step;
  return Invalid("expected a stride from 1 to ", kMaxRanks, ", found ", step);
}

// A step along an axis adds its stride to the rank. The first rank is not printed, so of the
// submeshes that print alike, this is the one with rank 0.
absl::Status ReadStrides(const Repr& strides, MeshOptions& mesh) {
  ASSIGN_OR_RETURN(const Mesh grid, Mesh::Create({.shape = mesh.shape}));
  if (strides.items.size() != grid.axes()) {
    return Invalid("expected a stride for each of ", Counted(grid.axes(), "axis", "axes"),
                   ", found ", Quoted(strides.text));
  }
  Coordinate steps = {};
  bool is_row_major = true;
  for (int64_t axis = grid.axes() - 1, inner = 1; axis >= 0; inner *= mesh.shape[axis--]) {
    ASSIGN_OR_RETURN(steps[axis], ReadStride(strides.items[axis], mesh.shape[axis]));
    is_row_major = is_row_major && (mesh.shape[axis] == 1 || steps[axis] == inner);
  }
  for (int64_t position = 0; position < grid.rank_count() && !is_row_major; ++position) {
    const Coordinate at = grid.CoordinateAt(position);
    mesh.ranks.push_back(std::inner_product(at.begin(), at.end(), steps.begin(), int64_t{0}));
  }
  return absl::OkStatus();
}

absl::Status CheckKeys(const Repr& call, absl::Span<const std::string_view> keys) {
  for (const Repr& item : call.items) {
    if (item.key.empty() || std::ranges::count(keys, item.key) > 0) continue;
    return Invalid(call.word, " has no ", Quoted(item.key), DidYouMean(item.key, keys));
  }
  return absl::OkStatus();
}

// "DeviceMesh((dp=2, tp=4), 'cuda', stride=(4, 1), Mesh: [[...]])", or as older versions print it,
// "DeviceMesh('cuda', [[0, 1], [2, 3]], mesh_dim_names=('dp', 'tp'))".
absl::Status ReadDeviceMesh(const Repr& call, MeshOptions& mesh) {
  RETURN_IF_ERROR(CheckKeys(call, {"stride", "Mesh", "device", "mesh_dim_names"}));
  const auto is_grid = [](const Repr& item) {
    return item.key.empty() && item.kind == Kind::kBrackets;
  };
  if (std::ranges::count_if(call.items, is_grid) != 1) return NoMesh(call.text);
  const Repr& grid = *std::ranges::find_if(call.items, is_grid);
  if (const Repr* names = call.Find("mesh_dim_names")) ReadNames(*names, mesh);
  if (grid.text.starts_with('[')) return ReadGrid(grid, mesh);
  RETURN_IF_ERROR(ReadAxes(grid, mesh));
  if (const Repr* ranks = call.Find("Mesh")) return ReadRanks(*ranks, mesh.shape, mesh);
  const Repr* strides = call.Find("stride");
  return strides != nullptr ? ReadStrides(*strides, mesh) : absl::OkStatus();
}

// "Mesh('dp': 2, 'tp': 4, axis_types=(Auto, Auto))" or "Mesh(axis_sizes=(2,), axis_names=('dp',))".
absl::Status ReadJaxMesh(const Repr& call, MeshOptions& mesh) {
  for (const Repr& item : call.items) {
    if (item.key == "axis_sizes") {
      RETURN_IF_ERROR(ReadAxes(item, mesh));
    } else if (item.key == "axis_names") {
      ReadNames(item, mesh);
    } else if (item.key != "axis_types" && item.key != "device_kind" && item.key != "num_cores") {
      RETURN_IF_ERROR(ReadAxis(item, mesh));
    }
  }
  return absl::OkStatus();
}

// What an item of a ProcessMesh is called: by its key, or by the word before its brackets.
std::string_view NameOf(const Repr& item) { return item.key.empty() ? item.word : item.key; }

bool IsProcessMesh(const Repr& repr) {
  const auto lists_ranks = [](const Repr& item) {
    return item.kind == Kind::kBrackets && NameOf(item) == "process_ids";
  };
  return repr.IsCall("ProcessMesh") || std::ranges::any_of(repr.items, lists_ranks);
}

// "ProcessMesh([[0, 1], [2, 3]], dim_names=['dp', 'tp'])", or as Paddle prints it,
// "{shape: [2,2], process_ids: [0,1,2,3], dim_names: [dp,tp]}".
absl::Status ReadProcessMesh(const Repr& call, MeshOptions& mesh) {
  // Python's __str__ has the last spelling.
  constexpr std::array<std::string_view, 5> kKeys = {"mesh", "dim_names", "shape", "process_ids",
                                                     "dim_nams"};
  for (size_t position = 0; position < call.items.size(); ++position) {
    const Repr& item = call.items[position];
    const bool is_positional = NameOf(item).empty() && position < kKeys.size();
    const std::string_view key = is_positional ? kKeys[position] : NameOf(item);
    if (item.text == "None") continue;
    if (std::ranges::count(kKeys, key) == 0) {
      return Invalid("a ProcessMesh has no ", Quoted(key), DidYouMean(key, kKeys));
    }
    if (item.kind != Kind::kBrackets) {
      return Invalid("expected a list for ", Quoted(key), ", found ", Quoted(item.text));
    }
    if (key == "mesh") RETURN_IF_ERROR(ReadGrid(item, mesh));
    if (key == "shape") RETURN_IF_ERROR(ReadAxes(item, mesh));
    if (key == "process_ids") RETURN_IF_ERROR(ReadRanks(item, {std::ssize(item.items)}, mesh));
    if (key.starts_with("dim_nam")) ReadNames(item, mesh);
  }
  NameAxesAsPaddle(mesh);
  return absl::OkStatus();
}

absl::Status ReadPrinted(std::string_view text, MeshOptions& mesh) {
  ASSIGN_OR_RETURN(const Repr repr, ParseRepr(text));
  if (IsProcessMesh(repr)) return ReadProcessMesh(repr, mesh);
  if (repr.IsCall("DeviceMesh")) return ReadDeviceMesh(repr, mesh);
  if (repr.IsCall("Mesh") || repr.IsCall("AbstractMesh")) return ReadJaxMesh(repr, mesh);
  return WithoutSize(repr)->IsCall("") ? ReadAxes(*WithoutSize(repr), mesh) : NoMesh(text);
}

}  // namespace

absl::StatusOr<IntList> ParseSizes(std::string_view text) {
  ASSIGN_OR_RETURN(const Repr repr, ParseRepr(text));
  const Repr& list = *WithoutSize(repr);
  const auto is_named = [](const Repr& size) { return !size.key.empty(); };
  // A set has no order.
  if (!list.IsCall("") || list.text.starts_with('{') || std::ranges::any_of(list.items, is_named)) {
    return Invalid("expected sizes such as [16, 8] or torch.Size([16, 8]), found ", Quoted(text));
  }
  IntList sizes;
  for (const Repr& size : list.items) {
    ASSIGN_OR_RETURN(sizes.emplace_back(), size.Int());
  }
  return sizes;
}

void NameAxesAsPaddle(MeshOptions& mesh) {
  if (!mesh.names.empty()) return;
  for (int axis = 0; axis < mesh.shape.size(); ++axis)
    mesh.names.push_back(absl::StrCat("d", axis));
}

absl::StatusOr<Mesh> ParseMesh(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  // Python prints a ProcessMesh with no brackets around it.
  if (text.starts_with("shape [")) return ParseMesh(absl::StrCat("{", text, "}"));
  MeshOptions mesh;
  const bool is_printed = text.ends_with(')') || text.ends_with('}');
  RETURN_IF_ERROR(is_printed ? ReadPrinted(text, mesh) : ReadTyped(text, mesh));
  return Mesh::Create(std::move(mesh));
}

}  // namespace shardwise
