#include "engine/sim/shrink.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "engine/base/status.h"
#include "engine/op/ragged.h"
#include "engine/sim/size_search.h"
#include "engine/sim/traits.h"
#include "engine/solve/candidates.h"
#include "engine/solve/routed.h"

namespace shardwise {
namespace {

// Once a call is shrunk at all, it may as well be quick.
constexpr double kAimBelowLimit = 16;
// Attempts times the call's slots, which bounds the time spent on one that cannot be shrunk.
constexpr int64_t kSearchBudget = 1 << 18;

std::vector<int64_t> DivisorsOf(const Mesh& mesh) {
  std::set<int64_t> counts = {1};
  for (const Layout cut : CutsOf(mesh, true)) counts.insert(mesh.GroupSize(cut.split_axes()));
  return {counts.rbegin(), counts.rend()};
}

// Every layout that the decision's tensors pass through.
std::vector<Layout> LayoutsOf(const Decision& decision) {
  std::vector<Layout> layouts(decision.strategy.layouts.begin(), decision.strategy.layouts.end());
  for (const Reshard& reshard : decision.reshards) {
    for (const Step& step : reshard.plan.steps) layouts.insert(layouts.end(), {step.from, step.to});
  }
  return layouts;
}

// A strided dim stays a multiple of its groups.
void AddStrideDivisors(absl::Span<const Layout> layouts, const Mesh& mesh,
                       std::vector<int64_t>& divisors) {
  std::set<int64_t, std::greater<>> all(divisors.begin(), divisors.end());
  for (const Layout layout : layouts) {
    for (const int axis : EachAxis(layout.strided_axes())) {
      for (const int64_t ranks : DivisorsOf(mesh)) all.insert(ranks * layout.groups(axis));
    }
  }
  divisors.assign(all.begin(), all.end());
}

bool HasValues(const TensorSpec& tensor, const Hints& hints) {
  const Domain* hint = HintFor(tensor, hints);
  return hint != nullptr && hint->kind == Domain::Kind::kValues;
}

absl::Status CheckShrunk(double load, int64_t limit = kMaxLoad) {
  absl::Status status = CheckLoad(load, limit);
  if (status.ok()) return status;
  absl::Status final = NotChecked(status.message(), ", and it cannot be shrunk any further");
  status.ForEachPayload([&](auto key, const auto& payload) { final.SetPayload(key, payload); });
  return final;
}

// A small integer may as well be a count of heads or of groups, which must stay.
bool MayFall(const Parameter& parameter, int64_t value, bool is_faithful) {
  const std::string& name = parameter.name;
  const bool is_named_so = absl::StrContains(name, "shape") ||
                           (absl::StrContains(name, "size") && !absl::StrContains(name, "kernel"));
  return parameter.type == Type::kInt && value > (is_named_so ? 1 : kMaxDims) &&
         value <= kMaxTensorBytes && (!is_faithful || StatesSize(name));
}

// The calls whose rows make up those of `call`.
absl::Span<const Call> PartsOf(const Call& call) {
  return call.entries().empty() ? absl::MakeConstSpan(&call, 1) : call.entries();
}

// The slot of `call` that slot `slot` of its part `part` is.
int SlotInWhole(const Call& call, int part, int slot) {
  if (call.entries().empty()) return slot;
  const absl::Span<const Slot> inputs = call.entries()[part].inputs();
  if (slot < inputs.size()) return inputs[slot]->id;
  return call.outputs().empty() ? inputs[0]->id : static_cast<int>(call.inputs().size()) + part;
}

class CallShrinker {
 public:
  CallShrinker(const Decision& decision, const Mesh& mesh, const Hints& hints,
               const ShrinkOptions& options)
      : decision_(decision),
        call_(decision.call),
        mesh_(mesh),
        hints_(hints),
        options_(options),
        model_(options.model != nullptr ? *options.model : call_.op().origin().schema),
        request_(call_.ToRequest()) {}

  absl::Status Prepare() {
    RETURN_IF_ERROR(FindFactors());
    ASSIGN_OR_RETURN(const Rows rows, Rows::Of(call_, Features::All()));
    reshapes_ = rows.reshapes();
    FindSizes();
    search_.divisors = DivisorsOf(mesh_);
    if (options_.is_faithful) RETURN_IF_ERROR(FindReaches());
    AddStrideDivisors(LayoutsOf(decision_), mesh_, search_.divisors);
    search_.attempts = kSearchBudget / std::max<int64_t>(call_.slots().size(), 8);
    return absl::OkStatus();
  }

  // Goes on from the sizes reached so far, and returns their load.
  double Lower(bool all_divisors, double aim) {
    ChooseCuts(all_divisors);
    const std::optional<Traits> wanted = TraitsOf(call_);
    const auto load_of = [&](const Sizes& sizes) -> std::optional<double> {
      const absl::StatusOr<Call> call = Bind(sizes);
      if (!wanted || !call.ok() || TraitsOf(*call) != wanted) return std::nullopt;
      return LoadOf(*call, mesh_.rank_count());
    };
    search_.aim = aim;
    const double load = load_of(sizes_).value_or(LoadOf(call_, mesh_.rank_count()));
    return LowerSizes(search_, load_of, load, sizes_);
  }

  absl::StatusOr<Call> Result() { return Bind(sizes_); }

 private:
  using Dim = std::pair<int, int>;  // A slot and one of its dims.

  // Dims that a row splits together are one factor.
  absl::Status FindFactors() {
    int count = 0;
    for (int part = 0; part < PartsOf(call_).size(); ++part) {
      ASSIGN_OR_RETURN(const Rows rows, Rows::Of(PartsOf(call_)[part], decision_.features));
      for (int row = 0; row < rows.size(); ++row) {
        std::vector<Dim> dims;
        int factor = ++count;
        for (int slot = 0; slot < rows[row].size(); ++slot) {
          if (!rows[row][slot].is_shard()) continue;
          dims.emplace_back(SlotInWhole(call_, part, slot), rows[row][slot].dim());
          if (factor_of_.contains(dims.back())) factor = factor_of_[dims.back()];
        }
        for (const Dim& dim : dims) factor_of_[dim] = factor;
      }
    }
    return absl::OkStatus();
  }

  // The ops that have forms over lists take no positions.
  absl::Status FindReaches() {
    if (!call_.entries().empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(reaches_, ReachesOf(call_, model_, hints_));
    constexpr int64_t kLongestPeriod = 1 << 16;
    int64_t period = 1;
    for (const std::vector<Reach>& of_slot : reaches_) {
      for (const Reach& reach : of_slot) {
        for (const int64_t own : reach.periods) {
          if (own < kLongestPeriod && period < kLongestPeriod) period = std::lcm(period, own);
        }
      }
    }
    for (const int64_t divisor : DivisorsOf(mesh_)) {
      if (period > 1) search_.divisors.push_back(divisor * period);
    }
    std::ranges::sort(search_.divisors, std::greater());
    return absl::OkStatus();
  }

  // 0 for a dim that no row splits.
  int FactorOf(int slot, int dim) const {
    const auto found = factor_of_.find({slot, dim});
    return found == factor_of_.end() ? 0 : found->second;
  }

  void FindSizes() {
    std::map<int64_t, std::map<int, SizeSet>> sets;  // By size, then by factor.
    const auto add = [&](int64_t& size, int factor) {
      sets[size][factor].push_back(static_cast<int>(sizes_.size()));
      sizes_.push_back(size);
      places_.push_back(&size);
    };
    const auto add_tensor = [&](TensorSpec& tensor, int slot) {
      for (int dim = 0; dim < tensor.dims(); ++dim) {
        if (tensor.shape[dim] > 1) add(tensor.shape[dim], FactorOf(slot, dim));
      }
    };
    const std::vector<TensorSpec*> tensors = TensorsOf(request_, call_);
    const int inputs = static_cast<int>(tensors.size());
    for (int slot = 0; slot < inputs; ++slot) {
      if (tensors[slot] && !HasValues(*tensors[slot], hints_)) add_tensor(*tensors[slot], slot);
    }
    for (int i = 0; i < request_.outputs.size(); ++i) {
      if (request_.outputs[i]) add_tensor(*request_.outputs[i], inputs + i);
    }
    for (int position = 0; position < request_.args.size(); ++position) {
      const Parameter& own = call_.schema().arguments[position];
      const bool is_modelled = call_.entries().empty() && position < model_.arguments.size();
      const Parameter& parameter = is_modelled ? model_.arguments[position] : own;
      const bool is_shape = own.name == call_.op().def().size_argument;
      const absl::Span<int64_t> integers = IntegersOf(request_.args[position]);
      for (int i = 0; i < integers.size(); ++i) {
        if (!parameter.is_list && StatesSize(parameter.name)) stated_.push_back(position);
        if (!MayFall(parameter, integers[i], options_.is_faithful)) continue;
        add(integers[i], is_shape ? FactorOf(inputs, i) : 0);
      }
    }
    for (const auto& [size, by_factor] : sets) {
      SizeSet& all = search_.classes.emplace_back();
      for (const auto& [factor, set] : by_factor) {
        all.insert(all.end(), set.begin(), set.end());
        search_.factors.push_back(set);
      }
      std::ranges::sort(all);
    }
  }

  static absl::Span<int64_t> IntegersOf(Value& value) {
    if (auto* list = value.If<IntList>()) return absl::MakeSpan(*list);
    auto* integer = value.If<int64_t>();
    return {integer, integer != nullptr ? size_t{1} : size_t{0}};
  }

  void ChooseCuts(bool all_divisors) {
    const Cuts mesh_cuts = CutsOf(mesh_, all_divisors);
    if (!all_divisors && options_.splits == Splits::kOfRule) other_cuts_ = CutsOf(mesh_, true);
    cuts_.assign(call_.slots().size(), {});
    for (int slot = 0; slot < cuts_.size(); ++slot) {
      const Slot& tensor = call_.slots()[slot];
      if (!tensor) continue;
      for (int dim = 0; dim < tensor->dims(); ++dim) {
        const bool may_split = options_.splits == Splits::kAnyOnOneAxis ||
                               (options_.splits == Splits::kOfRule && FactorOf(slot, dim) != 0);
        cuts_[slot].push_back(may_split ? mesh_cuts : Cuts());
      }
      AddCuts(decision_.strategy.layouts[slot], cuts_[slot]);
    }
    for (const Reshard& reshard : decision_.reshards) AddCuts(reshard.plan, cuts_[reshard.slot]);
  }

  absl::StatusOr<Call> Bind(const Sizes& sizes) {
    for (size_t i = 0; i < sizes.size(); ++i) *places_[i] = sizes[i];
    return call_.Rebind(request_);
  }

  std::optional<Traits> TraitsOf(const Call& call) const {
    if (call.slots().size() != cuts_.size()) return std::nullopt;
    Traits traits;
    for (int slot = 0; slot < cuts_.size(); ++slot) {
      const Slot& tensor = call.slots()[slot];
      if ((tensor ? tensor->dims() : 0) != cuts_[slot].size()) return std::nullopt;
      for (int dim = 0; dim < cuts_[slot].size(); ++dim) {
        AddDimTraits(slot, dim, tensor->shape[dim], traits);
      }
    }
    IntList stated;
    for (const int position : stated_) stated.push_back(*call.Argument(position).If<int64_t>());
    for (int part = 0; part < PartsOf(call).size(); ++part) {
      if (options_.is_faithful) AddOrderTraits(PartsOf(call)[part], stated, traits);
      if (!AddRowTraits(call, part, traits)) return std::nullopt;
    }
    AddReshapeTraits(call, traits);
    // A split by expert states how many there are.
    if (const std::optional<RoutedBy> by = IsRagged(decision_) ? RoutedByOf(call) : std::nullopt) {
      traits.push_back(by->holds == RoutedBy::Holds::kEnds ? call.Tensor(by->argument).size(0) : 0);
    }
    if (!AddDomainTraits(call, traits)) return std::nullopt;
    return traits;
  }

  void AddDimTraits(int slot, int dim, int64_t size, Traits& traits) const {
    const Cuts& cuts = cuts_[slot][dim];
    AddCutTraits(size, cuts, mesh_, traits);
    if (!reaches_.empty()) AddReachTraits(size, reaches_[slot][dim], cuts, mesh_, traits);
    if (FactorOf(slot, dim) == 0) return;
    AddHardshipTraits(size, call_.slots()[slot]->shape[dim], other_cuts_, mesh_, traits);
  }

  bool AddRowTraits(const Call& call, int part, Traits& traits) const {
    const absl::StatusOr<Rows> rows = Rows::Of(PartsOf(call)[part], decision_.features);
    for (int row = 0; rows.ok() && row < rows->size(); ++row) {
      traits.push_back(std::bit_cast<intptr_t>(rows->rewrite(row)));
      if (!AddFootprintTraits(PartsOf(call)[part], *rows, row, traits).ok()) return false;
      for (const Placement placement : (*rows)[row]) traits.push_back(Layout{placement}.bits());
      for (Condition condition : rows->conditions(row)) {
        const int slot = SlotInWhole(call, part, condition.slot);
        const int dim = std::exchange(condition.dim, 0);
        for (const Layout cut : cuts_[slot][dim]) traits.push_back(condition.Holds(cut, mesh_));
      }
    }
    return rows.ok();
  }

  // Whether a reshape's pieces go together, and in which groups, turns on the exact sizes of the
  // dims before the split ones.
  void AddReshapeTraits(const Call& call, Traits& traits) const {
    if (!reshapes_) return;
    absl::StatusOr<Rows> rows = Rows::Of(call, Features::All());
    const absl::Span<const Layout> layouts = decision_.strategy.layouts;
    for (int slot = 0; rows.ok() && slot < layouts.size(); ++slot) {
      rows->AddPatterns(call, slot, layouts[slot]);
    }
    const std::optional<Strategy> offer =
        rows.ok() ? FindOffer(*rows, layouts, mesh_) : std::nullopt;
    traits.push_back(offer.has_value() + (offer && offer->layouts == decision_.strategy.layouts));
  }

  // A window as wide as a weight's dim keeps that width, and pieces that are longer stay so.
  absl::Status AddFootprintTraits(const Call& call, const Rows& rows, int row,
                                  Traits& traits) const {
    const Rewrite* rewrite = rows.rewrite(row);
    if (rewrite == nullptr || !options_.is_faithful) return absl::OkStatus();
    const std::vector<Layout> whole(call.slots().size());
    ASSIGN_OR_RETURN(const Statements statements, StatementsOf(call, *rewrite, whole, mesh_));
    for (const Statement& statement : statements) {
      for (const FetchedDim& fetch : statement.fetched) {
        const int slot = statement.sources[0];
        const int dim = fetch.footprint.dim;
        traits.push_back(fetch.footprint.span);
        if (fetch.footprint.span == 1 || call.is_entry()) continue;
        AddReachTraits(call.slots()[slot]->shape[dim], {.length = fetch.footprint.span},
                       cuts_[slot][dim], mesh_, traits);
      }
    }
    return absl::OkStatus();
  }

  // Indices that are given outright must stay within what they index.
  bool AddDomainTraits(const Call& call, Traits& traits) const {
    const auto has_values = [&](const Slot& slot) { return slot && HasValues(*slot, hints_); };
    if (std::ranges::none_of(call.inputs(), has_values)) return true;
    const absl::StatusOr<std::vector<Domain>> domains = Domains::Of(call);
    for (int slot = 0; domains.ok() && slot < domains->size(); ++slot) {
      if (!has_values(call.inputs()[slot])) continue;
      const Domain& domain = (*domains)[slot];
      traits.push_back(std::ranges::count_if(
          hints_[call.inputs()[slot]->id].values,
          [&](double value) { return value >= domain.low && value < domain.high; }));
    }
    return domains.ok();
  }

  const Decision& decision_;
  const Call& call_;
  const Mesh& mesh_;
  const Hints& hints_;
  const ShrinkOptions& options_;
  const Schema& model_;
  Request request_;
  std::vector<int64_t*> places_;  // Where in the request each size stands.
  Sizes sizes_;
  SizeSearch search_;
  std::map<Dim, int> factor_of_;
  std::vector<int> stated_;              // The arguments that state one size.
  std::vector<std::vector<Cuts>> cuts_;  // By slot and dim.
  Cuts other_cuts_;
  bool reshapes_ = false;
  std::vector<std::vector<Reach>> reaches_;
};

// A range that was meant for the large call, such as that of token ids, gives way where the op's
// own domain has shrunk from under it.
absl::StatusOr<Hints> FitHints(const Call& large, const Call& small, Hints hints) {
  ASSIGN_OR_RETURN(const std::vector<Domain> before, Domains::Of(large));
  ASSIGN_OR_RETURN(const std::vector<Domain> after, Domains::Of(small));
  for (int slot = 0; slot < after.size(); ++slot) {
    const Slot& tensor = small.inputs()[slot];
    const Domain* hint = tensor ? HintFor(*tensor, hints) : nullptr;
    if (hint == nullptr || hint->kind == Domain::Kind::kValues) continue;
    const bool has_moved =
        before[slot].low != after[slot].low || before[slot].high != after[slot].high;
    if (has_moved && (hint->low < after[slot].low || hint->high > after[slot].high)) {
      hints[tensor->id] = {};
    }
  }
  return hints;
}

}  // namespace

absl::StatusOr<StandIn> ShrinkCall(const Decision& decision, const Mesh& mesh, const Hints& hints,
                                   double shrink_past, const ShrinkOptions& options) {
  const Call& call = decision.call;
  const double original = LoadOf(call, mesh.rank_count());
  if (original <= shrink_past) return StandIn{call, hints};
  CallShrinker shrinker(decision, mesh, hints, options);
  RETURN_IF_ERROR(shrinker.Prepare());
  const double aim = shrink_past / kAimBelowLimit;
  const bool all_divisors = options.splits != Splits::kAnyOnOneAxis;
  const double first = shrinker.Lower(all_divisors, aim);
  const double load =
      all_divisors && first > shrink_past ? shrinker.Lower(/*all_divisors=*/false, aim) : first;
  RETURN_IF_ERROR(CheckShrunk(load, options.max_load));
  if (load == original) return StandIn{call, hints};
  ASSIGN_OR_RETURN(Call small, shrinker.Result());
  ASSIGN_OR_RETURN(Hints fitted, FitHints(call, small, hints));
  Shrunk shrunk = {.slots = {small.slots().begin(), small.slots().end()},
                   .call = ArgumentsText(small),
                   .keeps_all_divisors = load == first,
                   .is_faithful = options.is_faithful};
  return StandIn{std::move(small), std::move(fitted), std::move(shrunk)};
}

absl::StatusOr<StandIn> FaithfulStandIn(const Kernels& kernels, const Decision& decision,
                                        const Mesh& mesh, const Hints& hints, Splits splits,
                                        double shrink_past) {
  const Op* model = kernels.ModelOf(decision.call.op());
  if (model == nullptr) return StandIn{decision.call, hints};
  return ShrinkCall(decision, mesh, hints, shrink_past,
                    {.splits = splits, .model = &model->schema, .max_load = kAnyLoad});
}

absl::StatusOr<TensorSpec> ShrinkTensor(const TensorSpec& tensor, const ReshardPlan& plan,
                                        const Mesh& mesh, const Hints& hints) {
  double load = LoadOf(tensor, mesh.rank_count());
  if (load <= kShrinkPastLoad) return tensor;
  std::vector<Cuts> cuts(tensor.dims());
  AddCuts(tensor.layout, cuts);
  AddCuts(plan, cuts);
  const auto traits_of = [&](absl::Span<const int64_t> shape) {
    Traits traits;
    for (int dim = 0; dim < shape.size(); ++dim) AddCutTraits(shape[dim], cuts[dim], mesh, traits);
    return traits;
  };
  const Traits wanted = traits_of(tensor.shape);
  const auto load_of = [&](const Sizes& sizes) -> std::optional<double> {
    if (traits_of(sizes) != wanted) return std::nullopt;
    return LoadOf(TensorSpec{.shape = {sizes.begin(), sizes.end()}}, mesh.rank_count());
  };
  SizeSearch search = {.divisors = DivisorsOf(mesh),
                       .aim = kShrinkPastLoad / kAimBelowLimit,
                       .attempts = kSearchBudget};
  for (const Step& step : plan.steps)
    AddStrideDivisors({step.from, step.to}, mesh, search.divisors);
  for (int dim = 0; dim < tensor.dims() && !HasValues(tensor, hints); ++dim) {
    if (tensor.shape[dim] > 1) search.classes.push_back({dim});
  }
  Sizes sizes(tensor.shape.begin(), tensor.shape.end());
  load = LowerSizes(search, load_of, load, sizes);
  RETURN_IF_ERROR(CheckShrunk(load));
  TensorSpec small = tensor;
  small.shape.assign(sizes.begin(), sizes.end());
  return small;
}

std::vector<TensorSpec*> TensorsOf(Request& request, const Call& call) {
  std::vector<TensorSpec*> tensors;
  for (int position = 0; position < request.args.size(); ++position) {
    Value& argument = request.args[position];
    auto* list = argument.If<Value::List>();
    for (int i = 0; i < call.SlotsOfArgument(position).count; ++i) {
      tensors.push_back((list != nullptr ? (*list)[i] : argument).If<TensorSpec>());
    }
  }
  return tensors;
}

}  // namespace shardwise
