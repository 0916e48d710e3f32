// Shapes come first: R and P have the same pieces, so the splits are settled by binding each rank's
// call, and no kernel runs. Then come the subsets of inputs that are P(sum). R is a case of P(avg),
// P(max) and P(min), that of equal terms, so those three only ever extend a strategy that holds.
#include "engine/sim/row_search.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/base/status.h"
#include "engine/sim/limits.h"
#include "engine/sim/shrink.h"

namespace shardwise {
namespace {

using Placements = std::vector<Placement>;
// For each slot, the placements that are still possible.
using Options = std::vector<Placements>;

constexpr Placement kSum = Placement::Partial(Reduce::kSum);
constexpr Placement kAvg = Placement::Partial(Reduce::kAvg);
constexpr std::array<Placement, 3> kIdempotent = {kAvg, Placement::Partial(Reduce::kMax),
                                                  Placement::Partial(Reduce::kMin)};
// What a run costs beyond its elements.
constexpr double kRunOverhead = 256;

Placements SplitsOf(const Slot& tensor) {
  Placements splits = {Placement::Replicate()};
  for (int dim = 0; tensor && dim < tensor->dims(); ++dim) {
    if (tensor->shape[dim] > 1) splits.push_back(Placement::Shard(dim));
  }
  return splits;
}

Placements OptionsOfResult(const Slot& tensor) {
  if (!tensor || tensor->elements() == 0) return {Placement::Replicate()};
  Placements options = SplitsOf(tensor);
  if (tensor->dtype != DType::kBool) options.push_back(kSum);
  for (const Placement placement : kIdempotent) {
    if (placement != kAvg || IsFloating(tensor->dtype)) options.push_back(placement);
  }
  return options;
}

double CountRows(const Options& options) {
  double count = 1;
  for (const Placements& choices : options) count *= choices.size();
  return count;
}

// Visits every way to take one placement for each slot.
absl::Status ForEachRow(const Options& options,
                        absl::FunctionRef<absl::Status(const Placements&)> visit) {
  if (CountRows(options) == 0) return absl::OkStatus();
  std::vector<size_t> taken(options.size());
  Placements row(options.size());
  for (size_t slot = 0; slot != -1;) {
    for (size_t i = 0; i < row.size(); ++i) row[i] = options[i][taken[i]];
    RETURN_IF_ERROR(visit(row));
    for (slot = row.size() - 1; slot != -1 && ++taken[slot] == options[slot].size(); --slot) {
      taken[slot] = 0;
    }
  }
  return absl::OkStatus();
}

Shape PieceShape(const TensorSpec& tensor, Placement placement, const Mesh& mesh, int64_t rank) {
  return PieceAt(tensor.shape, {placement}, mesh, {rank}).shape;
}

class RowSearch {
 public:
  RowSearch(const Kernels& kernels, const Call& call, absl::Span<const Mesh> meshes,
            absl::Span<const Trial> trials)
      : kernels_(kernels),
        call_(call),
        inputs_(static_cast<int>(call.inputs().size())),
        meshes_(meshes),
        trials_(trials),
        request_(call.ToRequest()),
        tensors_(TensorsOf(request_, call)),
        size_argument_(call.outputs().empty() || !call.outputs()[0]
                           ? -1
                           : call.schema().Find(call.op().def().size_argument)) {
    for (TensorSpec* tensor : tensors_) {
      if (tensor != nullptr) tensor->layout = Layout();
    }
  }

  absl::StatusOr<std::vector<Strategy>> Run() {
    Options splits;
    for (int slot = 0; slot < inputs_; ++slot) {
      splits.push_back(SplitsOf(IsFixed(slot) ? Slot() : call_.inputs()[slot]));
    }
    // The size argument follows the first result, so that result's split is chosen with the
    // inputs'.
    if (size_argument_ >= 0) splits.push_back(SplitsOf(call_.outputs()[0]));
    if (CountRows(splits) > kMaxSearchedSplits) {
      return NotChecked("its inputs can be split in ", CountRows(splits),
                        " ways, past discovery's limit of ", kMaxSearchedSplits);
    }
    RETURN_IF_ERROR(ForEachRow(splits, [&](const Placements& row) { return TrySplit(row); }));
    return std::move(found_);
  }

 private:
  bool IsFixed(int slot) const {
    return !call_.inputs()[slot] || (call_.is_entry() && call_.IsShared(slot));
  }

  absl::Status TrySplit(const Placements& split) {
    const std::optional<Options> results = BindRanks(split);
    if (!results) return absl::OkStatus();
    Options sums;
    for (int slot = 0; slot < inputs_; ++slot) {
      sums.push_back({split[slot]});
      if (MayBePartial(slot, split)) sums.back().push_back(kSum);
    }
    RETURN_IF_ERROR(CheckBudget(CountRows(sums) * kRunOverhead));
    return ForEachRow(sums, [&](const Placements& row) { return Extend(row, *results, 0); });
  }

  bool MayBePartial(int slot, const Placements& row) const {
    return row[slot].is_replicate() && !IsFixed(slot) && IsFloating(call_.inputs()[slot]->dtype);
  }

  // Sets `calls_`, and returns the placements of the results that have the shapes that those give.
  std::optional<Options> BindRanks(const Placements& split) {
    Options results;
    calls_.assign(meshes_.size(), {});
    for (size_t m = 0; m < meshes_.size(); ++m) {
      for (int64_t rank = 0; rank < meshes_[m].size(0); ++rank) {
        absl::StatusOr<Call> local = BindRank(split, meshes_[m], rank);
        if (!local.ok() || local->outputs().size() != call_.outputs().size()) return std::nullopt;
        for (size_t i = results.size(); i < call_.outputs().size(); ++i) {
          results.push_back(OptionsOfResult(call_.outputs()[i]));
        }
        if (!KeepFitting(*local, meshes_[m], rank, results)) return std::nullopt;
        calls_[m].push_back(*std::move(local));
      }
    }
    return results;
  }

  absl::StatusOr<Call> BindRank(const Placements& split, const Mesh& mesh, int64_t rank) {
    for (int slot = 0; slot < inputs_; ++slot) {
      if (tensors_[slot] == nullptr) continue;
      tensors_[slot]->shape = PieceShape(*call_.inputs()[slot], split[slot], mesh, rank);
    }
    if (size_argument_ >= 0) {
      const Shape shape = PieceShape(call_.output(), split[inputs_], mesh, rank);
      request_.args[size_argument_] =
          shape == call_.output().shape ? call_.Argument(size_argument_) : Value(shape);
    }
    return call_.Rebind(request_);
  }

  bool KeepFitting(const Call& local, const Mesh& mesh, int64_t rank, Options& results) const {
    for (size_t i = 0; i < results.size(); ++i) {
      const Slot& whole = call_.outputs()[i];
      const Slot& piece = local.outputs()[i];
      std::erase_if(results[i], [&](Placement placement) {
        return whole && (!piece || piece->shape != PieceShape(*whole, placement, mesh, rank));
      });
    }
    return CountRows(results) > 0;
  }

  // If `row` holds, records it, and tries each idempotent reduction on the inputs from `first` on.
  absl::Status Extend(Placements row, Options results, int first) {
    for (const Trial& trial : trials_) {
      for (size_t m = 0; m < meshes_.size(); ++m) {
        const double load = LoadOf(call_, meshes_[m].size(0)) + kRunOverhead;
        RETURN_IF_ERROR(CheckBudget(load));
        spent_ += load;
        if (!Survives(row, trial, m, results)) return absl::OkStatus();
      }
    }
    RETURN_IF_ERROR(Record(row, results));
    for (int slot = first; slot < inputs_; ++slot) {
      if (!MayBePartial(slot, row)) continue;
      for (const Placement placement : kIdempotent) {
        row[slot] = placement;
        RETURN_IF_ERROR(Extend(row, results, slot + 1));
      }
      row[slot] = Placement::Replicate();
    }
    return absl::OkStatus();
  }

  absl::Status CheckBudget(double load) const {
    if (spent_ + load <= kMaxSearchLoad) return absl::OkStatus();
    return NotChecked("the search would run more than discovery's limit of ", kMaxSearchLoad,
                      " elements; try a call with fewer or smaller tensors");
  }

  // Runs one trial, and drops the placements of results that it refutes.
  bool Survives(const Placements& row, const Trial& trial, size_t m, Options& results) {
    const Mesh& mesh = meshes_[m];
    std::vector<DistributedTensor> slots(call_.slots().size());
    for (int slot = 0; slot < inputs_; ++slot) {
      if (trial.inputs[slot])
        slots[slot] = Distribute(*trial.inputs[slot], {row[slot]}, mesh, random_, trial.ties);
    }
    if (!RunRanks(calls_[m], trial, slots)) return false;
    const auto differs = [&](int slot, Placement placement) {
      const Tensor& expected = *trial.expected[slot];
      slots[slot].spec = {expected.shape(), expected.dtype(), {placement}};
      return Compare(slots[slot], expected, mesh, trial.tolerances[slot]).has_value();
    };
    for (const Write& write : call_.writes()) {
      if (write.output < 0 && differs(write.input, row[write.input])) return false;
    }
    for (int i = 0; i < results.size(); ++i) {
      if (!call_.outputs()[i]) continue;
      std::erase_if(results[i],
                    [&](Placement placement) { return differs(inputs_ + i, placement); });
      if (results[i].empty()) return false;
    }
    return true;
  }

  bool RunRanks(const std::vector<Call>& calls, const Trial& trial,
                std::vector<DistributedTensor>& slots) const {
    SlotData own(inputs_);
    for (size_t rank = 0; rank < calls.size(); ++rank) {
      for (int slot = 0; slot < inputs_; ++slot) {
        if (trial.inputs[slot]) own[slot] = slots[slot].pieces[rank];
      }
      const absl::StatusOr<SlotData> outputs = RunKernel(kernels_, calls[rank], own, trial.seed);
      if (!outputs.ok()) return false;
      for (size_t i = 0; i < outputs->size(); ++i) {
        if ((*outputs)[i]) slots[inputs_ + i].pieces.push_back(*(*outputs)[i]);
      }
    }
    return true;
  }

  absl::Status Record(const Placements& row, Options results) {
    for (Placements& options : results) {
      if (!options[0].is_replicate()) continue;
      std::erase_if(options, [](Placement p) { return p.is_partial() && p != kSum; });
    }
    // An entry of a list cannot change its placement, and an `out` buffer takes its result's.
    for (const Write& write : call_.writes()) {
      if (write.output < 0 || (!call_.is_entry() && call_.op().form != Form::kOut)) continue;
      std::erase_if(results[write.output], [&](Placement p) { return p != row[write.input]; });
    }
    if (found_.size() + CountRows(results) > kMaxFoundStrategies) {
      return NotChecked("it has more right strategies than discovery's limit of ",
                        kMaxFoundStrategies);
    }
    return ForEachRow(results, [&](const Placements& outputs) {
      Strategy& strategy = found_.emplace_back();
      for (const Placement placement : row) strategy.layouts.push_back({placement});
      for (const Placement placement : outputs) strategy.layouts.push_back({placement});
      return absl::OkStatus();
    });
  }

  const Kernels& kernels_;
  const Call& call_;
  int inputs_;
  absl::Span<const Mesh> meshes_;
  absl::Span<const Trial> trials_;
  Request request_;                   // Of the rank that was bound last.
  std::vector<TensorSpec*> tensors_;  // Into `request_`.
  int size_argument_;
  std::vector<std::vector<Call>> calls_;  // By mesh and rank, for the split that is being tried.
  Random random_{trials_[0].seed};
  double spent_ = 0;
  std::vector<Strategy> found_;
};

}  // namespace

absl::StatusOr<std::vector<Strategy>> SearchRows(const Kernels& kernels, const Call& call,
                                                 absl::Span<const Mesh> meshes,
                                                 absl::Span<const Trial> trials) {
  return RowSearch(kernels, call, meshes, trials).Run();
}

}  // namespace shardwise
