// shardwise ops
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "api/json/answers.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "cli/display.h"
#include "cli/flags.h"
#include "cli/settings.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/samples.h"
#include "engine/solve/candidates.h"
#include "engine/wire/encode.h"

namespace shardwise::cli {
namespace {

constexpr int kSampleRanks = 2;

void PrintList(absl::Span<const Op* const> ops, Printer& out) {
  Table table({"name", "aliases"});
  for (const Op* op : ops)
    table.Add({{op->name, Style::kStrong}, {absl::StrJoin(op->aliases, ", ")}});
  table.Print(out, /*indent=*/0);
  out.Line().Text(Counted(ops.size(), "op")).Line(". 'shardwise ops NAME' shows one in full.");
}

// An argument to a line.
void PrintDescription(const Call& call, Printer& out) {
  const auto json = [&out] { return JsonWriter(out.buffer(), JsonWriter::Spacing::kForPeople); };
  out.Line("  {").Text("    \"op\": ");
  json().String(call.op().name);
  out.Line(",").Line(absl::StrCat("    \"mesh\": [", kSampleRanks, "],")).Line("    \"args\": {");
  const std::vector<Parameter>& arguments = call.schema().arguments;
  for (int position = 0; position < arguments.size(); ++position) {
    out.Text("      ");
    JsonWriter member = json();
    WriteValue(call.Argument(position), /*axes=*/1, member.Key(arguments[position].name));
    out.Line(position + 1 < arguments.size() ? "," : "");
  }
  out.Line("    }").Line("  }");
}

absl::Status PrintOp(const Op& op, Printer& out) {
  out.Line(op.name, Style::kStrong);
  Table facts;
  facts.Add({{"schema", Style::kFaint}, {ToString(op.schema)}});
  if (!op.aliases.empty())
    facts.Add({{"aliases", Style::kFaint}, {absl::StrJoin(op.aliases, ", ")}});
  if (op.base != nullptr) facts.Add({{"form of", Style::kFaint}, {op.origin().name}});
  facts.Print(out);
  if (!op.def().rule) PrintFallback(out);

  ASSIGN_OR_RETURN(const std::vector<Call> samples, SampleCalls(op));
  if (samples.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Mesh mesh, Mesh::Create({.shape = {kSampleRanks}}));
  ASSIGN_OR_RETURN(const std::vector<Strategy> strategies, Candidates(samples[0], mesh));
  out.Line().Line("  A description to edit:", Style::kFaint);
  PrintDescription(samples[0], out);
  out.Line().Line("  Its strategies:", Style::kFaint);
  PrintStrategies(strategies, samples[0], out);
  return absl::OkStatus();
}

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  ASSIGN_OR_RETURN(const auto settings, ReadSettings<OpsSettings>(arguments));
  ASSIGN_OR_RETURN(const OpsAnswer ops, AnswerOps(context.engine(), settings));
  Output& out = context.out();
  if (arguments.Has(kJson)) {
    for (const Op* op : ops) {
      WriteAnswer(Json(), *op, out.buffer());
      out.Line();
    }
  } else if (arguments.operands.empty()) {
    PrintList(ops, out);
  } else {
    for (const Op* op : ops) RETURN_IF_ERROR(PrintOp(*op, op == ops[0] ? out : out.Line()));
  }
  return Exit::kFine;
}

}  // namespace

Command OpsCommand() {
  return {.name = "ops",
          .summary = "List the ops, or show one's schema, aliases and rule",
          .usages = {"[OPTIONS] [NAME...]"},
          .flags = WithFlagsOf<OpsSettings>({kJson}),
          .examples = {"--json", "mm"},
          .run = Run};
}

}  // namespace shardwise::cli
