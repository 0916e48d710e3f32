#include "api/service.h"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "api/proofs.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/json/reader.h"
#include "engine/rulefile/rule_file.h"

namespace shardwise {
namespace {

constexpr std::array<std::string_view, 7> kCommands = {"ops",      "strategies", "solve", "reshard",
                                                       "validate", "discover",   "plan"};
constexpr std::array<std::string_view, 9> kOptionKeys = {
    "objective",    "strict",          "no_rule",    "rank",   "seed",
    "memory_limit", "optimizer_state", "time_limit", "threads"};

struct AskOptions {
  SolveOptions solve;
  PlanSettings plan;  // Its rank and seed serve every command.
};

// Leaves `number` as it is if `json` is not given.
template <typename Number>
absl::Status ReadAmount(Json json, Number& number) {
  if (!json.is_given()) return absl::OkStatus();
  if constexpr (std::is_floating_point_v<Number>) {
    ASSIGN_OR_RETURN(number, json.Float());
  } else {
    ASSIGN_OR_RETURN(number, json.Int());
  }
  return *json.Float() >= 0 ? absl::OkStatus() : json.Expected("a number that is not negative");
}

absl::StatusOr<AskOptions> ReadOptions(std::string text) {
  constexpr int64_t kMostThreads = 1024;
  AskOptions asked;
  if (text.empty()) return asked;
  JsonDocument document;
  RETURN_IF_ERROR(JsonReader::ReadOne(TextInput::FromBytes(std::move(text)), document));
  ASSIGN_OR_RETURN(const auto members, document.root().Members(kOptionKeys));
  const auto [objective, strict, no_rule, rank, seed, memory, state, seconds, threads] = members;
  PlanOptions& search = asked.plan.options;
  ASSIGN_OR_RETURN(const int unit,
                   objective.is_given() ? objective.OneOf({"seconds", "bytes"}) : 0);
  search.objective = asked.solve.objective = unit == 0 ? Objective::kSeconds : Objective::kBytes;
  ASSIGN_OR_RETURN(asked.solve.strict, strict.is_given() ? strict.Bool() : false);
  ASSIGN_OR_RETURN(asked.solve.no_rule, no_rule.is_given() ? no_rule.Bool() : false);
  asked.plan.strict = asked.solve.strict;
  RETURN_IF_ERROR(ReadAmount(rank, asked.plan.rank));
  RETURN_IF_ERROR(ReadAmount(seed, search.seed));
  RETURN_IF_ERROR(ReadAmount(memory, search.memory_limit));
  RETURN_IF_ERROR(ReadAmount(state, search.optimizer_state));
  RETURN_IF_ERROR(ReadAmount(seconds, search.time_limit_seconds));
  int64_t count = 1;
  RETURN_IF_ERROR(ReadAmount(threads, count));
  if (count < 1 || count > kMostThreads)
    return threads.Expected(absl::StrCat("1 to ", kMostThreads));
  search.threads = static_cast<int>(count);
  return asked;
}

template <typename Answer>
absl::StatusOr<std::string> TextOf(Json description, const absl::StatusOr<Answer>& answer) {
  if (!answer.ok()) return answer.status();
  std::string text;
  WriteAnswer(description, *answer, text);
  return text;
}

std::string OpsText(const Registry& registry) {
  std::string text;
  JsonWriter out(text);
  out.List(registry.ops(), [&](const Op* op) {
    WriteMembers(*op, out.BeginObject());
    out.EndObject();
  });
  return text;
}

absl::StatusOr<std::string> Prove(const Prover& prover, std::string_view command, Json description,
                                  const AskOptions& options) {
  const uint64_t seed = options.plan.options.seed;
  if (command == "discover") return TextOf(description, AnswerDiscover(prover, description, seed));
  return TextOf(description, DescribesGraph(description)
                                 ? AnswerValidateGraph(prover, description, options.plan)
                                 : AnswerValidate(prover, description, options.solve, seed));
}

std::string UniqueName(const Schema& schema) {
  return absl::StrCat(schema.space, schema.space.empty() ? "" : ".", schema.name, ".",
                      schema.overload.empty() ? "default" : schema.overload);
}

// Runs the kernel of `lender` on the same arguments. It keeps that kernel, whatever replaces it.
absl::StatusOr<KernelFn> Borrow(const Op& lender, const Kernels& all) {
  if (all.Find(lender) == nullptr) return Invalid(lender.name, " has no kernel to borrow");
  return [&lender, kernels = all.For(lender)](const Call& call, Tensors& tensors) {
    const absl::StatusOr<Call> lent = BindLike(lender, call);
    if (!lent.ok()) Refuse(std::string(lent.status().message()));
    // A result that is written in place is stored for us, so the lender must not get there first.
    SlotData inputs = tensors.inputs();
    for (const Write& write : lent->writes()) {
      if (write.output >= 0) inputs[write.input] = inputs[write.input]->Clone();
    }
    inputs.resize(lent->inputs().size());
    absl::StatusOr<SlotData> outputs = RunKernel(kernels, *lent, inputs, tensors.seed());
    if (!outputs.ok()) Refuse(std::string(outputs.status().message()));
    outputs->resize(tensors.outputs().size());
    tensors.outputs() = *std::move(outputs);
  };
}

// Kernels go by name, but the forms derived from an op outlive its replacement and need its kernel.
KernelFn SparingForms(KernelFn kernel, const Schema& replaced, Runtime runtime) {
  // For a name that is new, Find would spend milliseconds on suggesting others.
  const auto is_namesake = [&](const Op* op) { return op->schema.name == replaced.name; };
  if (std::ranges::none_of(runtime.registry.ops(), is_namesake)) return kernel;
  const auto overloads = runtime.registry.Find(UniqueName(replaced));
  const KernelFn* former = overloads.ok() ? runtime.kernels.Find(*(*overloads)[0]) : nullptr;
  if (former == nullptr) return kernel;
  return [op = (*overloads)[0], former = *former, kernel = std::move(kernel)](const Call& call,
                                                                              Tensors& tensors) {
    (&call.op().origin() == op ? former : kernel)(call, tensors);
  };
}

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> Service::Create() {
  ASSIGN_OR_RETURN(Engine engine, Engine::Create({.cache_capacity = 0}));
  return std::unique_ptr<Service>(new Service(std::move(engine)));
}

const Prover& Service::prover() const {
  std::call_once(prover_made_, [this] { prover_.emplace(engine_); });
  return *prover_;
}

Prover& Service::MutableProver() {
  prover();
  return *prover_;
}

absl::Status Service::Add(Json json, const OpCallbacks& callbacks) {
  ASSIGN_OR_RETURN(OpEntry entry,
                   ReadOpEntry(engine_.registry(), json,
                               callbacks.outputs ? InferenceBy(callbacks.outputs) : nullptr));
  if (callbacks.rule) entry.def.rule = RuleBy(callbacks.rule);
  KernelFn kernel = callbacks.kernel;
  if (!kernel && entry.lender != nullptr) {
    ASSIGN_OR_RETURN(kernel,
                     json.Find("kernel").Locate(Borrow(*entry.lender, prover().runtime().kernels)));
  }
  const std::string name = UniqueName(entry.schema);
  if (entry.existing == nullptr) {
    if (kernel) kernel = SparingForms(std::move(kernel), entry.schema, prover().runtime());
    RETURN_IF_ERROR(json.Locate(engine_.Register(std::move(entry.def))));
  } else if (entry.def.rule) {
    RETURN_IF_ERROR(json.Locate(engine_.SetRule(name, std::move(entry.def.rule))));
  } else if (!kernel) {
    return json.Missing("rule");
  }
  return kernel ? json.Locate(MutableProver().AddKernel(name, std::move(kernel)))
                : absl::OkStatus();
}

absl::Status Service::LoadRules(TextInput file) {
  JsonDocument document;
  RETURN_IF_ERROR(JsonReader::ReadOne(std::move(file), document));
  ASSIGN_OR_RETURN(const Json entries, ReadRuleFile(document.root()));
  for (const Json entry : entries) RETURN_IF_ERROR(Add(entry, {}));
  return absl::OkStatus();
}

absl::Status Service::Define(std::string entry, const OpCallbacks& callbacks) {
  JsonDocument document;
  RETURN_IF_ERROR(JsonReader::ReadOne(TextInput::FromBytes(std::move(entry)), document));
  return Add(document.root(), callbacks);
}

absl::StatusOr<std::string> Service::Ask(std::string_view command, std::string description,
                                         std::string options, const KernelFn& kernel) const {
  if (std::find(kCommands.begin(), kCommands.end(), command) == kCommands.end()) {
    return Invalid("unknown command ", Quoted(command), DidYouMean(command, kCommands));
  }
  ASSIGN_OR_RETURN(const AskOptions asked, Within("options", ReadOptions(std::move(options))));
  if (command == "ops") return OpsText(engine_.registry());
  JsonDocument document;
  RETURN_IF_ERROR(JsonReader::ReadOne(TextInput::FromBytes(std::move(description)), document));
  const Json json = document.root();
  if (command == "strategies") return TextOf(json, AnswerStrategies(engine_, json));
  if (command == "solve")
    return TextOf(json, AnswerSolve(engine_, json, asked.solve, asked.plan.rank));
  if (command == "plan") return TextOf(json, AnswerPlan(engine_, json, asked.plan));
  if (command == "reshard") return TextOf(json, AnswerReshard(json, asked.solve.objective));
  if (!kernel) return Prove(prover(), command, json, asked);
  ASSIGN_OR_RETURN(const CallDescription read, ReadCallDescription(engine_.registry(), json));
  Prover with_kernel = prover();
  RETURN_IF_ERROR(with_kernel.AddKernel(read.call.op(), kernel));
  return Prove(with_kernel, command, json, asked);
}

}  // namespace shardwise
