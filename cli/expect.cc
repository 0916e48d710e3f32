#include "cli/expect.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "api/json/answers.h"
#include "api/json/questions.h"
#include "engine/base/status.h"
#include "engine/wire/decode.h"
#include "engine/wire/description.h"
#include "engine/wire/encode.h"
#include "engine/wire/graph.h"

namespace shardwise::cli {
namespace {

using Kind = Json::Kind;

constexpr std::array<std::string_view, 4> kCommonKeys = {"bytes", "max_bytes", "ok", "error"};
constexpr std::array<std::string_view, 10> kCallKeys = {
    "offers",   "never", "inputs",    "outputs", "mutated",
    "fallback", "bytes", "max_bytes", "ok",      "error"};

std::string Written(absl::FunctionRef<void(JsonWriter&)> write) {
  std::string text;
  JsonWriter out(text, JsonWriter::Spacing::kForPeople);
  write(out);
  return text;
}

std::string Written(Json json) {
  return Written([json](JsonWriter& out) { out.Copy(json); });
}

// What the engine says of a description: `solved` for a call's, and for either kind the rest.
struct Findings {
  std::optional<SolveAnswer> solved;
  int64_t bytes = 0;
  Report report;
};

absl::StatusOr<Findings> SolveForBytes(Json description, const Engine& engine) {
  Findings findings;
  if (DescribesReshard(description)) {
    ASSIGN_OR_RETURN(const ReshardAnswer answer,
                     AnswerReshard(description, {.objective = Objective::kBytes}));
    findings.bytes = answer.plan.cost.bytes;
  } else if (DescribesGraph(description)) {
    ASSIGN_OR_RETURN(const PlanAnswer answer,
                     AnswerPlan(engine, description, {.objective = Objective::kBytes}));
    findings.bytes = answer.plan.totals.cost.bytes;
  } else {
    ASSIGN_OR_RETURN(findings.solved,
                     AnswerSolve(engine, description, {.objective = Objective::kBytes}));
    findings.bytes = findings.solved->decision->cost.bytes;
  }
  return findings;
}

absl::StatusOr<Findings> Examine(const JsonDocument& document, uint64_t seed, Context& context) {
  RETURN_IF_ERROR(document.status());
  Findings findings;
  // A large graph takes seconds to plan, so only one that expects something is.
  if (!DescribesGraph(document.root()) || document.root().Find("expect").is_given()) {
    ASSIGN_OR_RETURN(findings, SolveForBytes(document.root(), context.engine()));
  }
  ASSIGN_OR_RETURN(ValidateAnswer validated,
                   AnswerValidate(context.prover(), document.root(), {.seed = seed}));
  findings.report = std::move(validated.report);
  return findings;
}

// Compares each key of an `expect` with the findings.
class Comparison {
 public:
  Comparison(Json expect, const Findings& findings) : expect_(expect), findings_(findings) {}

  absl::StatusOr<std::vector<Difference>> Run(const Engine& engine, Json description) {
    if (findings_.solved) {
      RETURN_IF_ERROR(CompareCandidates(engine, description));
      RETURN_IF_ERROR(CompareDecision(*findings_.solved->decision, findings_.solved->mesh.axes()));
    }
    RETURN_IF_ERROR(CompareBytes());
    RETURN_IF_ERROR(CompareVerdict());
    return std::move(differences_);
  }

 private:
  void Compare(std::string_view key, std::string expected, std::string actual) {
    if (expected == actual) return;
    differences_.push_back({std::string(key), std::move(expected), std::move(actual)});
  }

  absl::Status CompareCandidates(const Engine& engine, Json description) {
    for (const Json list : {expect_.Find("offers"), expect_.Find("never")}) {
      if (!list.exists()) continue;
      if (!list.is(Kind::kList)) return list.Expected("a list of strategies");
      ASSIGN_OR_RETURN(const StrategiesAnswer answer, AnswerStrategies(engine, description));
      for (const Json entry : list) RETURN_IF_ERROR(CompareCandidate(list.key(), entry, answer));
    }
    return absl::OkStatus();
  }

  absl::Status CompareCandidate(std::string_view key, Json json, const StrategiesAnswer& answer) {
    ASSIGN_OR_RETURN(const Strategy named, ReadStrategy(json, answer.call, 1, Reading::kPattern));
    const bool is_wanted = key == "offers";
    const bool is_there = std::ranges::any_of(answer.strategies, [&](const Strategy& candidate) {
      const bool takes_any_rewrite = is_wanted && named.rewrite == nullptr;
      return candidate.layouts == named.layouts &&
             (takes_any_rewrite || candidate.rewrite == named.rewrite);
    });
    if (is_there != is_wanted) Compare(key, Written(json), is_there ? "offered" : "not offered");
    return absl::OkStatus();
  }

  absl::Status CompareLayouts(Json json, absl::Span<const Slot> slots, int axes,
                              absl::FunctionRef<void(JsonWriter&)> write_actual) {
    if (!json.exists()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<Layout> layouts,
                     ReadLayouts(json, slots, axes, Reading::kPattern));
    Compare(json.key(), Written([&](JsonWriter& out) { WriteLayouts(slots, layouts, axes, out); }),
            Written(write_actual));
    return absl::OkStatus();
  }

  absl::Status CompareMutated(Json json, const Decision& decision, int axes) {
    if (!json.exists()) return absl::OkStatus();
    if (!json.is(Kind::kObject)) return json.Expected("an object of placements");
    const Call& call = decision.call;
    bool is_same = json.size() == call.writes().size();
    for (const Write& write : call.writes()) {
      const Json placements = json.Find(call.SlotName(write.input));
      is_same &= placements.exists();
      if (!placements.exists()) continue;
      const Slot& ends_as =
          write.output >= 0 ? call.outputs()[write.output] : call.inputs()[write.input];
      ASSIGN_OR_RETURN(const Layout layout,
                       ReadLayout(placements, axes, ends_as->dims(), Reading::kPattern));
      is_same &= layout == decision.final_layouts[write.input];
    }
    if (is_same) return absl::OkStatus();
    Compare("mutated", Written(json),
            Written([&](JsonWriter& out) { WriteMutated(decision, axes, out); }));
    return absl::OkStatus();
  }

  absl::Status CompareDecision(const Decision& decision, int axes) {
    RETURN_IF_ERROR(CompareLayouts(expect_.Find("inputs"), decision.call.inputs(), axes,
                                   [&](JsonWriter& out) { WriteInputs(decision, axes, out); }));
    RETURN_IF_ERROR(CompareLayouts(expect_.Find("outputs"), decision.call.outputs(), axes,
                                   [&](JsonWriter& out) { WriteOutputs(decision, axes, out); }));
    RETURN_IF_ERROR(CompareMutated(expect_.Find("mutated"), decision, axes));
    if (const Json fallback = expect_.Find("fallback"); fallback.exists()) {
      RETURN_IF_ERROR(fallback.Bool().status());
      Compare("fallback", Written(fallback), decision.fallback ? "true" : "false");
    }
    return absl::OkStatus();
  }

  absl::Status CompareBytes() {
    for (const Json json : {expect_.Find("bytes"), expect_.Find("max_bytes")}) {
      if (!json.exists()) continue;
      ASSIGN_OR_RETURN(const int64_t bytes, json.Int());
      if (json.key() == "max_bytes" && findings_.bytes <= bytes) continue;
      Compare(json.key(), absl::StrCat(bytes), absl::StrCat(findings_.bytes));
    }
    return absl::OkStatus();
  }

  absl::Status CompareVerdict() {
    const Report& report = findings_.report;
    const Json ok = expect_.Find("ok");
    if (ok.is_given()) RETURN_IF_ERROR(ok.Bool().status());
    if (!ok.exists() && report.verdict == Verdict::kNotChecked) return absl::OkStatus();
    const std::string expected = ok.exists() ? Written(ok) : "true";
    std::string actual = Written([&](JsonWriter& out) { WriteVerdict(report.verdict, out); });
    if (actual == expected) return absl::OkStatus();
    const std::string& why = report.failures.empty() ? report.reason : report.failures[0].message;
    Compare("ok", expected, absl::StrCat(actual, why.empty() ? "" : ": ", why));
    return absl::OkStatus();
  }

  Json expect_;
  const Findings& findings_;
  std::vector<Difference> differences_;
};

absl::Status CheckKeys(Json expect, bool is_call) {
  if (!expect.is_given()) return absl::OkStatus();
  RETURN_IF_ERROR(is_call ? expect.Members(kCallKeys).status()
                          : expect.Members(kCommonKeys).status());
  const Json error = expect.Find("error");
  if (!error.exists() || error.is(Kind::kBool) || error.is(Kind::kString)) return absl::OkStatus();
  return error.Expected("true, false or a part of the message");
}

// For a case that expects the `error`, and was refused with `status` or not at all.
std::vector<Difference> CompareError(Json error, const absl::Status& status,
                                     std::string_view source) {
  // The file's name is no part of what the case can know.
  const std::string_view message = absl::StripPrefix(status.message(), source);
  if (!status.ok() && absl::StrContains(message, error.node().text)) return {};
  return {{"error", Written(error), status.ok() ? "no error" : std::string(status.message())}};
}

}  // namespace

absl::StatusOr<std::vector<Difference>> CheckCase(const JsonDocument& document, uint64_t seed,
                                                  Context& context) {
  const Json description = document.root();
  const Json expect = description.Find("expect");
  RETURN_IF_ERROR(
      CheckKeys(expect, !DescribesReshard(description) && !DescribesGraph(description)));
  const absl::StatusOr<Findings> findings = Examine(document, seed, context);
  const Json error = expect.Find("error");
  if (error.is(Kind::kString) || (error.exists() && *error.Bool())) {
    if (expect.size() > 1) return error.Error("a case that is refused can expect nothing else");
    return CompareError(error, findings.status(), document.source());
  }
  if (!findings.ok() && expect.is_given() && document.status().ok()) {
    return std::vector<Difference>{{"error", "no error", std::string(findings.status().message())}};
  }
  RETURN_IF_ERROR(findings.status());
  return Comparison(expect, *findings).Run(context.engine(), description);
}

absl::StatusOr<std::string> RecordExpectation(Json description, const Engine& engine) {
  ASSIGN_OR_RETURN(const Findings findings, SolveForBytes(description, engine));
  return Written([&](JsonWriter& out) {
    out.BeginObject();
    if (findings.solved) {
      const Decision& decision = *findings.solved->decision;
      const int axes = findings.solved->mesh.axes();
      WriteInputs(decision, axes, out.Key("inputs"));
      WriteOutputs(decision, axes, out.Key("outputs"));
      if (!decision.call.writes().empty()) WriteMutated(decision, axes, out.Key("mutated"));
      out.Key("fallback").Bool(decision.fallback);
    }
    out.Key("bytes").Int(findings.bytes).EndObject();
  });
}

}  // namespace shardwise::cli
