// The loop of the commands that answer each description they are given.
#ifndef SHARDWISE_CLI_ANSWER_LOOP_H_
#define SHARDWISE_CLI_ANSWER_LOOP_H_

#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "api/json/answers.h"
#include "api/json/questions.h"
#include "cli/command.h"
#include "cli/context.h"
#include "cli/flags.h"
#include "cli/settings.h"

namespace shardwise::cli {

// Visits the descriptions in the operands' files or, with --mesh, the one that they spell out. It
// reports each error, its own and those of `visit`, and goes on. Returns the worst outcome, which
// is at least `if_cut_short` if the output was closed before the last description.
absl::StatusOr<Exit> ForEachDescription(const Arguments& arguments, Context& context,
                                        Exit if_cut_short,
                                        absl::FunctionRef<absl::StatusOr<Exit>(Json)> visit);

// Writes what `ask` answers to each description: as JSON, or else through `print`. A command that
// checks something says with `holds` which answers pass.
template <typename Answer>
absl::StatusOr<Exit> AnswerEach(
    const Arguments& arguments, Context& context,
    absl::FunctionRef<absl::StatusOr<Answer>(Json)> ask,
    absl::FunctionRef<void(Json description, const Answer&, Printer&)> print,
    bool (*holds)(const Answer&) = nullptr) {
  Output& out = context.out();
  const bool as_json = arguments.Has(kJson);
  bool is_first = true;
  const auto answer_one = [&](Json description) -> absl::StatusOr<Exit> {
    const absl::StatusOr<Answer> answer = ask(description);
    if (!answer.ok()) return answer.status();
    if (as_json) {
      WriteAnswer(description, *answer, out.buffer());
      out.Line();
    } else {
      if (!std::exchange(is_first, false)) out.Line();
      print(description, *answer, out);
    }
    return holds == nullptr || holds(*answer) ? Exit::kFine : Exit::kCheckFailed;
  };
  return ForEachDescription(arguments, context, holds == nullptr ? Exit::kFine : Exit::kCheckFailed,
                            answer_one);
}

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_ANSWER_LOOP_H_
