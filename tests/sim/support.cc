#include "tests/sim/support.h"

#include <array>

#include "absl/strings/str_split.h"
#include "catch2/catch_test_macros.hpp"
#include "engine/layout/layout_text.h"
#include "engine/op/value_text.h"

namespace shardwise {

void Must(const absl::Status& status) {
  if (!status.ok()) FAIL(status.message());
}

Mesh MeshOf(IntList shape) { return Must(Mesh::Create({.shape = std::move(shape)})); }

Mesh DrawMesh(Random& random) {
  IntList shape(random.Between(1, 4));
  do {
    for (int64_t& size : shape) size = random.Pick(std::array{1, 2, 2, 2, 3, 3, 4, 5});
  } while (ElementCount(shape) > 36);
  return MeshOf(shape);
}

Request RequestOf(std::string op, std::string_view arguments, int axes) {
  Request request = {.op = std::move(op)};
  Must(ParseArguments(arguments, axes, request));
  for (int position = 0; position < request.args.size(); ++position) {
    if (auto* tensor = request.args[position].If<TensorSpec>()) tensor->id = position;
  }
  return request;
}

Strategy StrategyOf(std::string_view layouts, int axes) {
  Strategy strategy;
  for (const std::string_view layout : absl::StrSplit(layouts, ' ')) {
    strategy.layouts.push_back(Must(ParseLayout(layout, axes, kMaxDims)));
  }
  return strategy;
}

std::vector<double> ValuesOf(const Tensor& tensor) {
  return {tensor.values().begin(), tensor.values().end()};
}

std::string Complaints(const Report& report) {
  std::string text = report.reason;
  for (const Failure& failure : report.failures) absl::StrAppend(&text, failure.message, "\n");
  return text;
}

}  // namespace shardwise
