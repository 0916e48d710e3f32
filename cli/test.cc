// shardwise test
#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "api/json/answers.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/expect.h"
#include "cli/files.h"
#include "cli/flags.h"
#include "cli/junit.h"
#include "cli/overwrite.h"
#include "cli/settings.h"
#include "cli/update.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise::cli {
namespace {

constexpr Flag kUpdate = {"--update", "", "Record an expectation in each case that has none"};
constexpr Flag kJunit = {"--junit", "FILE", "Also write the results there, as JUnit XML",
                         /*may_repeat=*/false, Access::kWrites};

using Listing = absl::StatusOr<std::vector<std::string>>;

// A case is simulated as discover's call is: the seed is all that can be chosen.
using TestSettings = DiscoverSettings;

struct CaseResult {
  std::string file;
  std::string place;  // "file:line", or the file if it could not be read.
  std::string id;
  absl::StatusOr<std::vector<Difference>> differences;

  bool passed() const { return differences.ok() && differences->empty(); }
};

void WriteMembers(const CaseResult& result, JsonWriter& out) {
  out.Key("place").String(result.place).Key("passed").Bool(result.passed());
  if (!result.differences.ok()) return shardwise::WriteMembers(result.differences.status(), out);
  out.Key("differences").List(*result.differences, [&](const Difference& difference) {
    out.BeginObject().Key("key").String(difference.key);
    out.Key("expected").String(difference.expected).Key("actual").String(difference.actual);
    out.EndObject();
  });
}

void PrintFailure(const CaseResult& result, Printer& out) {
  out.Text("FAILED", Style::kBad).Text(" ").Text(result.place);
  out.Line(result.id.empty() ? "" : " " + result.id, Style::kStrong);
  if (!result.differences.ok()) {
    out.Text("  ").Line(result.differences.status().message());
    return;
  }
  Table table;
  for (const auto& [key, expected, actual] : *result.differences) {
    table.Add({{key}, {"expected", Style::kFaint}, {expected, Style::kGood}});
    table.Add({{}, {"actual", Style::kFaint}, {actual, Style::kBad}});
  }
  table.Print(out);
}

std::vector<std::string> ProblemsOf(const CaseResult& result) {
  if (!result.differences.ok()) return {std::string(result.differences.status().message())};
  std::vector<std::string> problems;
  for (const auto& [key, expected, actual] : *result.differences) {
    problems.push_back(absl::StrCat(key, ": expected ", expected, ", actual ", actual));
  }
  return problems;
}

class TestRun {
 public:
  TestRun(const Arguments& arguments, uint64_t seed, Context& context)
      : arguments_(arguments), seed_(seed), context_(context) {}

  void TestPath(const std::string& path, const Listing& files) {
    if (!files.ok()) return Count(Json(), {path, path, "", files.status()});
    for (const std::string& file : *files) {
      const absl::Status status = arguments_.Has(kUpdate) ? UpdateFile(file) : TestFile(file);
      if (!status.ok()) Count(Json(), {file, file, "", status});
    }
  }

  absl::StatusOr<Exit> Finish() {
    Output& out = context_.out();
    const std::string summary = absl::StrCat(passed_, " passed, ", failed_, " failed");
    if (arguments_.Has(kJson)) {
      JsonWriter json(out.buffer());
      json.BeginObject().Key("passed").Int(passed_).Key("failed").Int(failed_);
      json.Key("summary").String(summary).EndObject();
      out.Line();
    } else {
      out.Line(summary, failed_ == 0 ? Style::kGood : Style::kBad);
    }
    if (arguments_.Has(kJunit))
      RETURN_IF_ERROR(ReplaceFile(arguments_.Value(kJunit), junit_.ToXml()));
    return worst_;
  }

 private:
  absl::Status TestFile(const std::string& file) {
    ASSIGN_OR_RETURN(TextInput input, TextInput::Open(file, [this] { context_.out().Flush(); }));
    JsonReader reader(std::move(input));
    while (reader.Next(document_)) TestCase();
    return absl::OkStatus();
  }

  absl::Status UpdateFile(const std::string& file) {
    ASSIGN_OR_RETURN(CaseUpdate update, CaseUpdate::Of(file));
    JsonReader reader(update.input());
    while (reader.Next(document_)) {
      // What is refused or refuted is no expectation to keep.
      if (!TestCase() || document_.root().Find("expect").exists()) continue;
      ASSIGN_OR_RETURN(const std::string expect,
                       RecordExpectation(document_.root(), context_.engine()));
      update.Add(reader.ending(), expect);
    }
    RETURN_IF_ERROR(update.Save());
    if (update.added() > 0 && !arguments_.Has(kJson)) {
      context_.out().Line(
          absl::StrCat(file, ": recorded ", Counted(update.added(), "expectation")));
    }
    return absl::OkStatus();
  }

  bool TestCase() {
    const CaseResult result = {.file = document_.source(),
                               .place = absl::StrCat(document_.source(), ":", document_.line()),
                               .id = IdOf(document_.root()),
                               .differences = CheckCase(document_, seed_, context_)};
    Count(document_.root(), result);
    return result.passed();
  }

  void Count(Json description, const CaseResult& result) {
    ++(result.passed() ? passed_ : failed_);
    if (!result.passed()) {
      worst_ = std::max(worst_, result.differences.ok() ? Exit::kCheckFailed : Exit::kBadInput);
    }
    if (arguments_.Has(kJunit)) {
      junit_.Add(result.file, result.id.empty() ? result.place : result.id, ProblemsOf(result));
    }
    if (arguments_.Has(kJson)) {
      WriteAnswer(description, result, context_.out().buffer());
      context_.out().Line();
    } else if (!result.passed()) {
      PrintFailure(result, context_.out());
    }
  }

  const Arguments& arguments_;
  uint64_t seed_;
  Context& context_;
  JsonDocument document_;
  JunitReport junit_;
  int64_t passed_ = 0;
  int64_t failed_ = 0;
  Exit worst_ = Exit::kFine;
};

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  if (arguments.Has(kJunit) && IsJsonName(arguments.Value(kJunit))) {
    return Invalid("--junit would write XML over ", Quoted(arguments.Value(kJunit)),
                   "; give it a name such as report.xml");
  }
  if (arguments.operands.empty()) return Invalid("a PATH is needed: a file of cases, or a folder");
  ASSIGN_OR_RETURN(const auto settings, ReadSettings<TestSettings>(arguments));
  std::vector<Listing> listings;
  for (const std::string& path : arguments.operands) {
    const Listing& files = listings.emplace_back(JsonFilesAt(path));
    if (files.ok()) RETURN_IF_ERROR(CheckNothingIsOverwritten(arguments, *files));
  }
  TestRun run(arguments, settings.seed, context);
  for (size_t i = 0; i < listings.size(); ++i) run.TestPath(arguments.operands[i], listings[i]);
  return run.Finish();
}

}  // namespace

Command TestCommand() {
  return {.name = "test",
          .summary = "Check each description in files or folders against its 'expect'",
          .usages = {"[OPTIONS] PATH..."},
          .flags = WithFlagsOf<TestSettings>({kJson, kUpdate, kJunit}),
          .examples = {"testdata --junit report.xml", "--update cases.jsonl"},
          .run = Run};
}

}  // namespace shardwise::cli
