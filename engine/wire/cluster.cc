#include "engine/wire/cluster.h"

#include <array>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "engine/json/reader.h"

namespace shardwise {
namespace {

template <size_t N>
using Keys = std::array<std::string_view, N>;

constexpr Keys<10> kClusterKeys = {
    "preset",      "name",          "hosts",  "ranks_per_host", "launch_latency",
    "within_host", "between_hosts", "device", "note",           "source"};
constexpr Keys<2> kLinkKeys = {"bandwidth", "latency"};
constexpr Keys<3> kDeviceKeys = {"flops", "memory_bandwidth", "memory"};

template <typename T, typename Field>
absl::Status ReadIfGiven(Json json, absl::StatusOr<T> (Json::*read)() const, Field& field) {
  if (json.is_given()) {
    ASSIGN_OR_RETURN(field, (json.*read)());
  }
  return absl::OkStatus();
}

absl::Status ReadLink(Json json, Cluster::Link& link) {
  if (!json.is_given()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto members, json.Members(kLinkKeys));
  if (link.bandwidth == 0 && !members[0].is_given()) return json.Missing("bandwidth");
  RETURN_IF_ERROR(ReadIfGiven(members[0], &Json::Float, link.bandwidth));
  return ReadIfGiven(members[1], &Json::Float, link.latency);
}

absl::Status ReadDevice(Json json, Cluster& cluster) {
  if (!json.is_given()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto members, json.Members(kDeviceKeys));
  RETURN_IF_ERROR(ReadIfGiven(members[0], &Json::Float, cluster.flops));
  RETURN_IF_ERROR(ReadIfGiven(members[1], &Json::Float, cluster.memory_bandwidth));
  return ReadIfGiven(members[2], &Json::Int, cluster.memory);
}

absl::StatusOr<Cluster> ReadPreset(Json json) {
  ASSIGN_OR_RETURN(const std::string_view name, json.String());
  return json.Locate(ClusterPreset(name));
}

// All that a cluster need not state: the latencies, which every preset has alike.
Cluster Defaults() {
  const Cluster preset = *ClusterPreset("h100");
  return {.launch_latency = preset.launch_latency,
          .within_host = {.latency = preset.within_host.latency},
          .between_hosts = {.latency = preset.between_hosts.latency}};
}

absl::StatusOr<Cluster> ReadObject(Json json) {
  ASSIGN_OR_RETURN(const auto members, json.Members(kClusterKeys));
  const auto [preset, name, hosts, ranks_per_host, launch_latency, within_host, between_hosts,
              device, note, source] = members;
  ASSIGN_OR_RETURN(Cluster cluster, preset.is_given() ? ReadPreset(preset) : Defaults());
  RETURN_IF_ERROR(ReadIfGiven(name, &Json::String, cluster.name));
  RETURN_IF_ERROR(ReadIfGiven(hosts, &Json::Int, cluster.hosts));
  RETURN_IF_ERROR(ReadIfGiven(ranks_per_host, &Json::Int, cluster.ranks_per_host));
  RETURN_IF_ERROR(ReadIfGiven(launch_latency, &Json::Float, cluster.launch_latency));
  RETURN_IF_ERROR(ReadLink(within_host, cluster.within_host));
  RETURN_IF_ERROR(ReadLink(between_hosts, cluster.between_hosts));
  RETURN_IF_ERROR(ReadDevice(device, cluster));
  if (preset.is_given()) return cluster;
  if (!ranks_per_host.is_given()) return json.Missing("ranks_per_host");
  // A link that no message can take may be left out.
  if (!between_hosts.is_given()) {
    if (cluster.hosts != 1) return json.Missing("between_hosts");
    cluster.between_hosts = cluster.within_host;
  }
  if (!within_host.is_given()) {
    if (cluster.ranks_per_host != 1 || !between_hosts.is_given())
      return json.Missing("within_host");
    cluster.within_host = cluster.between_hosts;
  }
  return cluster;
}

void WriteLink(const Cluster::Link& link, JsonWriter& out) {
  out.BeginObject().Key("bandwidth").Float(link.bandwidth);
  out.Key("latency").Float(link.latency).EndObject();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Cluster>> ReadCluster(Json json) {
  ASSIGN_OR_RETURN(Cluster cluster,
                   json.is(Json::Kind::kString) ? ReadPreset(json) : ReadObject(json));
  RETURN_IF_ERROR(json.Locate(CheckCluster(cluster)));
  return std::make_shared<const Cluster>(std::move(cluster));
}

absl::StatusOr<std::shared_ptr<const Cluster>> LoadCluster(std::string_view text) {
  absl::StatusOr<Cluster> preset = ClusterPreset(text);
  if (preset.ok()) return std::make_shared<const Cluster>(*std::move(preset));
  absl::StatusOr<TextInput> input = absl::StripLeadingAsciiWhitespace(text).starts_with('{')
                                        ? TextInput::FromBytes(std::string(text))
                                        : TextInput::Open(std::string(text));
  if (!input.ok()) {
    return Invalid(input.status().message(), "; and as no file, ", preset.status().message());
  }
  JsonDocument document;
  RETURN_IF_ERROR(JsonReader::ReadOne(*std::move(input), document));
  return ReadCluster(document.root());
}

void WriteCluster(const Cluster& cluster, JsonWriter& out) {
  out.BeginObject();
  if (!cluster.name.empty()) out.Key("name").String(cluster.name);
  if (cluster.hosts) out.Key("hosts").Int(*cluster.hosts);
  out.Key("ranks_per_host").Int(cluster.ranks_per_host);
  out.Key("launch_latency").Float(cluster.launch_latency);
  WriteLink(cluster.within_host, out.Key("within_host"));
  WriteLink(cluster.between_hosts, out.Key("between_hosts"));
  out.Key("device").BeginObject();
  if (cluster.flops) out.Key("flops").Float(*cluster.flops);
  if (cluster.memory_bandwidth) out.Key("memory_bandwidth").Float(*cluster.memory_bandwidth);
  if (cluster.memory) out.Key("memory").Int(*cluster.memory);
  out.EndObject().EndObject();
}

}  // namespace shardwise
