#include "engine/solve/solve.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/ragged.h"
#include "engine/solve/candidates.h"
#include "engine/solve/cheapest.h"
#include "engine/solve/slot_reshards.h"

namespace shardwise {
namespace {

absl::Status CheckSlot(const Call& call, int slot, Layout layout, const Mesh& mesh) {
  const Slot& tensor = call.slots()[slot];
  if (!tensor || layout == Layout()) return absl::OkStatus();
  absl::Status status = layout.is_plain() ? CheckLayout(layout, mesh.axes(), tensor->dims())
                                          : CheckLayout(layout, tensor->shape, mesh);
  if (status.ok()) return status;
  return Within(absl::StrCat(call.op().name, ": ", Quoted(call.SlotName(slot))), status);
}

absl::Status CheckQuestion(const Call& call, const Mesh& mesh, const SolveOptions& options) {
  const int inputs = static_cast<int>(call.inputs().size());
  for (int slot = 0; slot < inputs; ++slot) {
    if (call.slots()[slot])
      RETURN_IF_ERROR(CheckSlot(call, slot, call.slots()[slot]->layout, mesh));
  }
  if (!options.to.empty() && options.to.size() != call.outputs().size()) {
    return Invalid(call.op().name, ": 'to' needs one entry per result: expected ",
                   call.outputs().size(), ", found ", options.to.size());
  }
  for (int i = 0; i < options.to.size(); ++i) {
    RETURN_IF_ERROR(CheckSlot(call, inputs + i, options.to[i].value_or(Layout()), mesh));
  }
  return absl::OkStatus();
}

absl::Status CheckStrategy(const Call& call, const Strategy& strategy, const Mesh& mesh) {
  if (strategy.layouts.size() != call.slots().size()) {
    return Invalid(call.op().name, ": a strategy needs ", Counted(call.slots().size(), "layout"),
                   ", found ", strategy.layouts.size());
  }
  for (int slot = 0; slot < call.slots().size(); ++slot) {
    RETURN_IF_ERROR(CheckSlot(call, slot, strategy.layouts[slot], mesh));
  }
  return absl::OkStatus();
}

// `strategy` may be null.
absl::Status CheckOneRouting(const Call& call, const Strategy* strategy, Wanted to) {
  const int inputs = static_cast<int>(call.inputs().size());
  RaggedRows ragged;
  for (int slot = 0; slot < call.slots().size(); ++slot) {
    const Slot& tensor = call.slots()[slot];
    if (!tensor) continue;
    if (slot < inputs) RETURN_IF_ERROR(ragged.Add(tensor->shape, tensor->layout));
    if (strategy != nullptr) RETURN_IF_ERROR(ragged.Add(tensor->shape, strategy->layouts[slot]));
    if (slot < inputs || to.empty()) continue;
    RETURN_IF_ERROR(ragged.Add(tensor->shape, to[slot - inputs].value_or(Layout())));
  }
  return CheckRoutedBy(call, ragged);
}

bool FallsBack(const Call& call, const SolveOptions& options) {
  return options.no_rule || !call.op().def().rule;
}

InPlace InPlaceOf(const Call& call, const SolveOptions& options) {
  return FallsBack(call, options) ? InPlace::kKeep : options.inplace;
}

absl::StatusOr<Cheapest> SolveOne(const Call& call, Features features, Wanted to,
                                  const CostModel& costs, SlotReshards& reshards) {
  const absl::StatusOr<Rows> rows = RowsToSolve(call, features, to);
  RETURN_IF_ERROR(rows.status());
  if (rows->size() > kMaxRows) {
    return Invalid("the rule of ", call.op().name, " has more rows than the limit of ", kMaxRows);
  }
  absl::StatusOr<Cheapest> cheapest = FindCheapest(*rows, costs, reshards);
  if (!reshards.status().ok()) cheapest = Within(call.op().name, reshards.status());
  return cheapest;
}

// The entries of a call over lists are independent, so the time grows with their number alone.
absl::StatusOr<Cheapest> SolveEntries(const Call& call, Features features, const CostModel& costs,
                                      const SolveOptions& options) {
  Cheapest whole;
  whole.strategy.layouts.resize(call.slots().size());
  for (int i = 0; i < call.entries().size(); ++i) {
    const Call& entry = call.entries()[i];
    const Wanted to = options.to.empty() ? Wanted() : Wanted(&options.to[i], 1);
    SlotReshards reshards(entry, costs, options.inplace, to);
    ASSIGN_OR_RETURN(const Cheapest of_entry, SolveOne(entry, features, to, costs, reshards));
    MergeEntry(call, i, of_entry.strategy, whole.strategy);
    whole.exact = whole.exact && of_entry.exact;
  }
  return whole;
}

// `reshards` are those of `decision.call`, and the decision has its strategy.
void AddReshards(SlotReshards& reshards, const ReshardSource* source, Decision& decision) {
  const Call& call = decision.call;
  const int inputs = static_cast<int>(call.inputs().size());
  auto& finals = decision.final_layouts = decision.strategy.layouts;
  const auto moves = [&](const SlotReshard& reshard) {
    return reshard.fixed != decision.strategy.layouts[reshard.slot];
  };
  decision.reshards.reserve(std::count_if(reshards.all().begin(), reshards.all().end(), moves));
  for (int i = 0; i < reshards.all().size(); ++i) {
    const SlotReshard& reshard = reshards.all()[i];
    finals[reshard.slot] = reshard.fixed;
    if (!moves(reshard)) continue;
    const auto [from, to] = reshard.Ends(reshard.fixed, decision.strategy.layouts[reshard.slot]);
    decision.reshards.push_back({reshard.slot, reshard.when,
                                 source != nullptr
                                     ? (*source)(*call.slots()[reshard.slot], from, to)
                                     : reshards.PlanOf(i, decision.strategy)});
    decision.cost += decision.reshards.back().plan.cost;
    decision.exact = decision.exact && decision.reshards.back().plan.exact;
  }
  for (const Write& write : call.writes()) {
    if (write.output >= 0) finals[write.input] = finals[inputs + write.output];
  }
}

absl::Status AddCollectives(const Mesh& mesh, Decision& decision) {
  ASSIGN_OR_RETURN(decision.collectives,
                   InnerCollectivesOf(decision.call, decision.strategy, mesh));
  for (const InnerCollective& inner : decision.collectives) decision.cost += inner.cost;
  return absl::OkStatus();
}

// A written input that no result returns stays as the kernel had it, unless it is restored.
void FollowUnreturned(Decision& decision) {
  for (const Write& write : decision.call.writes()) {
    if (write.output < 0)
      decision.final_layouts[write.input] = decision.strategy.layouts[write.input];
  }
}

// Solves where there is no `strategy`.
absl::StatusOr<Decision> MakeDecision(Call&& call, Strategy* strategy, const Mesh& mesh,
                                      const SolveOptions& options,
                                      const ReshardSource* source = nullptr) {
  RETURN_IF_ERROR(CheckQuestion(call, mesh, options));
  const InPlace inplace = InPlaceOf(call, options);
  const bool falls_back = FallsBack(call, options);
  if (falls_back && options.strict) {
    return Invalid(call.op().name, " has no rule, and strict mode refuses to replicate it");
  }
  const Features features = FeaturesOf(call, options);
  if (features.ragged) {
    RETURN_IF_ERROR(Within(call.op().name, CheckOneRouting(call, strategy, options.to)));
  }
  Decision decision = {.call = std::move(call), .fallback = falls_back, .features = features};
  const CostModel costs(mesh, options.objective, features);
  const bool leaves_out = features.collectives && (strategy == nullptr || strategy->allocates_out);
  SlotReshards reshards(decision.call, costs, inplace, options.to, leaves_out);
  if (strategy != nullptr) {
    decision.strategy = std::move(*strategy);
  } else if (falls_back) {
    decision.strategy.layouts.resize(decision.call.slots().size());
  } else {
    ASSIGN_OR_RETURN(Cheapest cheapest,
                     decision.call.entries().empty()
                         ? SolveOne(decision.call, features, options.to, costs, reshards)
                         : SolveEntries(decision.call, features, costs, options));
    decision.strategy = std::move(cheapest.strategy);
    decision.exact = cheapest.exact;
  }
  if (const Rewrite* unfused = decision.call.op().def().unfused)
    decision.strategy.rewrite = unfused;
  if (leaves_out) LeaveOutInPlace(decision.call, decision.strategy);
  AddReshards(reshards, source, decision);
  if (decision.strategy.rewrite != nullptr) {
    RETURN_IF_ERROR(Within(decision.call.op().name, AddCollectives(mesh, decision)));
  }
  RETURN_IF_ERROR(Within(decision.call.op().name, CheckCost(decision.cost)));
  if (inplace == InPlace::kFollow) FollowUnreturned(decision);
  return decision;
}

}  // namespace

void LeaveOutInPlace(const Call& call, Strategy& strategy) {
  for (const Write& write : call.writes()) {
    const Layout given = call.inputs()[write.input]->layout;
    if (!IsOutArgument(call, write.input) || strategy.layouts[write.input] == given) continue;
    strategy.layouts[write.input] = given;
    strategy.allocates_out = true;
  }
}

Features FeaturesOf(const Call& call, const SolveOptions& options) {
  Features features = options.features;
  for (const Slot& input : call.inputs()) {
    if (input && !input->layout.is_plain()) features = features | FeaturesOf(input->layout);
  }
  for (const std::optional<Layout>& to : options.to) {
    if (to) features = features | FeaturesOf(*to);
  }
  return features;
}

absl::StatusOr<Rows> RowsToSolve(const Call& call, Features features, Wanted to) {
  absl::StatusOr<Rows> rows = Rows::Of(call, features);
  for (int i = 0; features.any() && rows.ok() && i < to.size(); ++i) {
    if (to[i] && call.outputs()[i])
      rows->AddPatterns(call, static_cast<int>(call.inputs().size()) + i, *to[i]);
  }
  return rows;
}

absl::StatusOr<std::vector<InnerCollective>> InnerCollectivesOf(const Call& call,
                                                                const Strategy& strategy,
                                                                const Mesh& mesh) {
  ASSIGN_OR_RETURN(const StatedCollectives stated, CollectivesOf(call, strategy, mesh));
  std::vector<InnerCollective> priced;
  for (const auto [collective, axes, bytes] : stated) {
    priced.push_back({collective, axes, {bytes, StepSeconds(mesh, collective, axes, bytes)}});
  }
  return priced;
}

absl::StatusOr<Decision> Solve(Call call, const Mesh& mesh, const SolveOptions& options) {
  return MakeDecision(std::move(call), nullptr, mesh, options);
}

absl::StatusOr<Decision> Decide(Call call, Strategy strategy, const Mesh& mesh,
                                const SolveOptions& options) {
  RETURN_IF_ERROR(CheckStrategy(call, strategy, mesh));
  return MakeDecision(std::move(call), &strategy, mesh, options);
}

absl::StatusOr<Decision> Decide(Call call, Strategy strategy, const Mesh& mesh,
                                const SolveOptions& options, ReshardSource source) {
  RETURN_IF_ERROR(CheckStrategy(call, strategy, mesh));
  return MakeDecision(std::move(call), &strategy, mesh, options, &source);
}

absl::Status Reprice(Decision& decision, const Mesh& mesh) {
  decision.cost = {};
  for (Reshard& reshard : decision.reshards) {
    Reprice(reshard.plan, *decision.call.slots()[reshard.slot], mesh);
    decision.cost += reshard.plan.cost;
  }
  return AddCollectives(mesh, decision);
}

std::string TensorName(const Call& call, int slot) {
  const int output = slot - static_cast<int>(call.inputs().size());
  for (const Write& write : output >= 0 ? call.writes() : absl::Span<const Write>()) {
    if (write.output == output) return call.SlotName(write.input);
  }
  return call.SlotName(slot);
}

std::string VariableName(const Call* call, int variable) {
  if (call != nullptr) return VariableName(*call, variable);
  return variable == 0 ? "tensor" : absl::StrCat("%", variable - 1);
}

std::string VariableName(const Call& call, int variable) {
  const int inputs = static_cast<int>(call.inputs().size());
  return variable < inputs ? call.SlotName(variable) : absl::StrCat("%", variable - inputs);
}

}  // namespace shardwise
