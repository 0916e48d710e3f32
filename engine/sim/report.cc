#include "engine/sim/report.h"

#include "absl/strings/str_cat.h"
#include "engine/layout/layout_text.h"
#include "engine/sim/limits.h"

namespace shardwise {

std::string_view Caveat(const Shrunk& shrunk) {
  if (!shrunk.is_faithful) return "the large call may behave otherwise";
  if (!shrunk.keeps_plan) return "the plan that ran was solved for these sizes";
  return shrunk.keeps_all_divisors ? "" : "sizes divide as before only where the plan splits them";
}

std::string ToString(const Strategy& strategy, const Call& call, const Mesh& mesh) {
  const auto list = [&](size_t first, size_t end) {
    std::string text;
    for (size_t slot = first; slot < end; ++slot) {
      const Layout layout = strategy.layouts[slot];
      const std::string placed = mesh.axes() == 1 ? ToString(layout, 0) : ToString(layout, mesh);
      absl::StrAppend(&text, text.empty() ? "" : ", ", call.slots()[slot] ? placed : "None");
    }
    return text.empty() ? "()" : text;
  };
  const size_t inputs = call.inputs().size();
  std::string text = absl::StrCat(list(0, inputs), " -> ", list(inputs, call.slots().size()));
  if (const std::string name = RewriteName(strategy); !name.empty()) text += " with " + name;
  return text;
}

std::string ArgumentsText(const Call& call) {
  std::string text;
  for (int position = 0; position < call.schema().arguments.size(); ++position) {
    absl::StrAppend(&text, position == 0 ? "" : ", ", ToString(call.Argument(position)));
  }
  return text;
}

absl::StatusOr<Report> Conclude(Report report, const absl::Status& status) {
  if (!status.ok() && !IsNotChecked(status)) return status;
  if (!report.failures.empty()) {
    report.verdict = Verdict::kFailed;
  } else if (status.ok()) {
    report.verdict = Verdict::kOk;
  } else {
    report.verdict = Verdict::kNotChecked;
    report.reason = status.message();
  }
  return report;
}

}  // namespace shardwise
