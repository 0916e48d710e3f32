// A description in, its answer out, as docs/json.md has them. It links no kernels; proofs.h has
// the answers that need them.
//
//   JsonDocument document;
//   RETURN_IF_ERROR(JsonReader::ReadOne(TextInput::FromBytes(text), document));
//   std::string line;
//   WriteAnswer(document.root(), AnswerSolve(engine, document.root()), line);
#ifndef SHARDWISE_API_ANSWERS_H_
#define SHARDWISE_API_ANSWERS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "api/engine.h"
#include "engine/json/writer.h"
#include "engine/wire/description.h"

namespace shardwise {

struct StrategiesAnswer {
  Mesh mesh;
  Call call;
  std::vector<Strategy> strategies;
  bool fallback = false;
};

// One rank's share of a decision.
struct LocalAnswer {
  int64_t rank = 0;
  std::optional<IntList> coordinate;  // Nothing outside the mesh.
  // For each slot that is not None: an input as the kernel reads it, an output as it ends up.
  std::vector<std::optional<Piece>> pieces;
  Program program;
};

struct SolveAnswer {
  Mesh mesh;
  Decision decision;
  std::optional<LocalAnswer> local;
};

struct ReshardAnswer {
  ReshardDescription description;
  ReshardPlan plan;
};

// Every error names the description's file and line. These pass the engine's cache by.
absl::StatusOr<StrategiesAnswer> AnswerStrategies(const Engine& engine, Json description);
absl::StatusOr<SolveAnswer> AnswerSolve(const Engine& engine, Json description,
                                        const SolveOptions& options = {},
                                        std::optional<int64_t> rank = std::nullopt);
absl::StatusOr<ReshardAnswer> AnswerReshard(Json description,
                                            Objective objective = Objective::kSeconds);

absl::StatusOr<LocalAnswer> ShareOf(const Engine& engine, const Decision& decision,
                                    const Mesh& mesh, int64_t rank);
void WriteLocal(const LocalAnswer& local, const Call& call, JsonWriter& out);

// The members of an answer's object.
void WriteMembers(const Op& op, JsonWriter& out);
void WriteMembers(const StrategiesAnswer& answer, JsonWriter& out);
void WriteMembers(const SolveAnswer& answer, JsonWriter& out);
void WriteMembers(const ReshardAnswer& answer, JsonWriter& out);
void WriteMembers(const absl::Status& error, JsonWriter& out);

template <typename Answer>
void WriteMembers(const absl::StatusOr<Answer>& answer, JsonWriter& out) {
  answer.ok() ? WriteMembers(*answer, out) : WriteMembers(answer.status(), out);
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

}  // namespace shardwise

#endif  // SHARDWISE_API_ANSWERS_H_
