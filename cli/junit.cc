#include "cli/junit.h"

#include "absl/strings/str_cat.h"
#include "api/render/printer.h"

namespace shardwise::cli {

using render::MarkupText;

void JunitReport::Add(std::string_view file, std::string_view name,
                      absl::Span<const std::string> problems) {
  ++count_;
  absl::StrAppend(&cases_, "    <testcase classname=\"", MarkupText(file), "\" name=\"",
                  MarkupText(name), problems.empty() ? "\"/>\n" : "\">\n");
  if (problems.empty()) return;
  ++failures_;
  absl::StrAppend(&cases_, "      <failure message=\"", MarkupText(problems[0]), "\">");
  for (const std::string& problem : problems) absl::StrAppend(&cases_, MarkupText(problem), "\n");
  cases_ += "</failure>\n    </testcase>\n";
}

std::string JunitReport::ToXml() const {
  const std::string counts = absl::StrCat("tests=\"", count_, "\" failures=\"", failures_, "\"");
  return absl::StrCat("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites ", counts,
                      ">\n  <testsuite name=\"shardwise\" ", counts, ">\n", cases_,
                      "  </testsuite>\n</testsuites>\n");
}

}  // namespace shardwise::cli
