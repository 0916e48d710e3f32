// Strategies and programs as data. local_program.cc builds the programs.
#include "engine/op/program.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace shardwise {

absl::InlinedVector<const Rewrite*, 2> RewritesOf(const Strategy& strategy) {
  absl::InlinedVector<const Rewrite*, 2> all;
  if (strategy.rewrite != nullptr) all.push_back(strategy.rewrite);
  for (const Rewrite* rewrite : strategy.inner) {
    if (rewrite != nullptr && std::ranges::find(all, rewrite) == all.end()) all.push_back(rewrite);
  }
  return all;
}

std::string RewriteName(const Strategy& strategy) {
  std::string name = strategy.allocates_out ? "new_out" : "";
  for (const Rewrite* rewrite : RewritesOf(strategy)) {
    absl::StrAppend(&name, name.empty() ? "" : "+", rewrite->name);
  }
  return name;
}

bool Communicates(const Strategy& strategy) {
  const auto communicates = [](const Rewrite* rewrite) {
    return rewrite != nullptr && rewrite->communicates != nullptr;
  };
  return communicates(strategy.rewrite) || std::ranges::any_of(strategy.inner, communicates);
}

Strategy EntryStrategy(const Call& call, int index, const Strategy& strategy) {
  const Call& entry = call.entries()[index];
  Strategy own = {.rewrite = index < strategy.inner.size() ? strategy.inner[index] : nullptr};
  for (const Slot& input : entry.inputs()) {
    own.layouts.push_back(input ? strategy.layouts[input->id] : Layout());
  }
  // Without outputs, an entry's result is its first input, written in place.
  const Layout result =
      call.outputs().empty() ? own.layouts[0] : strategy.layouts[call.inputs().size() + index];
  own.layouts.resize(entry.slots().size(), result);
  return own;
}

bool IsOutArgument(const Call& call, int slot) {
  if (call.op().form != Form::kOut || slot >= call.inputs().size()) return false;
  const int own = static_cast<int>(call.op().origin().schema.arguments.size());
  return slot >= call.SlotsOfArgument(own - 1).end();
}

absl::Span<const Call> Program::StepsBefore(size_t index) const {
  const size_t first = index == 0 ? 0 : collectives[index - 1].position;
  const size_t end = index < collectives.size() ? collectives[index].position : steps.size();
  return absl::MakeConstSpan(steps).subspan(first, end - first);
}

const Call& Program::Append(Call step) {
  step.NumberOutputs(variables);
  variables += static_cast<int>(step.outputs().size());
  return steps.emplace_back(std::move(step));
}

const TensorSpec& Program::Append(CollectiveStep collective) {
  collective.output.id = variables++;
  collective.position = static_cast<int>(steps.size());
  return collectives.emplace_back(std::move(collective)).output;
}

void Program::Inline(absl::Span<const Call> others, std::vector<int>& names) {
  for (Call step : others) {
    step.RenumberInputs(names);
    for (int i = 0; i < step.outputs().size(); ++i) names.push_back(variables + i);
    Append(std::move(step));
  }
}

void Program::Inline(const Program& other, std::vector<int>& names) {
  for (size_t i = 0; i < other.collectives.size(); ++i) {
    Inline(other.StepsBefore(i), names);
    CollectiveStep collective = other.collectives[i];
    collective.input = names[collective.input];
    names.push_back(Append(std::move(collective)).id);
  }
  Inline(other.StepsBefore(other.collectives.size()), names);
  if (other.draws) draws = other.draws;
}

OwnedRewrite::OwnedRewrite(std::string_view name, Build build, State state, bool composes)
    : Rewrite(), name_(name), build_(std::move(build)), state_(std::move(state)) {
  this->name = name_;
  this->composes = composes;
  this->build = [](const Call& call, LocalProgram& p) {
    static_cast<const OwnedRewrite*>(p.levels_.back().rewrite)->build_(call, p);
  };
  if (!state_) return;
  this->communicates = [](const Call& call, Collectives& c) {
    static_cast<const OwnedRewrite&>(c.rewrite_).state_(call, c);
  };
}

}  // namespace shardwise
