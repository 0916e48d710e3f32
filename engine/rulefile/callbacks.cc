#include "engine/rulefile/callbacks.h"

#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/json/reader.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"
#include "engine/rulefile/results.h"
#include "engine/rulefile/rewrite.h"
#include "engine/rulefile/rule.h"
#include "engine/rulefile/sending.h"
#include "engine/wire/encode.h"

namespace shardwise {
namespace {

// Each lives as long as the op, so a callback that made up names would use up memory.
constexpr size_t kMostRewrites = 1024;

void WritePiece(Operand operand, LocalProgram& p, JsonWriter& out) {
  const Piece piece = p.PieceOf(operand);
  out.Key(operand.index < 0 ? std::string(operand.name)
                            : absl::StrCat(operand.name, "[", operand.index, "]"));
  out.BeginObject().Key("offsets").Ints(piece.offsets).Key("shape").Ints(piece.shape);
  out.Key("counts").BeginList();
  for (int dim = 0; dim < piece.shape.size(); ++dim) out.Int(p.PieceCount(operand, dim));
  out.EndList().Key("indices").BeginList();
  for (int dim = 0; dim < piece.shape.size(); ++dim) out.Int(p.PieceIndex(operand, dim));
  WriteLayout(p.LayoutOf(operand), p.mesh().axes(), out.EndList().Key("placements"));
  out.EndObject();
}

// A member for each way to name a tensor. An argument hides a result of the same name.
void WritePieces(const Call& call, LocalProgram& p, JsonWriter& out) {
  const Schema& schema = call.op().origin().schema;
  std::map<std::string_view, bool> is_list;
  for (const Parameter& argument : schema.arguments) {
    if (argument.is_tensor()) is_list.emplace(argument.name, argument.is_list);
  }
  is_list.emplace("result", true);
  for (const Parameter& result : schema.results) {
    if (!result.name.empty()) is_list.emplace(result.name, result.is_list);
  }
  for (const auto& [name, has_entries] : is_list) {
    const std::optional<SlotRange> slots = call.Find(name);
    for (int i = -1; slots && i < (has_entries ? slots->count : 0); ++i) {
      WritePiece({name, i}, p, out);
    }
  }
}

std::string RewriteQuestion(const Call& call, std::string_view name, LocalProgram& p) {
  std::string text;
  JsonWriter out(text);
  out.BeginObject().Key("rewrite").String(name).Key("local").BeginObject().Key("mesh").Ints(
      p.mesh().shape());
  out.Key("coordinate").Ints(absl::MakeConstSpan(p.coordinate().data(), p.mesh().axes()));
  out.Key("args").BeginObject();
  for (const Parameter& argument : call.op().origin().schema.arguments) {
    WriteUnplacedValue(p.Arg(argument.name), out.Key(argument.name));
  }
  WritePieces(call, p, out.EndObject().Key("pieces").BeginObject());
  out.EndObject().EndObject().EndObject();
  return text;
}

// Reads the callback's answer as the one member of an object, so that errors have a path.
absl::StatusOr<Json> Consult(const TextCallback& callback, const Call& call, std::string_view key,
                             JsonDocument& document, const std::string& more = "") {
  ASSIGN_OR_RETURN(const std::string answer, callback(call, more));
  RETURN_IF_ERROR(JsonReader::ReadOne(
      TextInput::FromBytes(absl::StrCat("{\"", key, "\":", answer, "\n}")), document));
  return document.root().Find(key);
}

class CalledRule {
 public:
  explicit CalledRule(TextCallback callback) : callback_(std::move(callback)) {}

  absl::Status Run(const Call& call, Strategies& s) {
    JsonDocument document;
    ASSIGN_OR_RETURN(const Json answer, Consult(callback_, call, "rule", document));
    const RuleContext context = {.find_rewrite = [&](auto name) {
      return RewriteNamed(name, answer.Find("rewrites").Find(name));
    }};
    ASSIGN_OR_RETURN(const WrittenRule written,
                     ReadRule(answer, call.op().origin().schema, context));
    written.rule(call, s);
    return absl::OkStatus();
  }

 private:
  // A rewrite's name, whether it communicates, and whether it composes.
  using Key = std::tuple<std::string, bool, bool>;

  // Rows of one name share a rewrite, which asks for its lines once it knows the rank.
  absl::StatusOr<const Rewrite*> RewriteNamed(std::string_view name, Json json) {
    RETURN_IF_ERROR(CheckRewriteName(name));
    ASSIGN_OR_RETURN(const WrittenRewrite written, ReadRewrite(json));
    const Key key = {std::string(name), written.collectives.is_given(), written.composes};
    const std::scoped_lock lock(mutex_);
    if (rewrites_.size() == kMostRewrites && !rewrites_.contains(key)) {
      return Invalid("the rule has named more rewrites than the limit of ", kMostRewrites);
    }
    const auto build = [this, own = std::string(name)](const Call& call, LocalProgram& p) {
      p.Fail(BuildProgram(own, call, p));
    };
    OwnedRewrite::State state;
    if (written.collectives.is_given()) {
      state = [this, own = std::string(name)](const Call& call, Collectives& c) {
        c.Fail(StateCollectives(own, call, c));
      };
    }
    return &rewrites_.try_emplace(key, name, build, state, written.composes).first->second;
  }

  absl::Status StateCollectives(std::string_view name, const Call& call, Collectives& c) const {
    JsonDocument document;
    ASSIGN_OR_RETURN(const Json answer, Consult(callback_, call, "rule", document));
    ASSIGN_OR_RETURN(const WrittenRewrite written, ReadRewrite(answer.Find("rewrites").Find(name)));
    ASSIGN_OR_RETURN(const OwnedRewrite::State state,
                     ReadCollectives(written.collectives, call.op().origin().schema));
    if (state) state(call, c);
    return absl::OkStatus();
  }

  absl::Status BuildProgram(std::string_view name, const Call& call, LocalProgram& p) const {
    JsonDocument document;
    ASSIGN_OR_RETURN(const Json answer,
                     Consult(callback_, call, "rule", document, RewriteQuestion(call, name, p)));
    ASSIGN_OR_RETURN(const WrittenRewrite written, ReadRewrite(answer.Find("rewrites").Find(name)));
    const Json lines = written.lines;
    if (!lines.exists()) return answer.Error("its 'rewrites' have none named ", Quoted(name));
    ASSIGN_OR_RETURN(const OwnedRewrite::Build build,
                     ReadRewriteLines(lines, call.op().origin().schema, /*registry=*/nullptr));
    build(call, p);
    return absl::OkStatus();
  }

  TextCallback callback_;
  std::mutex mutex_;
  std::map<Key, OwnedRewrite> rewrites_;
};

absl::StatusOr<InferFn> ReadInference(Json answer, const Schema& schema) {
  if (!answer.is(Json::Kind::kObject)) return ReadResults(answer, schema);
  // Only its factors count: the rule is never run.
  const RuleContext context = {.find_rewrite = [](auto) { return nullptr; }};
  ASSIGN_OR_RETURN(const WrittenRule written, ReadRule(answer, schema, context));
  const InferFn implied = InferenceFor(written, nullptr);
  return implied ? implied : InferFn(InferDeclared);
}

}  // namespace

std::string CallText(const Call& call) {
  std::string text;
  JsonWriter out(text);
  out.BeginObject().Key("op").String(FullName(call.op()));
  out.Key("schema").String(ToString(call.op().origin().schema)).Key("args").BeginObject();
  for (int position = 0; position < call.schema().arguments.size(); ++position) {
    WriteUnplacedValue(call.Argument(position), out.Key(call.schema().arguments[position].name));
  }
  out.EndObject().Key("outputs").List(call.outputs(), [&](const Slot& output) {
    WriteUnplacedValue(output ? Value(*output) : Value(), out);
  });
  out.EndObject();
  return text;
}

InferFn InferenceBy(TextCallback callback) {
  return [callback = std::move(callback)](Call& call) -> absl::Status {
    JsonDocument document;
    ASSIGN_OR_RETURN(const Json answer, Consult(callback, call, "outputs", document));
    ASSIGN_OR_RETURN(const InferFn infer, ReadInference(answer, call.schema()));
    return infer(call);
  };
}

RuleFn RuleBy(TextCallback callback) {
  return [rule = std::make_shared<CalledRule>(std::move(callback))](
             const Call& call, Strategies& s) { s.Fail(rule->Run(call, s)); };
}

}  // namespace shardwise
