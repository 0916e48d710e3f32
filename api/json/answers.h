// Writes answers as docs/json.md and docs/planning.md have them.
//
//   std::string line;
//   WriteAnswer(description, AnswerSolve(engine, description), line);
#ifndef SHARDWISE_API_JSON_ANSWERS_H_
#define SHARDWISE_API_JSON_ANSWERS_H_

#include <string>

#include "absl/status/statusor.h"
#include "api/questions.h"
#include "api/validation.h"
#include "engine/json/writer.h"

namespace shardwise {

// The members of an answer's object.
void WriteMembers(const Op& op, JsonWriter& out);
void WriteMembers(const StrategiesAnswer& answer, JsonWriter& out);
void WriteMembers(const SolveAnswer& answer, JsonWriter& out);
void WriteMembers(const ReshardAnswer& answer, JsonWriter& out);
void WriteMembers(const ExplainAnswer& answer, JsonWriter& out);
void WriteMembers(const PlanAnswer& answer, JsonWriter& out);
void WriteMembers(const ValidateAnswer& answer, JsonWriter& out);
void WriteMembers(const OpReport& answer, JsonWriter& out);
void WriteMembers(const DiscoverAnswer& answer, JsonWriter& out);
void WriteMembers(const absl::Status& error, JsonWriter& out);

template <typename Answer>
void WriteMembers(const absl::StatusOr<Answer>& answer, JsonWriter& out) {
  answer.ok() ? WriteMembers(*answer, out) : WriteMembers(answer.status(), out);
}

// The members `text` and `html`: the answer as people read it.
template <typename Answer>
void WriteRenderings(const Answer& answer, JsonWriter& out) {
  out.Key("text").String(Render(answer, Markup::kPlain));
  out.Key("html").String(Render(answer, Markup::kHtml));
}

inline void WriteMembers(const ShowAnswer& answer, JsonWriter& out) {
  WriteRenderings(answer, out);
}

// Appends the answer or the error as one object, with the `id` of the description if there is one.
template <typename Answer>
void WriteAnswer(Json description, const Answer& answer, std::string& text) {
  JsonWriter out(text);
  out.BeginObject();
  if (const Json id = description.Find("id"); id.exists()) out.Key("id").Copy(id);
  WriteMembers(answer, out);
  out.EndObject();
}

// ---- Parts of answers.

void WriteLocal(const LocalAnswer& local, const Call& call, JsonWriter& out);
// true, false, or null where nothing could be checked.
void WriteVerdict(Verdict verdict, JsonWriter& out);

}  // namespace shardwise

#endif  // SHARDWISE_API_JSON_ANSWERS_H_
