#include "cli/answer_loop.h"

#include <algorithm>
#include <string>

#include "cli/files.h"
#include "cli/one_line.h"
#include "cli/overwrite.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/json/reader.h"

namespace shardwise::cli {
namespace {

class Loop {
 public:
  using Visit = absl::FunctionRef<absl::StatusOr<Exit>(Json)>;

  Loop(Context& context, bool as_json, Exit if_cut_short, Visit visit)
      : context_(context), as_json_(as_json), if_cut_short_(if_cut_short), visit_(visit) {}

  void Read(absl::StatusOr<TextInput> input) {
    if (!input.ok()) return Refuse(Json(), input.status(), /*is_whole_input=*/true);
    JsonReader reader(*std::move(input));
    while (reader.Next(document_)) {
      if (context_.out().error() != 0) return Record(if_cut_short_);
      const Json description = document_.root();
      const absl::StatusOr<Exit> outcome =
          document_.status().ok() ? visit_(description) : document_.status();
      outcome.ok() ? Record(*outcome) : Refuse(description, outcome.status(), reader.has_failed());
    }
  }

  Exit worst() const { return worst_; }

 private:
  void Record(Exit outcome) { worst_ = std::max(worst_, outcome); }

  void Refuse(Json description, const absl::Status& error, bool is_whole_input) {
    Record(Exit::kBadInput);
    if (as_json_) {
      WriteAnswer(description, error, context_.out().buffer());
      context_.out().Line();
    }
    if (!as_json_ || is_whole_input) context_.Complain(error);
  }

  Context& context_;
  bool as_json_;
  Exit if_cut_short_;
  Visit visit_;
  JsonDocument document_;
  Exit worst_ = Exit::kFine;
};

absl::StatusOr<TextInput> OneLineInput(const Arguments& arguments) {
  ASSIGN_OR_RETURN(std::string text, OneLineDescription(arguments));
  return TextInput::FromBytes(std::move(text));
}

// Refuses a mix of the two ways to ask.
absl::Status CheckOperands(const Arguments& arguments, const Registry& registry) {
  if (arguments.operands.empty()) {
    if (arguments.Has(kMesh)) return absl::OkStatus();
    return Invalid("a FILE is needed, or - for standard input, or --mesh to ask without one");
  }
  const std::string& first = arguments.operands[0];
  if (arguments.Has(kMesh)) {
    if (first != "-" && !IsJsonName(first)) return absl::OkStatus();
    return Invalid("--mesh is for asking without a file; ", Quoted(first), " states its own mesh");
  }
  if (arguments.Has(kTo)) return Invalid("--to needs --mesh; a file has the key 'to' for it");
  if (arguments.Has(kToMesh)) {
    return Invalid("--to-mesh needs --mesh; a file has the key 'to_mesh' for it");
  }
  if (first == "-" || access(first.c_str(), F_OK) == 0 || !registry.Find(first).ok()) {
    return absl::OkStatus();
  }
  return Invalid("no file is named ", Quoted(first), "; to ask about that op, give a --mesh");
}

}  // namespace

absl::StatusOr<Exit> ForEachDescription(const Arguments& arguments, Context& context,
                                        Exit if_cut_short, Loop::Visit visit) {
  RETURN_IF_ERROR(CheckOperands(arguments, context.engine().registry()));
  Loop loop(context, arguments.Has(kJson), if_cut_short, visit);
  if (arguments.Has(kMesh)) {
    loop.Read(OneLineInput(arguments));
  } else {
    RETURN_IF_ERROR(CheckNothingIsOverwritten(arguments, arguments.operands));
    // Whoever feeds us through a pipe may be waiting for the answers so far.
    const auto flush = [&context] { context.out().Flush(); };
    for (const std::string& path : arguments.operands) loop.Read(TextInput::Open(path, flush));
  }
  return loop.worst();
}

}  // namespace shardwise::cli
