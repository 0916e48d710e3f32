#include "rules/paddle/table.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/base/status.h"
#include "engine/op/infer.h"
#include "rules/paddle/gradient.h"
#include "rules/paddle/ops.h"

namespace shardwise {
namespace paddle {
namespace {

std::string_view NameIn(std::string_view signature) {
  return signature.substr(0, signature.find('('));
}

std::array<Family, 8> Families() {
  return {ElementwiseOps(), ReductionOps(), ShapeOps(),     IndexingOps(),
          ProductOps(),     LayerOps(),     AttentionOps(), OptimiserOps()};
}

std::string_view SameAs(const Line& line) {
  return line.same_as.empty() && line.infer == nullptr ? NameIn(line.signature) : line.same_as;
}

OpDef Started(std::string_view signature, std::string_view samples) {
  std::string_view result;
  if (!absl::StrContains(signature, "->")) {
    result = NameIn(signature).ends_with("_grad") ? " -> Tensor x_grad" : " -> Tensor out";
  }
  return {.schema = absl::StrCat("paddle::", signature, result),
          .samples = absl::StrSplit(samples, "; ", absl::SkipEmpty())};
}

OpDef Define(const Line& line) {
  OpDef def = Started(line.signature, line.samples);
  def.infer = line.infer;
  def.rule = line.rule;
  def.domain = line.domain;
  def.flops = line.flops;
  def.size_argument = line.size_argument;
  def.same_as = SameAs(line);
  return def;
}

}  // namespace

absl::StatusOr<int> CheckAxis(const Call& call, int dims) {
  if (call.Get("axis").If<int64_t>() == nullptr) return BadArgument(call, "axis", "an integer");
  return CheckDim(call, "axis", dims);
}

absl::Status ExpectOneOf(const Call& call, std::string_view name,
                         absl::Span<const std::string_view> words) {
  if (std::ranges::count(words, call.String(name)) > 0) return absl::OkStatus();
  return BadArgument(call, name, absl::StrCat("one of ", absl::StrJoin(words, ", ")));
}

absl::StatusOr<int> ChannelDim(const Call& call, const TensorSpec& tensor) {
  RETURN_IF_ERROR(ExpectOneOf(call, "data_format",
                              {"NCL", "NCHW", "NCDHW", "AnyLayout", "NLC", "NHWC", "NDHWC"}));
  return call.String("data_format").ends_with('C') ? tensor.dims() - 1 : 1;
}

void SplitAllBut(DimSet whole, int dims, Operands operands, Strategies& s) {
  for (int dim = 0; dim < dims; ++dim) {
    if (!Contains(whole, dim)) s.Row().Shard(dim, operands);
  }
}

}  // namespace paddle

absl::Status AddPaddleOps(Registry& registry) {
  OpList ops;
  paddle::AddReshapeAndCast(ops);
  paddle::AddAdamW(ops);
  for (const paddle::Family& family : paddle::Families()) {
    for (const paddle::Line& line : family.ops) ops.push_back(paddle::Define(line));
  }
  RETURN_IF_ERROR(registry.AddAll(std::move(ops)));

  OpList gradients;
  for (const paddle::Family& family : paddle::Families()) {
    for (const paddle::GradientLine& line : family.gradients) {
      OpDef& def = gradients.emplace_back(paddle::Started(line.signature, line.samples));
      RETURN_IF_ERROR(Within(paddle::NameIn(line.signature), DeriveGradient(registry, line, def)));
    }
  }
  return registry.AddAll(std::move(gradients));
}

std::vector<const Op*> PaddleAdapters(const Registry& registry) {
  std::vector<const Op*> adapters;
  for (const paddle::Family& family : paddle::Families()) {
    for (const paddle::Line& line : family.ops) {
      const std::string name = absl::StrCat("paddle.", paddle::NameIn(line.signature), ".default");
      for (const Op* op : registry.Lookup(name)) {
        if (op->adapter != nullptr && op->def().same_as == paddle::SameAs(line))
          adapters.push_back(op);
      }
    }
  }
  return adapters;
}

}  // namespace shardwise
