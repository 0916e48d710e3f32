// The answers of validate and discover.
#include "api/json/answers.h"
#include "engine/wire/encode.h"

namespace shardwise {
namespace {

void WriteFailureMembers(const Failure& failure, JsonWriter& out) {
  if (!failure.tensor.empty()) out.Key("tensor").String(failure.tensor);
  if (failure.rank) out.Key("rank").Int(*failure.rank);
  if (const std::optional<Mismatch>& mismatch = failure.mismatch) {
    out.Key("index").Ints(mismatch->index);
    out.Key("expected").Float(mismatch->expected).Key("actual").Float(mismatch->actual);
  }
  out.Key("message").String(failure.message);
}

void WriteTrialMembers(uint64_t seed, const std::optional<Shrunk>& shrunk, JsonWriter& out) {
  out.Key("seed").Raw(absl::StrCat(seed));
  if (shrunk) out.Key("shrunk").String(shrunk->call);
  if (shrunk && !Caveat(*shrunk).empty()) out.Key("caveat").String(Caveat(*shrunk));
}

// `call` is that of the failures' strategies, or null.
void WriteReportMembers(const Report& report, const Call* call, int axes, JsonWriter& out) {
  WriteVerdict(report.verdict, out.Key("ok"));
  if (report.verdict == Verdict::kNotChecked) out.Key("reason").String(report.reason);
  out.Key("checked").Int(report.checked);
  out.Key("failures").List(report.failures, [&](const Failure& failure) {
    out.BeginObject();
    if (call != nullptr) WriteStrategy(failure.strategy, *call, axes, out.Key("strategy"));
    WriteFailureMembers(failure, out);
    out.EndObject();
  });
  if (report.bytes) {
    out.Key("bytes").BeginObject().Key("priced").Int(report.bytes->priced);
    out.Key("sent").Int(report.bytes->sent).EndObject();
  }
  if (report.trials > 0) out.Key("trials").Int(report.trials);
  if (!report.screened.empty()) out.Key("screened").String(report.screened);
  WriteTrialMembers(report.seed, report.shrunk, out);
}

}  // namespace

void WriteVerdict(Verdict verdict, JsonWriter& out) {
  verdict == Verdict::kNotChecked ? out.Null() : out.Bool(verdict == Verdict::kOk);
}

void WriteMembers(const ValidateAnswer& answer, JsonWriter& out) {
  out.Key("op").String(answer.subject());
  WriteReportMembers(answer.report, answer.call ? &*answer.call : nullptr, answer.mesh.axes(), out);
}

void WriteMembers(const OpReport& answer, JsonWriter& out) {
  WriteReportMembers(answer.report, nullptr, 0, out.Key("op").String(answer.op->name));
}

void WriteMembers(const DiscoverAnswer& answer, JsonWriter& out) {
  const Discovery& discovery = answer.discovery;
  const auto write = [&](const Strategy& strategy) {
    WriteStrategy(strategy, answer.call, kFirstAxisOnly, out);
  };
  out.Key("op").String(answer.call.op().name);
  if (!discovery.not_checked.empty()) out.Key("reason").String(discovery.not_checked);
  out.Key("valid").List(discovery.valid, write);
  out.Key("unsound").List(discovery.unsound, write);
  out.Key("missing").List(discovery.missing, write);
  WriteTrialMembers(discovery.seed, discovery.shrunk, out);
}

}  // namespace shardwise
