// The engine's things, as people read them.
#ifndef SHARDWISE_API_RENDER_DISPLAY_H_
#define SHARDWISE_API_RENDER_DISPLAY_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "api/render/table.h"
#include "engine/interop/interop.h"
#include "engine/solve/solve.h"

namespace shardwise::render {

// "1.50 MiB" and "12.5 µs".
std::string BytesText(int64_t bytes);
std::string SecondsText(double seconds);

// "[2048, 256], 1.00 MiB": the largest piece of `tensor` under `layout`.
std::string PieceText(const TensorSpec& tensor, Layout layout, const Mesh& mesh);

// "dp=2, tp=4" and "dp, tp".
std::string MeshText(const Mesh& mesh);
std::string AxesText(AxisSet axes, const Mesh& mesh);

// "SUBJECT on mesh dp=2, tp=4".
void PrintTitle(std::string_view subject, const Mesh& mesh, Printer& out);

// "S(0), R".
Cell LayoutCell(Layout layout, int axes);
// That of a tensor with `dims` dims, which may also be "[1, -1] partial [0]".
Cell LayoutCell(Layout layout, int dims, Spelling spelling);
// The name of its rewrite, or nothing.
Cell RewriteCell(const Strategy& strategy);

// "self=S(0)  result=P(avg)": the first `most` tensors that are not R on the first axis.
std::string RowText(const Strategy& row, const Call& call, size_t most, Notation notation);

// A line for each of these strategies of one axis.
void PrintStrategies(absl::Span<const Strategy> strategies, const Call& call, Printer& out,
                     Notation notation = Notation::kPlacements);

// A table of steps, whose first two columns say when they run and on which tensor.
Table StepsTable();
void AddSteps(const ReshardPlan& plan, int dims, const Mesh& mesh, Notation notation, Table& table,
              std::string_view when = {}, std::string_view tensor = {});
void AddSteps(absl::Span<const InnerCollective> collectives, const Mesh& mesh, Table& table);
void PrintCost(const Cost& cost, bool is_exact, Printer& out);

void PrintFallback(Printer& out);

}  // namespace shardwise::render

#endif  // SHARDWISE_API_RENDER_DISPLAY_H_
