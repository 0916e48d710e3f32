// shardwise discover
#include <utility>

#include "cli/answer_loop.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "engine/base/status.h"
#include "engine/rulefile/rule_file.h"

namespace shardwise::cli {
namespace {

constexpr Flag kAsRules = {"--as-rules", "", "Print the valid strategies as a rule file"};

void Print(Json description, const DiscoverAnswer& answer, Printer& out) {
  const Discovery& found = answer.discovery;
  PrintTitle(description, answer.call.op().name, answer.mesh, out);
  if (!found.not_checked.empty()) {
    out.Text("  ").Text("not checked", Style::kWarning).Text(": ").Line(found.not_checked);
    return;
  }
  PrintShrunk(found.shrunk, out);
  const auto print = [&](const std::vector<Strategy>& strategies, const char* title, Style style) {
    if (!strategies.empty())
      PrintStrategies(strategies, answer.call, out.Line().Line(title, style));
  };
  print(found.valid, "  Valid for these shapes:", Style::kGood);
  print(found.missing, "  Missing from the rule:", Style::kWarning);
  print(found.unsound, "  Unsound, and offered by the rule:", Style::kBad);
  out.Line().Line(absl::StrCat("  ", found.valid.size(), " valid, ", found.missing.size(),
                               " missing, ", found.unsound.size(), " unsound with seed ",
                               found.seed));
}

void PrintRuleFile(Json description, const DiscoverAnswer& answer, Printer& out) {
  if (!answer.discovery.not_checked.empty()) return Print(description, answer, out);
  out.buffer() += RuleFileText(answer.call, answer.discovery.valid);
}

bool Holds(const DiscoverAnswer& answer) {
  return answer.discovery.not_checked.empty() && answer.discovery.unsound.empty();
}

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  ASSIGN_OR_RETURN(const auto settings, ReadSettings<DiscoverSettings>(arguments));
  const bool as_rules = arguments.Has(kAsRules);
  if (as_rules && arguments.Has(kJson)) return Invalid("give --json or --as-rules, not both");
  bool is_first = true;
  const auto ask = [&](Json json) -> absl::StatusOr<DiscoverAnswer> {
    if (as_rules && !std::exchange(is_first, false))
      return json.Error("--as-rules writes the file for one call, and this is another");
    ASSIGN_OR_RETURN(DiscoverAnswer answer, AnswerDiscover(context.prover(), json, settings));
    if (!as_rules || answer.call.entries().empty()) return answer;
    return json.Error(absl::StrCat(answer.call.op().name, " takes its rule from ",
                                   answer.call.op().origin().name,
                                   "; use --as-rules on a call of that op"));
  };
  return AnswerEach<DiscoverAnswer>(arguments, context, ask, as_rules ? PrintRuleFile : Print,
                                    Holds);
}

}  // namespace

Command DiscoverCommand() {
  return {.name = "discover",
          .summary = "Find a call's strategies by running it, and hold its rule to them",
          .usages = {"[OPTIONS] FILE...", "[OPTIONS] --mesh MESH OP ARGUMENT..."},
          .flags = WithFlagsOf<DiscoverSettings>({kJson, kMesh, kAsRules}),
          .examples = {"call.json", "mul --mesh 2 'f32[4,6]' -3.0"},
          .run = Run};
}

}  // namespace shardwise::cli
