#include "rules/contraction/einsum.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/base/text.h"
#include "engine/op/adapter.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"
#include "rules/contraction/ops.h"

namespace shardwise {
namespace {

// ---- Labels. A dim's name is its letter or, under "...", its place from the right: -1, -2...

constexpr std::string_view kEllipsis = "...";

absl::Status BadEquation(const Call& call, std::string_view expected) {
  return BadArgument(call, "equation", expected);
}

// The names of a word's dims, where "..." stands for `unnamed` of them.
absl::StatusOr<IntList> NamesIn(const Call& call, std::string_view word, int unnamed) {
  IntList names;
  const size_t ellipsis = word.find(kEllipsis);
  for (size_t i = 0; i < word.size(); ++i) {
    if (i == ellipsis) {
      for (int place = -unnamed; place < 0; ++place) names.push_back(place);
      i += kEllipsis.size() - 1;
    } else if (absl::ascii_isalpha(word[i])) {
      names.push_back(word[i]);
    } else {
      return BadEquation(call, "words of letters, each with at most one '...'");
    }
  }
  return names;
}

// With no "->", the result has the dims of "...", and then the letters that occur once, sorted.
std::string ImplicitResult(std::string_view operands) {
  std::string word(kEllipsis);
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (absl::ascii_isalpha(letter) && std::ranges::count(operands, letter) == 1) word += letter;
  }
  return word;
}

absl::StatusOr<Contraction> Numbered(const Call& call, std::vector<IntList> names, IntList order) {
  constexpr int64_t kUnknown = -1;
  Contraction contraction = {.labels = std::move(names),
                             .sizes = Shape(order.size(), kUnknown),
                             .result_dims = static_cast<int>(order.size())};
  for (int input = 0; input < contraction.labels.size(); ++input) {
    const Shape& shape = call.inputs()[input]->shape;
    IntList& labels = contraction.labels[input];
    for (int dim = 0; dim < labels.size(); ++dim) {
      const int64_t label = std::ranges::find(order, labels[dim]) - order.begin();
      if (label == order.size()) {
        order.push_back(labels[dim]);
        contraction.sizes.push_back(kUnknown);
      }
      labels[dim] = label;
      int64_t& size = contraction.sizes[label];
      if (size == kUnknown || size == 1) size = shape[dim];
      // A diagonal does not broadcast.
      const int64_t first =
          shape[std::ranges::find(labels.begin(), labels.begin() + dim, label) - labels.begin()];
      if (shape[dim] == first && (shape[dim] == size || shape[dim] == 1)) continue;
      return Invalid(call.SlotName(input), ": expected size ", shape[dim] == first ? size : first,
                     " on dim ", dim, ", found ", ToString(*call.inputs()[input]));
    }
  }
  if (std::ranges::count(contraction.sizes, kUnknown) == 0) return contraction;
  return BadEquation(call, "a result whose letters the operands have, each once");
}

absl::StatusOr<Contraction> OfEquation(const Call& call) {
  const std::string equation = absl::StrReplaceAll(call.String("equation"), {{" ", ""}});
  const size_t arrow = equation.find("->");
  const std::string_view operands = std::string_view(equation).substr(0, arrow);
  const std::vector<std::string_view> words = absl::StrSplit(operands, ',');
  if (words.size() != call.inputs().size()) {
    return BadEquation(
        call, absl::StrCat("a word for each of ", Counted(call.inputs().size(), "operand")));
  }
  std::vector<IntList> names;
  int most_unnamed = 0;
  for (int input = 0; input < words.size(); ++input) {
    const int dims = call.inputs()[input]->dims();
    const int unnamed =
        dims - static_cast<int>(std::ranges::count_if(words[input], absl::ascii_isalpha));
    ASSIGN_OR_RETURN(names.emplace_back(), NamesIn(call, words[input], unnamed));
    if (names.back().size() != dims) {
      return BadEquation(
          call, absl::StrCat("a word of ", Counted(dims, "dim"), " for ", call.SlotName(input)));
    }
    most_unnamed = std::max(most_unnamed, unnamed);
  }
  const std::string result =
      arrow == std::string::npos ? ImplicitResult(operands) : equation.substr(arrow + 2);
  ASSIGN_OR_RETURN(IntList order, NamesIn(call, result, most_unnamed));
  return Numbered(call, std::move(names), std::move(order));
}

absl::StatusOr<Contraction> OfTensordot(const Call& call) {
  const int left_dims = call.Tensor("self").dims();
  const int right_dims = call.Tensor("other").dims();
  const IntList& left = call.Ints("dims_self");
  const IntList& right = call.Ints("dims_other");
  RETURN_IF_ERROR(CheckDims(call, "dims_self", left_dims).status());
  RETURN_IF_ERROR(CheckDims(call, "dims_other", right_dims).status());
  if (left.size() != right.size() || left.size() > std::min(left_dims, right_dims)) {
    return BadArgument(call, "dims_other", "a dim of 'other' for each that 'dims_self' names");
  }
  IntList order(left_dims + right_dims);
  std::iota(order.begin(), order.end(), 0);
  std::vector<IntList> names = {{order.begin(), order.begin() + left_dims},
                                {order.begin() + left_dims, order.end()}};
  for (int i = 0; i < left.size(); ++i) {
    const int64_t summed = WrapDim(left[i], left_dims);
    const int64_t tied = std::exchange(names[1][WrapDim(right[i], right_dims)], summed);
    for (const int64_t name : {summed, tied}) order.erase(std::ranges::find(order, name));
  }
  return Numbered(call, std::move(names), std::move(order));
}

// ---- The ops.

// Whether ATen sums some operand by itself, which widens integers, and not within a product.
bool SumsAlone(const Call& call, const Contraction& contraction) {
  IntList holders(contraction.sizes.size());
  for (int input = 0; input < contraction.labels.size(); ++input) {
    const IntList& labels = contraction.labels[input];
    for (int label = contraction.result_dims; label < holders.size(); ++label) {
      const int64_t dim = std::ranges::find(labels, label) - labels.begin();
      holders[label] += dim < labels.size() &&
                        (call.inputs()[input]->shape[dim] != 1 || call.inputs().size() == 1);
    }
  }
  return std::ranges::count(holders, 1) > 0;
}

absl::Status InferContraction(Call& call) {
  ASSIGN_OR_RETURN(const Contraction contraction, ContractionOf(call));
  DType dtype = ResultType(call, {"tensors", "self", "other"});
  if (!IsFloating(dtype) && SumsAlone(call, contraction)) dtype = DType::kInt64;
  call.AddOutput({contraction.sizes.begin(), contraction.sizes.begin() + contraction.result_dims},
                 dtype);
  return absl::OkStatus();
}

void SplitLabel(const Call& call, const Contraction& contraction, int label, Strategies& s) {
  // An axis splits one dim of a tensor, and a diagonal runs along two.
  const auto is_diagonal = [&](const IntList& own) { return std::ranges::count(own, label) > 1; };
  if (std::ranges::any_of(contraction.labels, is_diagonal)) return;
  RowBuilder row =
      s.Row().Set(label < contraction.result_dims ? Placement::Shard(label) : Placement::Partial(),
                  kAllResults);
  for (int input = 0; input < contraction.labels.size(); ++input) {
    const IntList& labels = contraction.labels[input];
    for (int dim = 0; dim < labels.size(); ++dim) {
      if (labels[dim] == label && call.inputs()[input]->shape[dim] == contraction.sizes[label]) {
        row.SetSlot(input, Placement::Shard(dim));
      }
    }
  }
}

void ContractionRule(const Call& call, Strategies& s) {
  const Contraction contraction = *ContractionOf(call);
  // Whether ATen widens the others depends on which sizes are 1, as those of a piece may be.
  const bool may_split_sums =
      call.inputs().size() == 1 || std::ranges::all_of(call.inputs(), [](const Slot& input) {
        return IsFloating(input->dtype) || input->dtype == DType::kInt64;
      });
  bool only_copies = call.inputs().size() == 1;
  for (int label = 0; label < contraction.sizes.size(); ++label) {
    const bool is_summed = label >= contraction.result_dims;
    if (!is_summed || may_split_sums) SplitLabel(call, contraction, label, s);
    only_copies &= !is_summed || contraction.sizes[label] == 1;
  }
  if (!call.Has("tensors")) {
    s.LinearInEach({"self", "other"});
    return;
  }
  for (int input = 0; input < call.inputs().size(); ++input) s.LinearIn({Entry("tensors", input)});
  if (only_copies) s.Selects({"tensors"});
}

// The operands are multiplied from the left, and each label is summed once no later one has it.
double ContractionFlops(const Call& call) {
  const Contraction contraction = *ContractionOf(call);
  const int inputs = static_cast<int>(contraction.labels.size());
  std::vector<double> products(inputs, 1);
  for (int label = 0; label < contraction.sizes.size(); ++label) {
    int first = inputs;
    int last = label < contraction.result_dims ? inputs - 1 : 0;
    for (int input = 0; input < inputs; ++input) {
      if (std::ranges::count(contraction.labels[input], label) == 0) continue;
      first = std::min(first, input);
      last = std::max(last, input);
    }
    for (int step = first; step <= last; ++step) products[step] *= contraction.sizes[label];
  }
  return 2 * std::accumulate(products.begin() + 1, products.end(), 0.0);
}

}  // namespace

absl::StatusOr<Contraction> ContractionOf(const Call& call) {
  if (call.Has("equation")) return OfEquation(call);
  if (call.inputs().size() != 2) return Invalid("expected two tensors, and no number");
  return OfTensordot(call);
}

void AddEinsumOps(OpList& ops) {
  ops.push_back({
      .schema = "aten::einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor",
      .infer = InferContraction,
      .rule = ContractionRule,
      .flops = ContractionFlops,
      .samples = {"'bqd,bkd->bqk', [f32[3,2,4], f32[3,4,4]]",
                  "'...ik, ...kJ', [f32[2,1,2,3], f32[3,3,2]]",
                  "'ij,jk,kl->li', [f32[2,3], f32[1,4], f32[4,2]]",
                  "'iij,j->ji', [i64[3,3,4], i64[4]]", "'i...j->j', [i32[3,2,4]]",
                  "'ij->ji', [f32[4,3]]", "',i', [f32[], f32[5]]"},
  });
  ops.push_back({
      .schema = "aten::tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) "
                "-> Tensor",
      .infer = InferContraction,
      .rule = ContractionRule,
      .flops = ContractionFlops,
      .samples = {"f32[3,2,4], f32[4,3,2], [0,-1], [1,0]", "f32[3], f32[4], [], []"},
  });
  ops.push_back(Adapted("aten::outer(Tensor self, Tensor vec2) -> Tensor",
                        "einsum('i,j->ij', [self, vec2])", {"f32[5], f32[4]", "i64[3], f32[2]"}));
}

}  // namespace shardwise
