#include "engine/sim/positions.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_split.h"
#include "engine/base/status.h"

namespace shardwise {
namespace {

enum class Meaning : uint8_t { kNone, kSize, kOffset, kPeriod };

// The dims that an argument bears on.
enum class Scope : uint8_t {
  kEvery,
  kNamed,    // Those that the call's `dim` arguments name, or else all.
  kMatrix,   // The last two.
  kPadded,   // From the last on, one for every two entries.
  kSpatial,  // Those that a window moves along.
  kIndexed,  // Those that an input holds indices into.
};

struct Role {
  std::string_view names;
  Meaning meaning;
  Scope scope = Scope::kEvery;
};

constexpr std::string_view kDimNames = "dim dim0 dim1 dim2 dims axis";

constexpr std::array<Role, 13> kRoles = {{
    {kDimNames, Meaning::kNone},
    {"reduction decimals divisor_override low high p bins repeats min_row_size_to_use_multithread",
     Meaning::kNone},
    {"inner_precise sparse_mode seed numels split_item group_type group_list_type act_type "
     "output_dtype input_dtype drop_pad_mode perm",
     Meaning::kNone},
    {"size shape normalized_shape restore_shape input_size input_sizes output_size bias_sizes "
     "split_size split_sizes whole_size N C HxW group groups n m max_q max_k minlength num_weights "
     "num_topK num_out_tokens tokens_size_0 permuted_tokens_size_0 head_num self_size "
     "output_sizes active_num",
     Meaning::kSize},
    {"start end length index offset shifts k", Meaning::kOffset, Scope::kNamed},
    {"pre_tockens next_tockens", Meaning::kOffset},
    {"step", Meaning::kPeriod, Scope::kNamed},
    {"diagonal", Meaning::kOffset, Scope::kMatrix},
    {"pad", Meaning::kOffset, Scope::kPadded},
    {"padding output_padding", Meaning::kOffset, Scope::kSpatial},
    {"kernel_size stride dilation", Meaning::kPeriod, Scope::kSpatial},
    {"padding_idx ignore_index", Meaning::kOffset, Scope::kIndexed},
    {"", Meaning::kPeriod},
}};

bool Lists(std::string_view names, std::string_view name) {
  const std::vector<std::string_view> words = absl::StrSplit(names, ' ');
  return std::ranges::find(words, name) != words.end();
}

Role RoleOf(std::string_view name) {
  return *std::find_if(kRoles.begin(), kRoles.end() - 1,
                       [&](const Role& role) { return Lists(role.names, name); });
}

IntList IntegersOf(const Value& value) {
  if (const auto* list = value.If<IntList>()) return *list;
  const auto* integer = value.If<int64_t>();
  return integer != nullptr ? IntList{*integer} : IntList();
}

class ReachFinder {
 public:
  ReachFinder(const Call& call, const Schema& model, std::vector<Domain> domains)
      : call_(call), model_(model), domains_(std::move(domains)) {
    for (const Slot& slot : call.slots()) {
      sums_.emplace_back(slot ? slot->dims() : 0);
      if (slot) most_dims_ = std::max(most_dims_, slot->dims());
    }
    for (int position = 0; position < call.schema().arguments.size(); ++position) {
      if (!Lists(kDimNames, NameAt(position))) continue;
      for (const int64_t dim : IntegersOf(call.Argument(position))) {
        named_.push_back(dim < 0 ? dim + most_dims_ : dim);
      }
    }
  }

  void AddArguments() {
    for (int position = 0; position < call_.schema().arguments.size(); ++position) {
      // A number for a tensor, or a Scalar, is a value.
      const std::vector<Parameter>& meant =
          position < model_.arguments.size() ? model_.arguments : call_.schema().arguments;
      if (meant[position].type != Type::kInt) continue;
      const std::string_view name = NameAt(position);
      const Role role = RoleOf(name);
      const IntList integers = IntegersOf(call_.Argument(position));
      if (role.meaning < Meaning::kOffset || integers.empty()) continue;
      if (role.scope == Scope::kIndexed && integers[0] < 0) continue;
      ForEachDim(role.scope, static_cast<int>(integers.size()), [&](int64_t size, Sum& sum) {
        // An end at or past the size stays past it, and past every piece.
        if ((name == "end" || name.ends_with("_tockens")) && integers[0] >= size) return;
        Add(integers, role.meaning, sum);
      });
    }
  }

  // Indices that a hint confines must fall into the same pieces as before.
  void AddHints(const Hints& hints) {
    for (int slot = 0; slot < domains_.size(); ++slot) {
      const Domain* hint = HoldsIndices(slot) ? HintFor(*call_.inputs()[slot], hints) : nullptr;
      if (hint == nullptr) continue;
      const Domain& domain = domains_[slot];
      const bool is_given = hint->kind == Domain::Kind::kValues;
      if (!is_given && hint->low <= std::max(domain.low, 0.0) && hint->high >= domain.high)
        continue;
      double furthest = is_given ? 0 : std::max(std::abs(hint->low), std::abs(hint->high));
      for (const double value : hint->values) furthest = std::max(furthest, std::abs(value));
      ForEachDim(Scope::kEvery, 0, [&](int64_t size, Sum& sum) {
        if (IsBound(size, domain)) sum.offsets += furthest;
      });
    }
  }

  std::vector<std::vector<Reach>> Take() {
    std::vector<std::vector<Reach>> reaches;
    for (const std::vector<Sum>& of_slot : sums_) {
      reaches.emplace_back();
      for (const auto& [offsets, window, periods] : of_slot) {
        // One element on either side tells "inside" from "at the edge".
        const double length = offsets == 0 && window == 1 ? 0 : offsets + window + 1;
        reaches.back().push_back({static_cast<int64_t>(std::min(0x1p62, length)), periods});
      }
    }
    return reaches;
  }

 private:
  // Offsets add up, and a window, its dilation and its stride multiply.
  struct Sum {
    double offsets = 0;
    double window = 1;
    IntList periods;
  };

  std::string_view NameAt(int position) const {
    return (position < model_.arguments.size() ? model_ : call_.schema()).arguments[position].name;
  }

  static void Add(const IntList& integers, Meaning meaning, Sum& sum) {
    double largest = 1;
    for (const int64_t integer : integers) {
      const double size = std::abs(static_cast<double>(integer));
      if (meaning == Meaning::kOffset) sum.offsets += size;
      if (meaning == Meaning::kOffset || size < 2) continue;
      sum.periods.push_back(static_cast<int64_t>(std::min(size, 0x1p62)));
      largest = std::max(largest, size);
    }
    sum.window *= largest;
  }

  bool HoldsIndices(int slot) const {
    const Slot& input = call_.inputs()[slot];
    return input && IsInteger(input->dtype) && domains_[slot].high > domains_[slot].low;
  }

  // The end of a run of rows may be one past the last.
  static bool IsBound(int64_t size, const Domain& indices) {
    return indices.high == size || indices.high == size + 1;
  }

  bool IsInScope(Scope scope, int entries, const TensorSpec& tensor, int dim) const {
    const int from_end = tensor.dims() - dim;
    switch (scope) {
      case Scope::kNamed:
        // A tensor with fewer dims has lost or merged the named ones.
        return named_.empty() ||
               (tensor.dims() == most_dims_ && std::ranges::count(named_, dim) > 0);
      case Scope::kMatrix:
        return from_end <= 2;
      case Scope::kPadded:
        return from_end <= entries / 2;
      case Scope::kSpatial:
        return tensor.dims() == most_dims_ && from_end <= std::max(entries, most_dims_ - 2);
      case Scope::kIndexed:
        for (int slot = 0; slot < domains_.size(); ++slot) {
          if (HoldsIndices(slot) && IsBound(tensor.shape[dim], domains_[slot])) return true;
        }
        return false;
      case Scope::kEvery:
        break;
    }
    return true;
  }

  void ForEachDim(Scope scope, int entries, absl::FunctionRef<void(int64_t size, Sum&)> visit) {
    for (int slot = 0; slot < sums_.size(); ++slot) {
      for (int dim = 0; dim < sums_[slot].size(); ++dim) {
        const TensorSpec& tensor = *call_.slots()[slot];
        if (IsInScope(scope, entries, tensor, dim)) visit(tensor.shape[dim], sums_[slot][dim]);
      }
    }
  }

  const Call& call_;
  const Schema& model_;
  std::vector<Domain> domains_;
  std::vector<std::vector<Sum>> sums_;  // By slot and dim.
  int most_dims_ = 0;
  IntList named_;
};

}  // namespace

bool StatesSize(std::string_view argument) { return RoleOf(argument).meaning == Meaning::kSize; }

absl::StatusOr<std::vector<std::vector<Reach>>> ReachesOf(const Call& call, const Schema& model,
                                                          const Hints& hints) {
  ASSIGN_OR_RETURN(std::vector<Domain> domains, Domains::Of(call));
  ReachFinder finder(call, model, std::move(domains));
  finder.AddArguments();
  finder.AddHints(hints);
  return finder.Take();
}

}  // namespace shardwise
