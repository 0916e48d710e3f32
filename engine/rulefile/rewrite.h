// A rewrite as data: lines that call the words of LocalProgram. docs/rule-files.md has the syntax.
#ifndef SHARDWISE_ENGINE_RULEFILE_REWRITE_H_
#define SHARDWISE_ENGINE_RULEFILE_REWRITE_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/json/document.h"
#include "engine/op/program.h"

namespace shardwise {

// Answers show a rewrite's name, so it is one short word.
absl::Status CheckRewriteName(std::string_view name);

// A member of a rule's "rewrites": a list of lines, or an object that has them beside the rest.
struct WrittenRewrite {
  Json lines;
  Json collectives;
  bool composes = false;
};
absl::StatusOr<WrittenRewrite> ReadRewrite(Json json);

// From a list of lines. With a `registry`, it also refuses the name of an op that is not there.
absl::StatusOr<OwnedRewrite::Build> ReadRewriteLines(Json lines, const Schema& schema,
                                                     const Registry* registry);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RULEFILE_REWRITE_H_
