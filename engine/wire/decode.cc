#include "engine/wire/decode.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/interop/printed.h"
#include "engine/layout/layout_text.h"
#include "engine/layout/token_routing.h"
#include "engine/wire/cluster.h"
#include "engine/wire/notation.h"

namespace shardwise {
namespace {

using Kind = Json::Kind;
using TensorReader = absl::FunctionRef<absl::StatusOr<TensorSpec>(Json)>;
template <size_t N>
using Keys = std::array<std::string_view, N>;

constexpr Keys<10> kMeshKeys = {"shape",     "names",       "bandwidth",   "latency", "ranks",
                                "dim_names", "process_ids", "load_factor", "routing", "cluster"};
constexpr Keys<3> kRoutingKeys = {"tokens", "runs", "ends"};
constexpr Keys<11> kTensorKeys = {"shape",     "dtype",        "placements",  "range",
                                  "value",     "dims_mapping", "partial",     "partition_spec",
                                  "unreduced", "reduced",      "split_factor"};
constexpr Keys<3> kStrategyKeys = {"inputs", "outputs", "rewrite"};

template <typename T, typename List>
absl::Status ReadList(Json json, absl::StatusOr<T> (Json::*read)() const, List& list) {
  if (!json.is(Kind::kList)) return json.Expected("a list");
  for (const Json entry : json) {
    ASSIGN_OR_RETURN(const T value, (entry.*read)());
    list.emplace_back(value);
  }
  return absl::OkStatus();
}

// A list of integers, or a string as Python prints a shape.
absl::Status ReadSizes(Json json, IntList& sizes) {
  if (!json.is(Kind::kString)) return ReadList(json, &Json::Int, sizes);
  ASSIGN_OR_RETURN(sizes, json.Locate(ParseSizes(json.node().text)));
  return absl::OkStatus();
}

absl::StatusOr<TokenRouting> ReadTokenRouting(Json json) {
  ASSIGN_OR_RETURN(const auto members, json.Members(kRoutingKeys));
  const auto [tokens, runs, ends] = members;
  TokenRouting routing;
  if (ends.is_given()) RETURN_IF_ERROR(ReadList(ends, &Json::Int, routing.ends));
  if (!runs.is_given()) return routing;
  if (!tokens.is_given()) return json.Missing("tokens");
  if (!runs.is(Kind::kList)) return runs.Expected("a list");
  ASSIGN_OR_RETURN(routing.tokens, tokens.Int());
  routing.runs.emplace();
  for (const Json run : runs) {
    IntList pair;
    RETURN_IF_ERROR(ReadList(run, &Json::Int, pair));
    if (pair.size() != 2) return run.Expected("a count of rows and their token");
    routing.runs->push_back({pair[0], pair[1]});
  }
  return routing;
}

// To a Mesh an empty list means the default, so one that is written must not be empty.
template <typename T, typename List>
absl::Status ReadMeshList(Json json, absl::StatusOr<T> (Json::*read)() const, List& list) {
  if (!json.is_given()) return absl::OkStatus();
  RETURN_IF_ERROR(ReadList(json, read, list));
  return list.empty() ? json.Error("the list is empty") : absl::OkStatus();
}

absl::StatusOr<Domain> ReadRange(Json json) {
  std::vector<double> bounds;
  RETURN_IF_ERROR(ReadList(json, &Json::Float, bounds));
  if (bounds.size() != 2) return json.Expected("[low, high]");
  if (bounds[0] < bounds[1] && std::isfinite(bounds[1] - bounds[0])) {
    return Domain{.kind = Domain::Kind::kRange, .low = bounds[0], .high = bounds[1]};
  }
  return json.Error("expected finite bounds with low < high, found ", bounds[0], " and ",
                    bounds[1]);
}

absl::Status ReadElements(Json json, absl::Span<const int64_t> shape, std::vector<double>& values) {
  if (shape.empty()) {
    ASSIGN_OR_RETURN(values.emplace_back(),
                     json.is(Kind::kBool) ? static_cast<double>(*json.Bool()) : json.Float());
    return absl::OkStatus();
  }
  if (!json.is(Kind::kList) || json.size() != shape[0]) {
    return json.Expected(absl::StrCat("a list of ", Counted(shape[0], "entry", "entries")));
  }
  for (const Json entry : json) RETURN_IF_ERROR(ReadElements(entry, shape.subspan(1), values));
  return absl::OkStatus();
}

// One number for every element, a flat list, or lists nested as the shape is.
absl::StatusOr<Domain> ReadValues(Json json, const TensorSpec& tensor) {
  Shape shape;
  if (json.is(Kind::kList))
    shape = json.At(0).is(Kind::kList) ? tensor.shape : Shape{tensor.elements()};
  Domain domain = {.kind = Domain::Kind::kValues};
  RETURN_IF_ERROR(ReadElements(json, shape, domain.values));
  return domain;
}

absl::StatusOr<Value> ReadValue(Json json, TensorReader read_tensor);

absl::StatusOr<Value> ReadListValue(Json json, TensorReader read_tensor) {
  if (json.size() > kMaxListLength) {
    return json.Error("a list of ", json.size(), " entries is past the limit of ", kMaxListLength);
  }
  IntList integers;
  for (const Json entry : json) {
    if (entry.is(Kind::kInteger)) integers.push_back(entry.node().integer);
  }
  if (!integers.empty() && integers.size() == json.size()) return Value(std::move(integers));
  Value::List list;
  list.reserve(json.size());
  for (const Json entry : json) {
    ASSIGN_OR_RETURN(list.emplace_back(), ReadValue(entry, read_tensor));
  }
  return Value(std::move(list));
}

absl::StatusOr<Value> ReadValue(Json json, TensorReader read_tensor) {
  const Json::Node& node = json.node();
  switch (node.kind) {
    case Kind::kNull:
      return Value();
    case Kind::kBool:
      return Value(node.integer != 0);
    case Kind::kInteger:
    case Kind::kHugeInteger:
      return json.Int();
    case Kind::kFloat:
      return Value(node.number);
    case Kind::kString:
      if (IsPrintedTensor(node.text)) break;
      if (node.text.starts_with("torch.Size(")) return json.Locate(ParseSizes(node.text));
      return Value(std::string(node.text));
    case Kind::kList:
      return ReadListValue(json, read_tensor);
    case Kind::kObject:
      break;
  }
  return read_tensor(json);
}

absl::Status ReadArguments(Json json, TensorReader read_tensor, Request& request) {
  if (json.size() > kMaxArguments) {
    return json.Error(json.size(), " arguments are past the limit of ", kMaxArguments);
  }
  const bool is_named = json.is(Kind::kObject);
  if (!is_named) request.args.reserve(json.size());
  for (const Json argument : json) {
    Value& value = is_named ? request.kwargs.emplace_back(argument.key(), Value()).second
                            : request.args.emplace_back();
    ASSIGN_OR_RETURN(value, ReadValue(argument, read_tensor));
  }
  return absl::OkStatus();
}

// The argument called `name` in the op called `op`, however it was given.
Json FindArgument(const Registry& registry, const CallMembers& members, const Request& request,
                  std::string_view op, std::string_view name) {
  for (const Json named : {members.kwargs.Find(name), members.args.Find(name)}) {
    if (named.exists()) return named;
  }
  if (const auto overloads = registry.Find(op); overloads.ok()) {
    return members.args.At(overloads->front()->schema.Find(name));
  }
  const absl::StatusOr<Schema> schema = ParseSchema(request.schema);
  return schema.ok() ? members.args.At(schema->Find(name)) : Json();
}

// The value that an error from binding is about. Its message reads "OP: ... 'ARGUMENT' ...".
Json Culprit(const Registry& registry, const CallMembers& members, const Request& request,
             const absl::Status& status) {
  if (absl::IsNotFound(status)) return members.op;
  if (!request.schema.empty() && !ParseSchema(request.schema).ok()) return members.schema;
  std::string_view message = status.message();
  const std::string_view op = message.substr(0, message.find(": "));
  if (const size_t quote = message.find('\''); quote != message.npos) {
    message.remove_prefix(quote + 1);
    const std::string_view name = message.substr(0, message.find_first_of("'["));
    const Json argument =
        name.empty() ? Json() : FindArgument(registry, members, request, op, name);
    message.remove_prefix(name.size());
    int entry = -1;
    const bool names_entry = absl::ConsumePrefix(&message, "': entry ") &&
                             absl::SimpleAtoi(message.substr(0, message.find(':')), &entry);
    if (names_entry && argument.At(entry).exists()) return argument.At(entry);
    if (argument.exists()) return argument;
  }
  return members.args.exists() ? members.args : members.op;
}

absl::StatusOr<const Rewrite*> FindRewrite(const Call& call, std::string_view name) {
  ASSIGN_OR_RETURN(Rows rows, Rows::Of(call, Features::All()));
  // Some rows are offered only where the first input comes by token.
  if (!call.inputs().empty() && call.inputs()[0]) rows.AddPattern(call, 0, 0, Pattern::ByToken());
  std::vector<std::string_view> names;
  for (int row = 0; row < rows.size(); ++row) {
    if (rows.rewrite(row) == nullptr) continue;
    if (names.emplace_back(rows.rewrite(row)->name) == name) return rows.rewrite(row);
  }
  return Invalid("the rule of ", call.op().name, " has no rewrite ", Quoted(name), " for this call",
                 DidYouMean(name, names));
}

// In a call over lists, the rewrite is that of each entry that is split at all.
absl::Status SetEntryRewrites(const Call& call, std::string_view name, Strategy& strategy) {
  strategy.inner.resize(call.entries().size());
  for (int i = 0; i < call.entries().size(); ++i) {
    const Strategy of_entry = EntryStrategy(call, i, strategy);
    if (std::ranges::count(of_entry.layouts, 0, &Layout::split_axes) == of_entry.layouts.size())
      continue;
    ASSIGN_OR_RETURN(strategy.inner[i], FindRewrite(call.entries()[i], name));
    strategy.rewrite = strategy.inner[i];
  }
  return strategy.rewrite != nullptr ? absl::OkStatus() : FindRewrite(call, name).status();
}

// Several have a + between them, the outermost first.
absl::Status SetRewrites(const Call& call, std::string_view names, Strategy& strategy) {
  if (!call.entries().empty()) return SetEntryRewrites(call, names, strategy);
  for (const std::string_view name : absl::StrSplit(names, '+')) {
    if (name == "new_out" && call.op().form == Form::kOut) {
      strategy.allocates_out = true;
      continue;
    }
    ASSIGN_OR_RETURN(const Rewrite* rewrite, FindRewrite(call, name));
    strategy.rewrite == nullptr ? void(strategy.rewrite = rewrite)
                                : strategy.inner.push_back(rewrite);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Layout>> ReadTarget(Json json, const Slot& result, const Mesh& mesh) {
  if (!json.is_given()) return std::nullopt;
  if (!result) return json.Expected("null, for this result is undefined");
  return ReadPlacements(json, *result, mesh);
}

}  // namespace

absl::StatusOr<Mesh> ReadMesh(Json json) {
  MeshOptions options;
  if (json.is(Kind::kObject)) {
    ASSIGN_OR_RETURN(const auto members, json.Members(kMeshKeys));
    const auto [shape, names, bandwidth, latency, ranks, dim_names, process_ids, load_factor,
                routing, cluster] = members;
    if (!shape.exists()) return json.Missing("shape");
    for (const auto& [ours, paddles] : {std::pair(names, dim_names), {ranks, process_ids}}) {
      if (!ours.is_given() || !paddles.is_given()) continue;
      return paddles.Error("give ", Quoted(ours.key()), " or ", Quoted(paddles.key()),
                           ", not both");
    }
    RETURN_IF_ERROR(ReadSizes(shape, options.shape));
    RETURN_IF_ERROR(
        ReadMeshList(names.is_given() ? names : dim_names, &Json::String, options.names));
    RETURN_IF_ERROR(ReadMeshList(bandwidth, &Json::Float, options.bandwidth));
    RETURN_IF_ERROR(ReadMeshList(latency, &Json::Float, options.latency));
    RETURN_IF_ERROR(
        ReadMeshList(ranks.is_given() ? ranks : process_ids, &Json::Int, options.ranks));
    if (process_ids.is_given()) NameAxesAsPaddle(options);
    if (load_factor.is_given()) {
      ASSIGN_OR_RETURN(options.load_factor, load_factor.Float());
    }
    if (cluster.is_given()) {
      ASSIGN_OR_RETURN(options.cluster, ReadCluster(cluster));
    }
    if (routing.is_given()) {
      ASSIGN_OR_RETURN(TokenRouting read, ReadTokenRouting(routing));
      options.routing = std::make_shared<const TokenRouting>(std::move(read));
    }
  } else if (json.is(Kind::kList)) {
    RETURN_IF_ERROR(ReadList(json, &Json::Int, options.shape));
  } else if (json.is(Kind::kString) &&
             json.node().text.find_first_of("([{,x=") != std::string::npos) {
    // A lone number in quotes is refused, as everywhere.
    return json.Locate(ParseMesh(json.node().text));
  } else {
    return json.Expected("a list of sizes, such as [2, 4], or an object with a 'shape'");
  }
  return json.Locate(Mesh::Create(std::move(options)));
}

absl::StatusOr<Features> ReadFeatures(Json json) {
  if (json.is(Kind::kString)) return json.Locate(ParseFeatures(json.node().text));
  if (json.is_given() && !json.is(Kind::kList)) return json.Expected("\"all\", or a list of names");
  Features features;
  for (const Json entry : json) {
    ASSIGN_OR_RETURN(const std::string_view name, entry.String());
    ASSIGN_OR_RETURN(const Features named, entry.Locate(ParseFeatures(name)));
    features = features | named;
  }
  return features;
}

absl::StatusOr<Layout> ReadLayout(Json json, int axes, int dims, Reading reading) {
  if (reading == Reading::kPattern) {
    const absl::StatusOr<Layout> exact = ReadLayout(json, axes, dims);
    return exact.ok() ? exact : ReadLayout(json, axes, kMaxDims);
  }
  if (json.is(Kind::kString)) return json.Locate(ParseLayout(json.node().text, axes, dims));
  if (!json.is(Kind::kList)) return json.Expected("a list of placements");
  absl::InlinedVector<std::string_view, kMaxAxes> placements;
  RETURN_IF_ERROR(ReadList(json, &Json::String, placements));
  absl::StatusOr<Layout> layout = ParseLayout(placements, axes, dims);
  if (layout.ok()) return layout;
  for (const Json entry : json) {
    const absl::Status alone = ParsePlacement(entry.node().text, dims).status();
    if (alone == layout.status()) return entry.Locate(alone);
  }
  return json.Locate(layout);
}

absl::StatusOr<TensorSpec> ReadTensorSpec(Json shape, Json dtype) {
  TensorSpec tensor;
  RETURN_IF_ERROR(ReadSizes(shape, tensor.shape));
  if (dtype.is_given()) {
    ASSIGN_OR_RETURN(const std::string_view name, dtype.String());
    ASSIGN_OR_RETURN(tensor.dtype, dtype.Locate(ParseDType(name)));
  }
  RETURN_IF_ERROR(shape.Locate(CheckShape(tensor.shape, tensor.dtype)));
  return tensor;
}

absl::StatusOr<Domain> ReadHint(Json range, Json value, const TensorSpec& tensor) {
  if (!range.is_given()) return value.is_given() ? ReadValues(value, tensor) : Domain();
  ASSIGN_OR_RETURN(Domain bounds, ReadRange(range));
  if (!value.is_given()) return bounds;
  ASSIGN_OR_RETURN(Domain held, ReadValues(value, tensor));
  for (const double element : held.values) {
    if (element >= bounds.low && element < bounds.high) continue;
    return value.Error(element, " is outside the 'range', which is from ", bounds.low,
                       " up to but not ", bounds.high);
  }
  return held;
}

absl::StatusOr<TensorSpec> ReadTensor(Json json, const Mesh& mesh, std::vector<Domain>& hints) {
  if (json.is(Kind::kString)) return json.Locate(ParsePrintedTensor(json.node().text, mesh));
  ASSIGN_OR_RETURN(const auto members, json.Members(kTensorKeys));
  const auto [shape, dtype, placements, range, value, dims_mapping, partial, partition_spec,
              unreduced, reduced, split_factor] = members;
  if (!shape.exists()) return json.Missing("shape");
  absl::StatusOr<TensorSpec> tensor = ReadTensorSpec(shape, dtype);
  if (!tensor.ok()) return tensor;
  ASSIGN_OR_RETURN(const std::optional<Layout> layout,
                   ReadAnyLayout({placements, dims_mapping, partial, partition_spec, unreduced,
                                  reduced, split_factor},
                                 *tensor, mesh));
  tensor->layout = layout.value_or(Layout());
  if (!range.is_given() && !value.is_given()) return tensor;
  tensor->id = static_cast<int>(hints.size());
  ASSIGN_OR_RETURN(hints.emplace_back(), ReadHint(range, value, *tensor));
  return tensor;
}

absl::StatusOr<Call> ReadCall(const Registry& registry, const CallMembers& members,
                              TensorReader read_tensor, std::vector<Slot> outputs) {
  const auto [op, args, kwargs, schema] = members;
  Request request = {.outputs = std::move(outputs)};
  ASSIGN_OR_RETURN(const std::string_view name, op.String());
  request.op = absl::StripAsciiWhitespace(name);
  if (request.op.empty()) return op.Expected("the name of an op");
  if (schema.is_given()) {
    ASSIGN_OR_RETURN(request.schema, schema.String());
  }
  if (args.is_given() && !args.is(Kind::kList) && !args.is(Kind::kObject)) {
    return args.Expected("a list of arguments, or an object that names them");
  }
  if (kwargs.is_given() && !kwargs.is(Kind::kObject)) return kwargs.Expected("an object");
  RETURN_IF_ERROR(ReadArguments(args, read_tensor, request));
  RETURN_IF_ERROR(ReadArguments(kwargs, read_tensor, request));
  absl::StatusOr<Call> call = registry.Bind(request);
  if (!call.ok()) call = Culprit(registry, members, request, call.status()).Locate(call.status());
  return call;
}

absl::StatusOr<std::vector<Layout>> ReadLayouts(Json json, absl::Span<const Slot> slots, int axes,
                                                Reading reading) {
  // Nones at the end may be left out, so that a case outlives its op's gaining an optional tensor.
  if (!json.is(Kind::kList) || json.size() > slots.size() ||
      std::ranges::any_of(slots.subspan(json.size()), &Slot::has_value)) {
    return json.Expected(
        absl::StrCat("a list of ", Counted(slots.size(), "slot"), ", one for each tensor or None"));
  }
  std::vector<Layout> layouts;
  for (const Json entry : json) {
    const Slot& slot = slots[layouts.size()];
    if (!slot && entry.is_given()) return entry.Expected("null, for this tensor is None");
    ASSIGN_OR_RETURN(layouts.emplace_back(),
                     slot ? ReadLayout(entry, axes, slot->dims(), reading) : Layout());
  }
  layouts.resize(slots.size());
  return layouts;
}

absl::StatusOr<Targets> ReadTargets(Json json, absl::Span<const Slot> results, const Mesh& mesh) {
  Targets targets;
  // The placements of a sole result need no list around them.
  const bool is_bare = json.is(Kind::kString) || (json.size() > 1 && json.At(0).is(Kind::kString));
  if (results.size() == 1 && is_bare) {
    ASSIGN_OR_RETURN(targets.emplace_back(), ReadTarget(json, results[0], mesh));
    return targets;
  }
  if (!json.is(Kind::kList) || json.size() != results.size()) {
    return json.Expected(absl::StrCat("a list of ", Counted(results.size(), "entry", "entries"),
                                      ", with the placements of each result or null"));
  }
  for (const Json entry : json) {
    ASSIGN_OR_RETURN(std::optional<Layout> target,
                     ReadTarget(entry, results[targets.size()], mesh));
    targets.push_back(target);
  }
  return targets;
}

absl::StatusOr<Strategy> ReadStrategy(Json json, const Call& call, int axes, Reading reading) {
  ASSIGN_OR_RETURN(const auto members, json.Members(kStrategyKeys));
  const auto [inputs, outputs, rewrite] = members;
  Strategy strategy;
  for (const auto& [key, side, slots] : {std::tuple("inputs", inputs, call.inputs()),
                                         std::tuple("outputs", outputs, call.outputs())}) {
    if (!side.exists() && slots.empty()) continue;
    if (!side.exists()) return json.Missing(key);
    ASSIGN_OR_RETURN(const std::vector<Layout> layouts, ReadLayouts(side, slots, axes, reading));
    strategy.layouts.insert(strategy.layouts.end(), layouts.begin(), layouts.end());
  }
  if (rewrite.is_given()) {
    ASSIGN_OR_RETURN(const std::string_view names, rewrite.String());
    RETURN_IF_ERROR(rewrite.Locate(SetRewrites(call, names, strategy)));
  }
  return strategy;
}

}  // namespace shardwise
