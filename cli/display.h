// The engine's things, as people read them.
#ifndef SHARDWISE_CLI_DISPLAY_H_
#define SHARDWISE_CLI_DISPLAY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "cli/table.h"
#include "engine/json/document.h"
#include "engine/reshard/reshard.h"
#include "engine/sim/report.h"

namespace shardwise::cli {

// "1.50 MiB" and "12.5 µs".
std::string BytesText(int64_t bytes);
std::string SecondsText(double seconds);

// "[2048, 256], 1.00 MiB": the largest piece of `tensor` under `layout`.
std::string PieceText(const TensorSpec& tensor, Layout layout, const Mesh& mesh);

// "dp=2, tp=4" and "dp, tp".
std::string MeshText(const Mesh& mesh);
std::string AxesText(AxisSet axes, const Mesh& mesh);

// Any text, made safe for an element or a quoted attribute of HTML or XML.
std::string MarkupText(std::string_view text);

// A description's `id`, or nothing.
std::string IdOf(Json description);

// "ID: SUBJECT on mesh dp=2, tp=4".
void PrintTitle(Json description, std::string_view subject, const Mesh& mesh, Output& out);

// "S(0), R".
Cell LayoutCell(Layout layout, int axes);
// The name of its rewrite, or nothing.
Cell RewriteCell(const Strategy& strategy);

// "self=S(0)  result=P(avg)": the first `most` tensors that are not R on the first axis.
std::string RowText(const Strategy& row, const Call& call, size_t most);

// A line for each of these strategies of one axis.
void PrintStrategies(absl::Span<const Strategy> strategies, const Call& call, Output& out);

// A table of steps, whose first two columns say when they run and on which tensor.
Table StepsTable();
void AddSteps(const ReshardPlan& plan, const Mesh& mesh, Table& table, std::string_view when = {},
              std::string_view tensor = {});
void PrintCost(const Cost& cost, bool is_exact, Output& out);

void PrintFallback(Output& out);
void PrintShrunk(const std::optional<Shrunk>& shrunk, Output& out);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_DISPLAY_H_
