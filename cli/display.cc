#include "cli/display.h"

#include "engine/json/writer.h"
#include "engine/plan/options.h"

namespace shardwise::cli {

std::string IdOf(Json description) {
  const Json id = description.Find("id");
  if (id.is(Json::Kind::kString)) return std::string(id.node().text);
  std::string text;
  if (id.is_given()) JsonWriter(text).Copy(id);
  return text;
}

Printer& PrintId(Json description, Printer& out) {
  const std::string id = IdOf(description);
  return id.empty() ? out : out.Text(id).Text(": ");
}

void PrintTitle(Json description, std::string_view subject, const Mesh& mesh, Printer& out) {
  render::PrintTitle(subject, mesh, PrintId(description, out));
}

void SuggestFeatures(const Cost& cost, const Cost& with_features, Objective objective,
                     Printer& out) {
  constexpr double kRounding = 1 + 1e-12;
  if (Measure(with_features, objective) * kRounding >= Measure(cost, objective)) return;
  out.Line(absl::StrCat("  With --features all it would send ", BytesText(with_features.bytes),
                        " in ", SecondsText(with_features.seconds), "."),
           Style::kWarning);
}

void PrintShrunk(const std::optional<Shrunk>& shrunk, Printer& out) {
  if (shrunk) out.Text("  Too large to simulate, so run as: ").Line(shrunk->call);
  if (shrunk && !Caveat(*shrunk).empty()) out.Text("  Note: ").Line(Caveat(*shrunk));
}

}  // namespace shardwise::cli
