#include "api/options.h"

#include <cmath>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/wire/cluster.h"

namespace shardwise {
namespace {

using enum Option::Kind;

constexpr Option kOpNames = {"names", "", kNames, "NAME", "The ops; by default all"};
constexpr Option kObjective = {"objective", "--objective", kWord, "UNIT",
                               "What to minimise: seconds (the default) or bytes"};
constexpr Option kStrict = {"strict", "--strict", kSwitch, "", "Refuse an op that has no rule"};
constexpr Option kNoRule = {"no_rule", "--no-rule", kSwitch, "",
                            "Take the fallback even if the op has a rule"};
constexpr Option kRank = {"rank", "--rank", kNumber, "N",
                          "Add that rank's shapes, offsets and local program"};
constexpr Option kWithReshards = {"with_reshards", "--with-reshards", kSwitch, "",
                                  "With --rank: put the reshards into that rank's program"};
constexpr Option kFeatures = {"features", "--features", kWords, "NAMES",
                              "What answers may hold: all, or of collectives,strided,ragged"};
constexpr Option kNotation = {"notation", "--notation", kWord, "NAME",
                              "Write layouts as placements (the default), or as paddle does"};
constexpr Option kDataSeed = {"seed", "--seed", kNumber, "N",
                              "The seed of the simulated data (default 0)"};
constexpr Option kSearchSeed = {"seed", "--seed", kNumber, "N",
                                "The seed of the search (default 0)"};
constexpr Option kMemoryLimit = {"memory_limit", "--memory-limit", kQuantity, "BYTES",
                                 "What a rank may hold, such as 80GB or 64GiB"};
constexpr Option kOptimizerState = {
    "optimizer_state", "--optimizer-state", kNumber, "BYTES",
    "Memory for each element of a parameter: 8 for Adam in float32"};
constexpr Option kLoadFactor = {"load_factor", "--load-factor", kNumber, "TIMES",
                                "The busiest experts' rows, in even shares (default 1)"};
constexpr Option kDeviceFlops = {"device_flops", "--device-flops", kNumber, "RATE",
                                 "A rank's operations a second (default 4e14)"};
constexpr Option kDeviceBandwidth = {"device_bandwidth", "--device-bandwidth", kNumber, "RATE",
                                     "The bytes a second of a rank's memory (default 2e12)"};
constexpr Option kTimeLimit = {"time_limit", "--time-limit", kNumber, "SECONDS",
                               "How long to search for a plan (default 10)"};
constexpr Option kWorkLimit = {"work_limit", "--work-limit", kNumber, "STEPS",
                               "How much to search, in place of the default time limit"};
constexpr Option kThreads = {"threads", "--threads", kNumber, "N",
                             "Threads to search on (default: one a core, up to 8)"};
constexpr Option kCluster = {"cluster", "--cluster", kFile, "FILE",
                             "Price steps on this cluster: a file, or a100, h100 or h200"};
constexpr Option kChooseMesh = {"choose_mesh", "--choose-mesh", kSwitch, "",
                                "Compare the cluster's meshes, and plan on the best"};
constexpr Option kRecompute = {"recompute", "--recompute", kSwitch, "",
                               "Let forward nodes run again, where memory is short"};
constexpr Option kAccumulate = {"accumulate", "--accumulate", kSwitch, "",
                                "Count the gradients of earlier steps, which are added to"};
constexpr Option kLayers = {"layers", "--layers", kWord, "HOW",
                            "Repeated layers are uniform (the default on a cluster) or free"};
constexpr Option kParameterDType = {"parameter_dtype", "--parameter-dtype", kWord, "DTYPE",
                                    "What parameters and their gradients are stored in"};
constexpr Option kComputeDType = {"compute_dtype", "--compute-dtype", kWord, "DTYPE",
                                  "Refuse a graph that was traced in another"};
constexpr Option kReduceDType = {"reduce_dtype", "--reduce-dtype", kWord, "DTYPE",
                                 "What gradients are reduced in"};

absl::StatusOr<bool> ParseSwitch(std::string_view text) { return text == "true"; }

absl::StatusOr<Objective> ParseObjective(std::string_view text) {
  const std::string_view word = absl::StripAsciiWhitespace(text);
  if (absl::EqualsIgnoreCase(word, "seconds")) return Objective::kSeconds;
  if (absl::EqualsIgnoreCase(word, "bytes")) return Objective::kBytes;
  return Invalid("expected 'seconds' or 'bytes', found ", Quoted(text),
                 DidYouMean(word, {"seconds", "bytes"}));
}

absl::StatusOr<Notation> ParseNotation(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (word == "placements") return Notation::kPlacements;
  if (word == "paddle") return Notation::kPaddle;
  return Invalid("expected 'placements' or 'paddle', found ", Quoted(text),
                 DidYouMean(word, {"placements", "paddle"}));
}

absl::StatusOr<bool> ParseLayers(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (word == "uniform" || word == "free") return word == "uniform";
  return Invalid("expected 'uniform' or 'free', found ", Quoted(text),
                 DidYouMean(word, {"uniform", "free"}));
}

absl::StatusOr<int64_t> ParseCount(std::string_view text) {
  if (int64_t count = 0; absl::SimpleAtoi(text, &count) && count >= 0) return count;
  return Invalid("expected an integer from 0 to 2^63 - 1, found ", Quoted(text));
}

absl::StatusOr<int> ParseThreads(std::string_view text) {
  constexpr int kMostThreads = 1024;
  if (int count = 0; absl::SimpleAtoi(text, &count) && count >= 1 && count <= kMostThreads) {
    return count;
  }
  return Invalid("expected an integer from 1 to ", kMostThreads, ", found ", Quoted(text));
}

template <int kLeast>
absl::StatusOr<double> ParseAtLeast(std::string_view text) {
  if (double amount = 0; absl::SimpleAtod(text, &amount) && amount >= kLeast) return amount;
  return Invalid("expected a number, ", kLeast, " or more, found ", Quoted(text));
}

// "80000000000", "8e10", "80GB", "80G" or "74.5 GiB".
absl::StatusOr<int64_t> ParseBytes(std::string_view given) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(given));
  std::string_view text = lower;
  absl::ConsumeSuffix(&text, "b");
  if (int64_t exact = 0; absl::SimpleAtoi(text, &exact) && exact >= 0) return exact;
  const bool is_binary = absl::ConsumeSuffix(&text, "i");
  const size_t power = text.empty() ? 0 : std::string_view("kmgtp").find(text.back()) + 1;
  if (power > 0) text.remove_suffix(1);
  if (double bytes = 0; (power > 0 || !is_binary) && absl::SimpleAtod(text, &bytes)) {
    bytes *= std::pow(is_binary ? 1024 : 1000, power);
    if (bytes >= 0 && bytes < 0x1p63) return std::llround(bytes);
  }
  return Invalid("expected bytes, such as 80GB, 64GiB or 1000000, found ", Quoted(given));
}

template <typename Field, typename Parsed>
BoundOption Bind(const Option& option, Field& field,
                 absl::StatusOr<Parsed> (*parse)(std::string_view)) {
  return {&option, [&field, parse](std::string_view text) -> absl::Status {
            ASSIGN_OR_RETURN(field, parse(text));
            return absl::OkStatus();
          }};
}

BoundOption BindNames(std::vector<std::string>& names) {
  return {&kOpNames, [&names](std::string_view name) {
            names.emplace_back(name);
            return absl::OkStatus();
          }};
}

BoundOptions Joined(BoundOptions first, const BoundOptions& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Those of every ability that solves a call.
template <typename Settings>
BoundOptions SolvingOptionsOf(Settings& settings) {
  return {Bind(kObjective, settings.objective, ParseObjective),
          Bind(kFeatures, settings.features, ParseFeatures), Switch(kStrict, settings.strict),
          Switch(kNoRule, settings.no_rule), Bind(kCluster, settings.cluster, LoadCluster)};
}

}  // namespace

BoundOption Switch(const Option& option, bool& field) { return Bind(option, field, ParseSwitch); }

BoundOptions OptionsOf(OpsSettings& settings) { return {BindNames(settings.names)}; }

BoundOptions OptionsOf(StrategiesSettings& settings) {
  return {Bind(kFeatures, settings.features, ParseFeatures),
          Bind(kNotation, settings.notation, ParseNotation)};
}

BoundOptions OptionsOf(SolveSettings& settings) {
  return Joined(SolvingOptionsOf(settings), {Bind(kRank, settings.rank, ParseCount),
                                             Switch(kWithReshards, settings.with_reshards),
                                             Bind(kNotation, settings.notation, ParseNotation)});
}

BoundOptions OptionsOf(ReshardSettings& settings) {
  return {Bind(kObjective, settings.objective, ParseObjective),
          Bind(kFeatures, settings.features, ParseFeatures), Bind(kRank, settings.rank, ParseCount),
          Bind(kNotation, settings.notation, ParseNotation),
          Bind(kCluster, settings.cluster, LoadCluster)};
}

BoundOptions OptionsOf(ShowSettings& settings) { return SolvingOptionsOf(settings); }

BoundOptions GraphOptionsOf(PlanSettings& settings) {
  return {Bind(kMemoryLimit, settings.memory_limit, ParseBytes),
          Bind(kOptimizerState, settings.optimizer_state, ParseAtLeast<0>),
          Switch(kRecompute, settings.recompute),
          Switch(kAccumulate, settings.accumulate),
          Bind(kLayers, settings.uniform_layers, ParseLayers),
          Bind(kParameterDType, settings.parameter_dtype, ParseDType),
          Bind(kComputeDType, settings.compute_dtype, ParseDType),
          Bind(kReduceDType, settings.reduce_dtype, ParseDType),
          Bind(kLoadFactor, settings.load_factor, ParseAtLeast<1>),
          Bind(kDeviceFlops, settings.device_flops, ParseAtLeast<1>),
          Bind(kDeviceBandwidth, settings.device_bandwidth, ParseAtLeast<1>),
          Bind(kTimeLimit, settings.time_limit, ParseAtLeast<0>),
          Bind(kWorkLimit, settings.work_limit, ParseCount),
          Bind(kThreads, settings.threads, ParseThreads)};
}

BoundOptions OptionsOf(PlanSettings& settings) {
  return Joined(
      {Bind(kObjective, settings.objective, ParseObjective),
       Bind(kFeatures, settings.features, ParseFeatures), Switch(kStrict, settings.strict),
       Bind(kRank, settings.rank, ParseCount), Bind(kSearchSeed, settings.seed, ParseCount),
       Bind(kNotation, settings.notation, ParseNotation),
       Bind(kCluster, settings.cluster, LoadCluster), Switch(kChooseMesh, settings.choose_mesh)},
      GraphOptionsOf(settings));
}

BoundOptions OptionsOf(ValidateSettings& settings) {
  return Joined(Joined(SolvingOptionsOf(settings), {Bind(kDataSeed, settings.seed, ParseCount)}),
                GraphOptionsOf(settings.plan));
}

BoundOptions OptionsOf(ValidateAllOptions& settings) {
  return {BindNames(settings.ops), Bind(kDataSeed, settings.seed, ParseCount),
          Bind(kFeatures, settings.features, ParseFeatures)};
}

BoundOptions OptionsOf(DiscoverSettings& settings) {
  return {Bind(kDataSeed, settings.seed, ParseCount)};
}

}  // namespace shardwise
