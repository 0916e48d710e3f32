#include "tests/fuzz/targets.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "api/json/answers.h"
#include "api/json/questions.h"
#include "api/shardwise.h"
#include "cli/flags.h"
#include "cli/one_line.h"
#include "engine/base/status.h"
#include "engine/json/reader.h"
#include "engine/layout/layout_text.h"
#include "engine/op/domain.h"
#include "engine/op/factors.h"
#include "engine/op/infer.h"
#include "engine/op/samples.h"
#include "engine/op/strategies.h"
#include "engine/rulefile/rule_file.h"
#include "engine/solve/candidates.h"
#include "engine/wire/encode.h"
#include "engine/wire/iopddl.h"
#include "tests/fuzz/hostile_call.h"

namespace shardwise::fuzz {
namespace {

const Engine& TheEngine() {
  static const auto* const engine = new Engine(*Engine::Create({.cache_capacity = 0}));
  return *engine;
}

// The first line, and the rest.
std::pair<std::string_view, std::string_view> CutLine(std::string_view text) {
  return absl::StrSplit(text, absl::MaxSplits('\n', 1));
}

absl::Status ForEachValue(std::string_view text, absl::Status (*visit)(Json)) {
  JsonReader reader(TextInput::FromBytes(std::string(text), "input"));
  JsonDocument document;
  while (reader.Next(document)) {
    if (document.status().ok()) RETURN_IF_ERROR(visit(document.root()));
  }
  return absl::OkStatus();
}

// What is written reads back.
absl::Status CheckJson(std::string text) {
  JsonDocument document;
  return Within("an answer", JsonReader::ReadOne(TextInput::FromBytes(std::move(text)), document));
}

// The first and the last rank can run their pieces.
absl::Status CheckCall(const Call& call, const Mesh& mesh) {
  Candidates(call, mesh).IgnoreError();
  const absl::StatusOr<Decision> winner = Solve(call, mesh);
  if (!winner.ok()) return absl::OkStatus();
  // A rule from a file may be wrong.
  const bool is_trusted = std::ranges::count(TheEngine().registry().ops(), &call.op()) > 0;
  for (const int64_t position : {int64_t{0}, mesh.rank_count() - 1}) {
    const absl::Status ran = TheEngine().ProgramOf(*winner, mesh, mesh.RankAt(position)).status();
    if (ran.ok() || !is_trusted) continue;
    std::string question;
    JsonWriter out(question);
    out.List(call.ToRequest().args,
             [&](const Value& value) { WriteValue(value, mesh.axes(), out); });
    return Within(absl::StrCat(call.op().name, " on ", ToString(mesh.shape()), " ", question), ran);
  }
  return absl::OkStatus();
}

absl::Status FuzzSchema(std::string_view input) {
  const absl::StatusOr<Schema> schema = ParseSchema(input);
  if (!schema.ok()) return absl::OkStatus();
  const std::string text = ToString(*schema);
  ASSIGN_OR_RETURN(const Schema again, Within(text, ParseSchema(text)));
  return ToString(again) == text ? absl::OkStatus() : Invalid(text, " reads back otherwise");
}

absl::Status FuzzPlacements(std::string_view input) {
  constexpr int kDims = 4;
  for (const int axes : {1, 2, 3, kMaxAxes}) {
    const absl::StatusOr<Layout> layout = ParseLayout(input, axes, kDims);
    if (!layout.ok()) continue;
    RETURN_IF_ERROR(CheckLayout(*layout, axes, kDims));
    const std::string text = ToString(*layout, *Mesh::Create({.shape = IntList(axes, 2)}));
    ASSIGN_OR_RETURN(const Layout again, Within(text, ParseLayout(text, axes, kDims)));
    if (again != *layout) return Invalid(text, " reads back otherwise");
  }
  return absl::OkStatus();
}

absl::Status CheckOwnOp(OpDef def) {
  Registry registry;
  if (!registry.Add(std::move(def)).ok()) return absl::OkStatus();
  const absl::StatusOr<std::vector<Call>> calls = SampleCalls(*registry.ops()[0]);
  for (const Call& call : calls.value_or(std::vector<Call>())) {
    RETURN_IF_ERROR(CheckCall(call, *Mesh::Create({.shape = {2, 3}})));
    Domains::Of(call).IgnoreError();
  }
  return absl::OkStatus();
}

// Factors on the first line, and two tensors for them on the second.
absl::Status FuzzFactors(std::string_view input) {
  const auto [factors, sample] = CutLine(input);
  if (!ParseFactors(factors).ok()) return absl::OkStatus();
  return CheckOwnOp({
      .schema = "f(Tensor a, Tensor? b=None) -> Tensor",
      .infer = [factors](Call& call) { return InferFactors(call, factors, DType::kFloat32); },
      .rule = [factors](const Call&, Strategies& s) { s.Factors(factors); },
      .samples = {std::string(sample)},
  });
}

absl::Status CheckRuleFile(Json file) {
  const Json entries = ReadRuleFile(file).value_or(Json());
  for (const Json json : entries) {
    absl::StatusOr<OpEntry> entry = ReadOpEntry(TheEngine().registry(), json);
    if (!entry.ok()) continue;
    if (entry->existing == nullptr) {
      RETURN_IF_ERROR(CheckOwnOp(std::move(entry->def)));
    } else {
      OpDef def = entry->existing->def();
      def.rule = entry->def.rule;
      RETURN_IF_ERROR(CheckOwnOp(std::move(def)));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckRunnersUp(const Explanation& why) {
  const int64_t bytes = why.decision.cost.bytes;
  for (const RunnerUp& other : why.runners_up.best) {
    // The solver's prices are doubles.
    if (why.decision.exact && other.decision.cost.bytes < bytes - (bytes >> 48)) {
      return Invalid("a runner-up is cheaper than the winner");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckDescription(Json json) {
  const auto answer = AnswerExplain(TheEngine(), json, {.objective = Objective::kBytes});
  std::string text;
  WriteAnswer(json, answer, text);
  RETURN_IF_ERROR(CheckJson(std::move(text)));
  const auto* call = answer.ok() ? std::get_if<ExplainedCall>(&*answer) : nullptr;
  if (call == nullptr) return absl::OkStatus();
  RETURN_IF_ERROR(CheckRunnersUp(call->explanation));
  return CheckCall(call->explanation.decision.call, call->mesh);
}

absl::Status CheckGraph(Json json) {
  std::string text;
  WriteAnswer(json, AnswerPlan(TheEngine(), json, {.time_limit = 0.05}), text);
  return CheckJson(std::move(text));
}

// The mesh, the operands and any "--to=PLACEMENTS", a line each.
absl::Status FuzzOneLine(std::string_view input) {
  const auto [mesh, words] = CutLine(input);
  cli::Arguments arguments;
  arguments.flags[cli::kMesh.name].emplace_back(mesh);
  for (std::string_view word : absl::StrSplit(words, '\n', absl::SkipEmpty())) {
    const bool is_target = absl::ConsumePrefix(&word, "--to=");
    (is_target ? arguments.flags[cli::kTo.name] : arguments.operands).emplace_back(word);
  }
  const absl::StatusOr<std::string> description = cli::OneLineDescription(arguments);
  if (!description.ok()) return absl::OkStatus();
  // ForEachValue would pass over a text that is no JSON.
  RETURN_IF_ERROR(CheckJson(*description));
  return ForEachValue(*description, CheckDescription);
}

// An op's name, and then the bytes that spoil one of its samples.
absl::Status FuzzCall(std::string_view input) {
  const auto [name, bytes] = CutLine(input);
  // Registry::Find would spend its time on suggestions.
  const absl::Span<const Op* const> ops = TheEngine().registry().ops();
  const auto* found = std::ranges::find(ops, name, &Op::name);
  if (found == ops.end()) return absl::OkStatus();
  const Op& op = **found;
  const std::optional<HostileCall> hostile = MakeHostileCall(op, bytes);
  if (!hostile) return absl::OkStatus();
  const absl::StatusOr<Call> call = Call::Bind(op, hostile->request);
  if (!call.ok()) return absl::OkStatus();
  Domains::Of(*call).IgnoreError();
  if (op.def().flops && call->entries().empty()) op.def().flops(*call);
  return CheckCall(*call, hostile->mesh);
}

shardwise_engine* NewEngine() {
  shardwise_engine* engine = nullptr;
  shardwise_create(SHARDWISE_ABI_VERSION, &engine, nullptr);
  return engine;
}

// The command, its options, a rule file and the description, a line each.
absl::Status FuzzAbi(std::string_view input) {
  std::vector<std::string> lines = absl::StrSplit(input, absl::MaxSplits('\n', 3));
  lines.resize(4);
  static shardwise_engine* const shared = NewEngine();
  const std::unique_ptr<shardwise_engine, void (*)(shardwise_engine*)> own(
      lines[2].empty() ? nullptr : NewEngine(), shardwise_destroy);
  if (own && shardwise_load_rules(own.get(), lines[2].c_str(), nullptr) != SHARDWISE_OK) {
    shardwise_define(own.get(), lines[2].c_str(), nullptr, nullptr);
  }
  char* message = nullptr;
  const shardwise_status status =
      shardwise_ask(own ? own.get() : shared, lines[0].c_str(), lines[3].c_str(),
                    lines[1].empty() ? nullptr : lines[1].c_str(), &message);
  if (message == nullptr) return Invalid("no message");
  const std::string answer = absl::StrCat("{\"answer\": ", message, "}");
  shardwise_free(message);
  return status == SHARDWISE_OK ? CheckJson(answer) : absl::OkStatus();
}

absl::Status FuzzProblem(std::string_view input) {
  const auto problem = ReadProblem(TextInput::FromBytes(std::string(input)));
  if (!problem.ok()) return absl::OkStatus();
  const std::string text = ProblemText(*problem);
  ASSIGN_OR_RETURN(const optimise::Problem again, ReadProblem(TextInput::FromBytes(text)));
  return ProblemText(again) == text ? absl::OkStatus() : Invalid(text, " reads back otherwise");
}

template <absl::Status (*kCheck)(Json)>
absl::Status FuzzJson(std::string_view input) {
  return ForEachValue(input, kCheck);
}

constexpr std::array<std::pair<std::string_view, Target>, 10> kTargets = {{
    {"schema", FuzzSchema},
    {"placements", FuzzPlacements},
    {"factors", FuzzFactors},
    {"one_line", FuzzOneLine},
    {"rules", FuzzJson<CheckRuleFile>},
    {"description", FuzzJson<CheckDescription>},
    {"call", FuzzCall},
    {"graph", FuzzJson<CheckGraph>},
    {"problem", FuzzProblem},
    {"abi", FuzzAbi},
}};

}  // namespace

Target FindTarget(std::string_view name) {
  for (const auto& [known, target] : kTargets) {
    if (known == name) return target;
  }
  return nullptr;
}

}  // namespace shardwise::fuzz
