// What the commands print with: the parts of api/render, and those that only the program has.
#ifndef SHARDWISE_CLI_DISPLAY_H_
#define SHARDWISE_CLI_DISPLAY_H_

#include <optional>
#include <string>
#include <string_view>

#include "api/render/display.h"
#include "cli/output.h"
#include "engine/json/document.h"
#include "engine/sim/report.h"

namespace shardwise::cli {

// NOLINTBEGIN(misc-unused-using-decls): they are for the files that include this one.
using render::AxesText;
using render::BytesText;
using render::Cell;
using render::LayoutCell;
using render::MarkupText;
using render::MeshText;
using render::SecondsText;
using render::Table;
// NOLINTEND(misc-unused-using-decls)

// A description's `id`, or nothing.
std::string IdOf(Json description);

// "ID: ", if the description has one.
Printer& PrintId(Json description, Printer& out);

// "ID: SUBJECT on mesh dp=2, tp=4".
void PrintTitle(Json description, std::string_view subject, const Mesh& mesh, Printer& out);

// One line, if `with_features` is the cheaper.
void SuggestFeatures(const Cost& cost, const Cost& with_features, Objective objective,
                     Printer& out);

void PrintShrunk(const std::optional<Shrunk>& shrunk, Printer& out);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_DISPLAY_H_
