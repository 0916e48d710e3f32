// Parsing factors, and the two things that they give: inferred shapes, and rows.
#include "engine/op/factors.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"

namespace shardwise {
namespace {

constexpr int kLabels = FactorWord::kEllipsis + kMaxDims;
constexpr int64_t kUnknown = -1;

bool IsEllipsis(int label) { return label >= FactorWord::kEllipsis; }
bool MaySplit(int label) { return IsEllipsis(label) || (label >= 'a' && label <= 'z'); }

absl::Status CheckWord(std::string_view word) {
  const size_t ellipsis = word.find("...");
  for (size_t i = 0; i < word.size(); ++i) {
    const char c = word[i];
    if (i == ellipsis) {
      i += 2;
    } else if (!absl::ascii_isalpha(c) && c != '_' && c != '1') {
      return Invalid(Quoted(word), " may hold only letters, _, 1 and one ...");
    } else if (absl::ascii_islower(c) && word.find(c) < i) {
      return Invalid(Quoted(word), " has a factor twice, which then cannot be split: use capitals");
    }
  }
  if (FactorWord(word).letters() > kMaxDims) {
    return Invalid(Quoted(word), " is past the limit of ", kMaxDims, " dims");
  }
  return absl::OkStatus();
}

template <typename Words>
absl::Status ParseWords(std::string_view text, Words& words) {
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    const std::string_view word = absl::StripAsciiWhitespace(text.substr(start, end - start));
    RETURN_IF_ERROR(CheckWord(word));
    words.emplace_back(word);
    start = end + 1;
  }
  return absl::OkStatus();
}

// Calls `visit(argument, word)` for each tensor argument that has a word.
template <typename Visit>
absl::Status ForEachInputWord(const Call& call, const FactorWords& words, Visit visit) {
  int used = 0;
  const std::vector<Parameter>& arguments = call.schema().arguments;
  for (int position = 0; position < arguments.size() && used < words.inputs.size(); ++position) {
    if (arguments[position].is_tensor()) RETURN_IF_ERROR(visit(position, words.inputs[used++]));
  }
  if (used == words.inputs.size() || (used == 0 && words.inputs[0].text().empty())) {
    return absl::OkStatus();
  }
  return Invalid("the factors have ", words.inputs.size(), " words before '->', for ",
                 Counted(used, "tensor argument"));
}

// The size of each factor, gathered from the inputs.
class FactorSizes {
 public:
  FactorSizes() { sizes_.fill(kUnknown); }

  absl::Status Include(const Call& call, std::string_view name, const TensorSpec& tensor,
                       FactorWord word) {
    if (word.has_ellipsis() ? tensor.dims() < word.letters() : tensor.dims() != word.letters()) {
      return BadArgument(call, name,
                         absl::StrCat("a tensor of ", word.has_ellipsis() ? "at least " : "",
                                      Counted(word.letters(), "dim")));
    }
    ellipsis_dims_ = std::max(ellipsis_dims_, tensor.dims() - word.letters());
    for (int dim = 0; dim < tensor.dims(); ++dim) {
      const int label = word.Label(dim, tensor.dims());
      const int64_t size = tensor.shape[dim];
      int64_t& known = sizes_[label];
      if (label == '1') known = 1;
      if (label == '_' || known == kUnknown || (IsEllipsis(label) && known == 1)) known = size;
      if (size == known || (IsEllipsis(label) && size == 1)) continue;
      return BadArgument(call, name, absl::StrCat("size ", known, " on dim ", dim));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Shape> ShapeOf(FactorWord word) const {
    Shape shape(word.letters() + (word.has_ellipsis() ? ellipsis_dims_ : 0));
    for (int dim = 0; dim < shape.size(); ++dim) {
      const int label = word.Label(dim, static_cast<int>(shape.size()));
      shape[dim] = label == '1' ? 1 : sizes_[label];
      if (label == '_' || shape[dim] == kUnknown) {
        return Invalid("no input gives the size of dim ", dim, " of result ", Quoted(word.text()));
      }
    }
    return shape;
  }

 private:
  std::array<int64_t, kLabels> sizes_;
  int ellipsis_dims_ = 0;
};

// A dim of a slot that a factor may split.
struct Occurrence {
  int label;
  int slot;
  int dim;
  int64_t size;
};

using Occurrences = absl::InlinedVector<Occurrence, 32>;

void AddOccurrences(const Call& call, int slot, FactorWord word, Occurrences& occurrences) {
  const Slot& tensor = call.slots()[slot];
  for (int dim = 0; tensor && dim < tensor->dims(); ++dim) {
    const int label = word.Label(dim, tensor->dims());
    if (MaySplit(label)) occurrences.push_back({label, slot, dim, tensor->shape[dim]});
  }
}

// The row that splits one factor.
void AddFactorRow(const Call& call, int label, const Occurrences& occurrences, int outputs,
                  Operands addends, RowBuilder row) {
  int64_t size = 1;
  for (const Occurrence& at : occurrences) {
    if (at.label == label && at.size != 1) size = at.size;
  }
  const int first_output = static_cast<int>(call.inputs().size());
  int outputs_split = 0;
  for (int i = 0; i < outputs; ++i) row.SetSlot(first_output + i, Placement::Partial());
  for (const Occurrence& at : occurrences) {
    if (at.label != label || at.size != size) continue;
    row.SetSlot(at.slot, Placement::Shard(at.dim));
    outputs_split += at.slot >= first_output;
  }
  if (outputs_split == 0) row.Partial(Reduce::kSum, addends);
}

}  // namespace

FactorWord::FactorWord(std::string_view text) : text_(text), ellipsis_(text.find("...")) {}

int FactorWord::Label(int dim, int dims) const {
  const int from_right = dims - 1 - dim;
  const int after = static_cast<int>(has_ellipsis() ? text_.size() - ellipsis_ - 3 : text_.size());
  if (from_right < after) return text_[text_.size() - 1 - from_right];
  if (!has_ellipsis()) return '_';
  if (dim < ellipsis_) return text_[dim];
  return from_right - after < kMaxDims ? kEllipsis + from_right - after : '_';
}

absl::StatusOr<FactorWords> ParseFactors(std::string_view text) {
  const size_t arrow = text.find("->");
  FactorWords words;
  absl::Status status = arrow == std::string_view::npos
                            ? Invalid("expected '->', as in 'mk,kn->mn'")
                            : ParseWords(text.substr(0, arrow), words.inputs);
  if (status.ok()) status = ParseWords(text.substr(arrow + 2), words.outputs);
  if (!status.ok()) return Within(absl::StrCat("factors ", Quoted(text)), status);
  return words;
}

absl::Status InferFactors(Call& call, std::string_view factors, DType dtype) {
  ASSIGN_OR_RETURN(const FactorWords words, ParseFactors(factors));
  FactorSizes sizes;
  const auto include = [&](int position, FactorWord word) {
    const std::string& name = call.schema().arguments[position].name;
    const SlotRange slots = call.SlotsOfArgument(position);
    if (slots.count == 0 && call.Number(name)) return sizes.Include(call, name, {}, word);
    for (const Slot& slot : call.slots().subspan(slots.first, slots.count)) {
      if (slot) RETURN_IF_ERROR(sizes.Include(call, name, *slot, word));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ForEachInputWord(call, words, include));
  if (call.schema().results.empty()) return absl::OkStatus();
  for (const FactorWord word : words.outputs) {
    ASSIGN_OR_RETURN(Shape shape, sizes.ShapeOf(word));
    call.AddOutput(std::move(shape), dtype);
  }
  return absl::OkStatus();
}

Strategies& Strategies::Factors(std::string_view factors, Operands addends) {
  const absl::StatusOr<FactorWords> words = ParseFactors(factors);
  if (!words.ok()) return Fail(words.status());
  Occurrences occurrences;
  Fail(ForEachInputWord(call_, *words, [&](int position, FactorWord word) {
    const SlotRange slots = call_.SlotsOfArgument(position);
    for (int slot = slots.first; slot < slots.end(); ++slot) {
      AddOccurrences(call_, slot, word, occurrences);
    }
    return absl::OkStatus();
  }));
  const bool is_one_list = call_.schema().results.size() == 1 && words->outputs.size() == 1;
  const size_t outputs = call_.outputs().size();
  if (outputs != 0 && !is_one_list && words->outputs.size() != outputs) {
    return Fail(Invalid("the factors have ", Counted(words->outputs.size(), "word"),
                        " after '->', for ", Counted(outputs, "result")));
  }
  for (int i = 0; i < outputs; ++i) {
    AddOccurrences(call_, static_cast<int>(call_.inputs().size()) + i,
                   words->outputs[is_one_list ? 0 : i], occurrences);
  }
  std::array<bool, kLabels> seen = {};
  for (const Occurrence& occurrence : occurrences) {
    if (std::exchange(seen[occurrence.label], true)) continue;
    AddFactorRow(call_, occurrence.label, occurrences, static_cast<int>(outputs), addends, Row());
  }
  return *this;
}

}  // namespace shardwise
