// The program of a call over lists whose entries communicate. They run side by side, so that many
// small all_reduces travel as one.
#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/op/program.h"

namespace shardwise {
namespace {

bool CanShare(const CollectiveStep& a, const CollectiveStep& b) {
  return a.collective == Collective::kAllReduce && b.collective == a.collective &&
         a.axes == b.axes && a.output.dtype == b.output.dtype;
}

// An entry's program, as far as it has been copied.
struct EntryCopy {
  Program program;
  std::vector<int> names;
  size_t next = 0;  // Of its collectives.

  // Copies up to the next collective that is not local, and gives that.
  std::optional<CollectiveStep> Advance(Program& whole) {
    for (; next <= program.collectives.size(); ++next) {
      whole.Inline(program.StepsBefore(next), names);
      if (next == program.collectives.size()) continue;
      CollectiveStep step = program.collectives[next];
      step.input = names[step.input];
      if (!IsLocal(step.collective)) {
        ++next;
        return step;
      }
      names.push_back(whole.Append(std::move(step)).id);
    }
    return std::nullopt;
  }
};

}  // namespace

// Gives the variable of each one's output.
std::vector<int> LocalProgram::AllReduceTogether(absl::Span<const CollectiveStep> steps) {
  if (steps.size() == 1) return {program_.Append(steps[0]).id};
  Value::List flat;
  IntList sizes;
  for (const CollectiveStep& step : steps) {
    if (step.reduce != steps[0].reduce || step.divisor != steps[0].divisor) {
      Fail(Invalid("the entries of a list reduce in different ways"));
    }
    TensorSpec input = step.output;
    input.id = step.input;
    sizes.push_back(input.elements());
    flat.push_back(Run("aten.reshape.default", {input, IntList{sizes.back()}}));
  }
  const Value joined = Run("aten.cat.default", {flat});
  std::vector<int> outputs(steps.size());
  if (!status_.ok()) return outputs;
  CollectiveStep shared = steps[0];
  shared.output = *joined.If<TensorSpec>();
  shared.input = shared.output.id;
  // Ranks whose pieces are shorter count less, and the first rank's figure is the price.
  shared.bytes =
      StatisticBytes(shared.collective, shared.output.elements() * ByteSize(shared.output.dtype),
                     mesh_.GroupSize(shared.axes));
  const std::vector<Value> parts =
      RunAll("aten.split_with_sizes_copy.default", {program_.Append(std::move(shared)), sizes});
  for (size_t i = 0; i < steps.size() && status_.ok(); ++i) {
    const Value part = Run("aten.reshape.default", {parts[i], steps[i].output.shape});
    if (const auto* tensor = part.If<TensorSpec>()) outputs[i] = tensor->id;
  }
  return outputs;
}

void LocalProgram::ReturnEntries() {
  std::vector<EntryCopy> entries;
  for (int i = 0; i < call_.entries().size(); ++i) {
    const Call& entry = call_.entries()[i];
    absl::StatusOr<Program> program = ProgramAt(
        registry_, entry, EntryStrategy(call_, i, strategy_), mesh_, coordinate_, routing_);
    if (!program.ok()) return Fail(Within(absl::StrCat("entry ", i), program.status()));
    EntryCopy& copy = entries.emplace_back(EntryCopy{*std::move(program)});
    for (const Slot& input : entry.inputs()) copy.names.push_back(input ? input->id : -1);
  }
  struct Bucket {
    std::vector<CollectiveStep> steps;
    std::vector<EntryCopy*> entries;
  };
  for (bool goes_on = true; goes_on && status_.ok();) {
    std::vector<Bucket> buckets;
    for (EntryCopy& entry : entries) {
      std::optional<CollectiveStep> step = entry.Advance(program_);
      if (!step) continue;
      auto bucket = std::ranges::find_if(
          buckets, [&](const Bucket& b) { return CanShare(b.steps[0], *step); });
      if (bucket == buckets.end()) bucket = buckets.emplace(bucket);
      bucket->steps.push_back(*std::move(step));
      bucket->entries.push_back(&entry);
    }
    for (const Bucket& bucket : buckets) {
      const std::vector<int> outputs = AllReduceTogether(bucket.steps);
      for (size_t i = 0; i < outputs.size(); ++i) bucket.entries[i]->names.push_back(outputs[i]);
    }
    goes_on = !buckets.empty();
  }
  for (size_t i = 0; i < call_.outputs().size() && status_.ok(); ++i) {
    program_.results.push_back(entries[i].names[entries[i].program.results[0]]);
  }
}

}  // namespace shardwise
