#include "engine/wire/description.h"

#include <array>
#include <string_view>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/wire/decode.h"
#include "engine/wire/graph.h"
#include "engine/wire/notation.h"

namespace shardwise {
namespace {

using Kind = Json::Kind;

constexpr std::array<std::string_view, 14> kCallKeys = {
    "op",      "mesh",     "args",   "kwargs", "schema", "outputs", "to",
    "inplace", "strategy", "expect", "id",     "note",   "source",  "features"};
constexpr std::array<std::string_view, 9> kReshardKeys = {
    "mesh", "tensor", "to", "expect", "id", "note", "source", "features", "to_mesh"};
constexpr std::array<std::string_view, 2> kResultKeys = {"shape", "dtype"};

absl::StatusOr<std::vector<Slot>> ReadResults(Json json) {
  std::vector<Slot> results;
  if (json.is_given() && !json.is(Kind::kList)) return json.Expected("a list of tensors");
  if (json.size() > kMaxListLength) {
    return json.Error(json.size(), " results are past the limit of ", kMaxListLength);
  }
  for (const Json entry : json) {
    Slot& result = results.emplace_back();
    if (!entry.is_given()) continue;
    if (const Json placements = entry.Find("placements"); placements.exists()) {
      return placements.Error("a result has no placements; ask for them with 'to'");
    }
    ASSIGN_OR_RETURN(const auto members, entry.Members(kResultKeys));
    const auto [shape, dtype] = members;
    if (!shape.exists()) return entry.Missing("shape");
    ASSIGN_OR_RETURN(result, ReadTensorSpec(shape, dtype));
  }
  return results;
}

}  // namespace

bool DescribesReshard(Json json) {
  return !json.Find("op").exists() && json.Find("tensor").exists();
}

absl::StatusOr<CallDescription> ReadCallDescription(const Registry& registry, Json json) {
  if (DescribesReshard(json)) return json.Error("expected an op's description, found a reshard's");
  if (DescribesGraph(json)) return json.Error("expected an op's description, found a graph");
  ASSIGN_OR_RETURN(const auto members, json.Members(kCallKeys));
  const auto [op, mesh_json, args, kwargs, schema, outputs, to, inplace, strategy, expect, id, note,
              source, features] = members;
  if (!op.exists()) return json.Missing("op");
  if (!mesh_json.exists()) return json.Missing("mesh");
  ASSIGN_OR_RETURN(Mesh mesh, ReadMesh(mesh_json));
  ASSIGN_OR_RETURN(std::vector<Slot> results, ReadResults(outputs));
  std::vector<Domain> hints;
  const auto read_tensor = [&](Json tensor) { return ReadTensor(tensor, mesh, hints); };
  ASSIGN_OR_RETURN(Call call,
                   ReadCall(registry, {op, args, kwargs, schema}, read_tensor, std::move(results)));
  Targets targets;
  if (to.is_given()) {
    ASSIGN_OR_RETURN(targets, ReadTargets(to, call.outputs(), mesh));
  }
  InPlace written = InPlace::kKeep;
  if (inplace.is_given()) {
    ASSIGN_OR_RETURN(const int choice, inplace.OneOf({"keep", "follow"}));
    written = choice == 0 ? InPlace::kKeep : InPlace::kFollow;
  }
  std::optional<Strategy> claim;
  if (strategy.is_given()) {
    ASSIGN_OR_RETURN(claim, ReadStrategy(strategy, call, mesh.axes(), Reading::kExact));
  }
  ASSIGN_OR_RETURN(const Features asked, features.exists() ? ReadFeatures(features) : Features());
  return CallDescription{std::move(mesh),
                         std::move(call),
                         std::move(targets),
                         written,
                         std::move(claim),
                         std::move(hints),
                         asked};
}

absl::StatusOr<ReshardDescription> ReadReshardDescription(Json json, WithoutTarget without_target) {
  if (json.Find("op").exists())
    return json.Error("expected a reshard's description, found an op's");
  ASSIGN_OR_RETURN(const auto members, json.Members(kReshardKeys));
  const auto [mesh, tensor, to, expect, id, note, source, features, to_mesh] = members;
  if (!mesh.exists()) return json.Missing("mesh");
  if (!tensor.exists()) return json.Missing("tensor");
  const bool may_stay = without_target == WithoutTarget::kStay && !to_mesh.is_given();
  if (!to.exists() && !may_stay) return json.Missing("to");
  ReshardDescription reshard;
  ASSIGN_OR_RETURN(reshard.mesh, ReadMesh(mesh));
  ASSIGN_OR_RETURN(reshard.tensor, ReadTensor(tensor, reshard.mesh, reshard.hints));
  if (to_mesh.is_given()) {
    ASSIGN_OR_RETURN(reshard.to_mesh, ReadMesh(to_mesh));
  }
  const Mesh& last_mesh = reshard.to_mesh ? *reshard.to_mesh : reshard.mesh;
  ASSIGN_OR_RETURN(reshard.to, to.exists() ? ReadPlacements(to, reshard.tensor, last_mesh)
                                           : reshard.tensor.layout);
  ASSIGN_OR_RETURN(reshard.features, ReadFeatures(features));
  return reshard;
}

}  // namespace shardwise
