#include "engine/layout/cluster.h"

#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

struct Preset {
  std::string_view name;
  double within_host;
  double between_hosts;
  double flops;
  double memory_bandwidth;
  int64_t memory;
};

// Rates that a job sustains, and the memory that it can use: each is below the data sheet's.
constexpr std::array<Preset, 3> kPresets = {{
    {"a100", 2.3e11, 2.5e10, 2.2e14, 1.6e12, 72'000'000'000},
    {"h100", 3.6e11, 5e10, 6e14, 2.7e12, 72'000'000'000},
    {"h200", 3.6e11, 5e10, 6e14, 3.9e12, 127'000'000'000},
}};

absl::Status CheckRange(std::string_view key, double found, double least, double most,
                        std::string_view unit) {
  if (found >= least && found <= most) return absl::OkStatus();
  return Invalid("'", key, "' must be from ", least, " to ", most, unit, ", found ", found);
}

absl::Status CheckCount(std::string_view key, int64_t found) {
  if (found >= 1 && found <= kMaxRanks) return absl::OkStatus();
  return Invalid("'", key, "' must be from 1 to ", kMaxRanks, ", found ", found);
}

// The ranges are narrow enough to catch GB/s and microseconds, which are what people know by heart.
absl::Status CheckLink(const Cluster::Link& link) {
  RETURN_IF_ERROR(CheckRange("bandwidth", link.bandwidth, 1e5, 1e18, " bytes a second"));
  return CheckRange("latency", link.latency, 0, 0.1, " seconds");
}

}  // namespace

absl::Status CheckCluster(const Cluster& cluster) {
  RETURN_IF_ERROR(CheckCount("hosts", cluster.hosts.value_or(1)));
  RETURN_IF_ERROR(CheckCount("ranks_per_host", cluster.ranks_per_host));
  RETURN_IF_ERROR(CheckRange("launch_latency", cluster.launch_latency, 0, 0.1, " seconds"));
  RETURN_IF_ERROR(Within("within_host", CheckLink(cluster.within_host)));
  RETURN_IF_ERROR(Within("between_hosts", CheckLink(cluster.between_hosts)));
  for (const auto& [key, rate] : {std::pair("flops", cluster.flops),
                                  std::pair("memory_bandwidth", cluster.memory_bandwidth)}) {
    if (rate) RETURN_IF_ERROR(Within("device", CheckRange(key, *rate, 1e5, 1e30, " a second")));
  }
  if (!cluster.memory) return absl::OkStatus();
  return Within("device",
                CheckRange("memory", static_cast<double>(*cluster.memory), 1e4, 1e18, " bytes"));
}

absl::StatusOr<Cluster> ClusterPreset(std::string_view name) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(name));
  for (const Preset& preset : kPresets) {
    if (preset.name != word) continue;
    // The latencies are those of DTensor's cost model.
    return Cluster{.name = word,
                   .ranks_per_host = 8,
                   .launch_latency = 6.6e-6,
                   .within_host = {preset.within_host, 0.6e-6},
                   .between_hosts = {preset.between_hosts, 2.7e-6},
                   .flops = preset.flops,
                   .memory_bandwidth = preset.memory_bandwidth,
                   .memory = preset.memory};
  }
  return Invalid("expected the preset 'a100', 'h100' or 'h200', found ", Quoted(name));
}

}  // namespace shardwise
