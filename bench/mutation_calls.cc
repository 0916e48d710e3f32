// The calls of the mutation benchmark: each op's samples, and for each op one of them at real size.
// It prints a line of JSON for each.
//
//   mutation_calls SEED
#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "api/engine.h"
#include "engine/base/status.h"
#include "engine/op/domain.h"
#include "engine/op/samples.h"
#include "engine/sim/limits.h"
#include "engine/sim/random.h"
#include "engine/sim/shrink.h"
#include "engine/wire/encode.h"

namespace shardwise {
namespace {

// On two ranks or more such a call is past the load at which it is shrunk.
constexpr double kLeastRealLoad = kShrinkPastLoad / 2.0;
constexpr double kMostRealLoad = 1.5 * kLeastRealLoad;
constexpr int kFormsForOneAtRealSize = 10;
constexpr int kAttempts = 4000;

// Multiplies equal sizes alike, and other integers and scalars now and then. It knows nothing of
// what an argument means, so that it shares no blind spot with shrinking.
std::optional<Call> TryToEnlarge(const Call& sample, Random& random) {
  const int64_t base = int64_t{2} << random.Below(9);
  std::map<int64_t, int64_t> factors;
  const auto enlarge = [&](int64_t& size) {
    const int64_t factor = random.Pick(std::array{int64_t{1}, base, base, base, base * base});
    size *= factors.try_emplace(std::abs(size), factor).first->second;
  };
  Request request = sample.ToRequest();
  for (TensorSpec* tensor : TensorsOf(request, sample)) {
    for (int dim = 0; tensor != nullptr && dim < tensor->dims(); ++dim) {
      if (tensor->shape[dim] > 1) enlarge(tensor->shape[dim]);
    }
  }
  const double scale = random.Pick(std::array{1.0, 1.0, 1.0, 1.0, 1e9, 1e-9});
  const bool keeps_units = random.OneIn(2);
  const auto enlarge_argument = [&](int64_t& integer) {
    const int64_t size = std::abs(integer);
    if (size < 1 << 20 && (size > 1 || !keeps_units)) enlarge(integer);
  };
  for (int position = 0; position < request.args.size(); ++position) {
    const Parameter& parameter = sample.schema().arguments[position];
    Value& argument = request.args[position];
    if (auto* real = argument.If<double>(); real && parameter.type != Type::kFloat) *real *= scale;
    if (parameter.type != Type::kInt || parameter.name.starts_with("dim")) continue;
    if (auto* integer = argument.If<int64_t>()) enlarge_argument(*integer);
    if (auto* list = argument.If<IntList>()) std::ranges::for_each(*list, enlarge_argument);
  }
  absl::StatusOr<Call> call = sample.Rebind(request);
  if (!call.ok()) return std::nullopt;
  const double load = LoadOf(*call, 1);
  if (load < kLeastRealLoad || load > kMostRealLoad) return std::nullopt;
  return *std::move(call);
}

void WriteSlots(absl::Span<const Slot> slots, JsonWriter& json) {
  json.List(slots,
            [&](const Slot& slot) { WriteUnplacedValue(slot ? Value(*slot) : Value(), json); });
}

void WriteDomain(const Domain& domain, JsonWriter& json) {
  constexpr std::array kKinds = {"any", "nonzero", "range", "distinct", "sorted", "values"};
  json.BeginObject().Key("kind").String(kKinds[static_cast<size_t>(domain.kind)]);
  json.Key("low").Float(domain.low).Key("high").Float(domain.high);
  if (domain.also) json.Key("also").Float(*domain.also);
  json.Key("values").List(domain.values, [&](double value) { json.Float(value); });
  json.EndObject();
}

absl::Status Print(const Call& call, std::string_view size) {
  ASSIGN_OR_RETURN(const std::vector<Domain> domains, Domains::Of(call));
  std::string line;
  JsonWriter json(line);
  json.BeginObject().Key("op").String(FullName(call.op())).Key("size").String(size);
  json.Key("args").BeginObject();
  for (int position = 0; position < call.schema().arguments.size(); ++position) {
    WriteUnplacedValue(call.Argument(position), json.Key(call.schema().arguments[position].name));
  }
  json.EndObject().Key("first_slots").BeginObject();
  for (int position = 0; position < call.schema().arguments.size(); ++position) {
    json.Key(call.schema().arguments[position].name).Int(call.SlotsOfArgument(position).first);
  }
  json.EndObject().Key("size_argument").String(call.op().def().size_argument);
  WriteSlots(call.inputs(), json.Key("inputs"));
  WriteSlots(call.outputs(), json.Key("outputs"));
  json.Key("domains").List(domains, [&](const Domain& domain) { WriteDomain(domain, json); });
  json.Key("written").BeginList();
  for (const Write& write : call.writes()) {
    if (write.output < 0) json.Int(write.input);
  }
  json.EndList().EndObject();
  std::puts(line.c_str());
  return absl::OkStatus();
}

absl::Status PrintAll(uint64_t seed) {
  ASSIGN_OR_RETURN(const Engine engine, Engine::Create());
  Random random(seed);
  for (const Op* op : engine.registry().ops()) {
    ASSIGN_OR_RETURN(const std::vector<Call> samples, SampleCalls(*op));
    for (const Call& sample : samples) RETURN_IF_ERROR(Print(sample, "sample"));
    // A derived form shrinks as its op does.
    if (op->base != nullptr && !random.OneIn(kFormsForOneAtRealSize)) continue;
    std::optional<Call> real;
    for (int i = 0; i < kAttempts && !real && !samples.empty(); ++i) {
      real = TryToEnlarge(samples[random.Below(samples.size())], random);
    }
    if (real) RETURN_IF_ERROR(Print(*real, "real"));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace shardwise

int main(int argc, char** argv) {
  uint64_t seed = 0;
  const absl::Status status = argc == 2 && absl::SimpleAtoi(argv[1], &seed)
                                  ? shardwise::PrintAll(seed)
                                  : shardwise::Invalid("usage: mutation_calls SEED");
  if (!status.ok()) std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
