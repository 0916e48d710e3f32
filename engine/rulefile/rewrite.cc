#include "engine/rulefile/rewrite.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/layout/layout_text.h"
#include "engine/rulefile/terms.h"

namespace shardwise {
namespace {

// The words of LocalProgram, but for "return", which is a statement. "whole_shape" stands for what
// a rewrite in C++ or Python asks of its call.
constexpr std::array<std::string_view, 16> kProgramWords = {
    "all_reduce", "all_reduce_pairs", "all_gather",  "fetch",      "arg",        "piece_of",
    "layout_of",  "piece_count",      "piece_index", "mesh",       "coordinate", "run",
    "run_all",    "run_itself",       "fail",        "whole_shape"};

constexpr int kMostSteps = 4096;
constexpr int kMostLines = 4096;
constexpr int kMostGuards = 8;
constexpr size_t kLongestName = 64;

// "if CONDITION:", or with a variable "for VARIABLE in LIST:".
struct Guard {
  std::string variable;
  Formula formula;
};

struct Line {
  std::vector<Guard> guards;
  bool returns = false;
  std::vector<std::string> targets;  // Several take the entries of a list.
  std::vector<Formula> values;       // Several only after "return".
};

// ---- Reading.

bool TakeKeyword(Scanner& scanner, std::string_view keyword) {
  Scanner ahead = scanner;
  if (ahead.TakeWord() != keyword) return false;
  scanner = ahead;
  return true;
}

// "a, b =", or nothing.
std::vector<std::string> TakeTargets(Scanner& scanner) {
  Scanner ahead = scanner;
  std::vector<std::string> targets;
  do {
    if (targets.emplace_back(ahead.TakeWord()).empty()) return {};
  } while (ahead.Take(","));
  if (ahead.Take("==") || !ahead.Take("=")) return {};
  scanner = ahead;
  return targets;
}

bool IsCollective(std::string_view word) { return word.starts_with("all_") || word == "fetch"; }

// What can be known before there is a call: the names that are given outright.
absl::Status CheckNames(const Formula& formula, const FormulaNames& names,
                        const Registry* registry) {
  for (const Formula& part : formula.parts) RETURN_IF_ERROR(CheckNames(part, names, registry));
  if (formula.kind != Formula::Kind::kCall || formula.parts.empty()) return absl::OkStatus();
  const std::string& word = formula.text;
  const auto* name = formula.parts[0].constant.If<std::string>();
  if (word == "run_itself") {
    for (const Formula& changed : formula.parts) {
      if (changed.kind != Formula::Kind::kKeyword) return Invalid("run_itself takes NAME=VALUE");
      RETURN_IF_ERROR(FindArgument(names.schema, changed.text).status());
    }
  }
  if (name == nullptr || word == "fail" || word == "float" || IsCollective(word))
    return absl::OkStatus();
  if (word == "arg") return FindArgument(names.schema, *name).status();
  if (word.starts_with("run")) return registry ? registry->Find(*name).status() : absl::OkStatus();
  return ParseOperand(*name, Side::kEither, names).status();
}

class LineParser {
 public:
  LineParser(const Schema& schema, const Registry* registry)
      : names_{.schema = schema, .functions = kProgramWords}, registry_(registry) {}

  absl::StatusOr<Line> Parse(std::string_view text) {
    Scanner scanner(text);
    Line line;
    const size_t outside = names_.variables.size();
    RETURN_IF_ERROR(ParseGuards(scanner, line));
    line.returns = TakeKeyword(scanner, "return");
    if (!line.returns) line.targets = TakeTargets(scanner);
    do {
      ASSIGN_OR_RETURN(line.values.emplace_back(), ParseChecked(scanner));
    } while (line.returns && scanner.Take(","));
    if (!scanner.AtEnd()) return scanner.Expected("an operator or the end");
    names_.variables.resize(outside);
    for (const std::string& target : line.targets) RETURN_IF_ERROR(Declare(target, line));
    return line;
  }

 private:
  absl::StatusOr<Formula> ParseChecked(Scanner& scanner) const {
    ASSIGN_OR_RETURN(Formula formula, ParseFormula(scanner, names_));
    RETURN_IF_ERROR(CheckNames(formula, names_, registry_));
    return formula;
  }

  absl::Status ParseGuards(Scanner& scanner, Line& line) {
    while (true) {
      Guard guard;
      if (TakeKeyword(scanner, "for")) {
        guard.variable = scanner.TakeWord();
        if (guard.variable.empty() || !TakeKeyword(scanner, "in")) {
          return scanner.Expected("NAME in LIST");
        }
      } else if (!TakeKeyword(scanner, "if")) {
        return absl::OkStatus();
      }
      if (line.guards.size() == kMostGuards) {
        return Invalid("'if' and 'for' nest deeper than the limit of ", kMostGuards);
      }
      ASSIGN_OR_RETURN(guard.formula, ParseChecked(scanner));
      RETURN_IF_ERROR(scanner.Expect(":"));
      if (!guard.variable.empty()) names_.variables.push_back(guard.variable);
      line.guards.push_back(std::move(guard));
    }
  }

  absl::Status Declare(const std::string& target, const Line& line) {
    if (std::ranges::count(names_.variables, target) > 0) return absl::OkStatus();
    if (!line.guards.empty() && names_.schema.Find(target) < 0) {
      return Invalid(Quoted(target),
                     " needs a value on an earlier line, in case this one is skipped");
    }
    names_.variables.push_back(target);
    return absl::OkStatus();
  }

  FormulaNames names_;
  const Registry* registry_;
};

// ---- Running.

class LineRunner {
 public:
  LineRunner(const Call& call, LocalProgram& program)
      : call_(call), program_(program), evaluator_(call) {
    for (const Parameter& argument : call.op().origin().schema.arguments) {
      evaluator_.variables.emplace_back(argument.name, program.Arg(argument.name));
    }
    evaluator_.run_function = [this](std::string_view word, Request arguments) {
      return Say(word, std::move(arguments));
    };
  }

  absl::Status Run(const std::vector<Line>& lines) {
    for (int i = 0; i < lines.size() && !has_returned_; ++i) {
      RETURN_IF_ERROR(Within(absl::StrCat("line ", i + 1), RunGuarded(lines[i], lines[i].guards)));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status RunGuarded(const Line& line, absl::Span<const Guard> guards) {
    if (guards.empty()) return RunStatement(line);
    if (guards[0].variable.empty()) {
      ASSIGN_OR_RETURN(const bool holds, evaluator_.Truth(guards[0].formula));
      return holds ? RunGuarded(line, guards.subspan(1)) : absl::OkStatus();
    }
    ASSIGN_OR_RETURN(Value::List values, evaluator_.List(guards[0].formula));
    for (int i = 0; i < values.size() && !has_returned_; ++i) {
      evaluator_.variables.emplace_back(guards[0].variable, std::move(values[i]));
      RETURN_IF_ERROR(RunGuarded(line, guards.subspan(1)));
      evaluator_.variables.pop_back();
    }
    return absl::OkStatus();
  }

  absl::Status RunStatement(const Line& line) {
    ASSIGN_OR_RETURN(Request evaluated, evaluator_.Arguments(line.values));
    Value::List values = std::move(evaluated.args);
    const bool unpacks = line.returns ? values.size() == 1 : line.targets.size() > 1;
    if (auto* list = values[0].If<Value::List>(); list != nullptr && unpacks) {
      values = Value::List(std::move(*list));
    }
    if (line.returns) {
      program_.Return(values);
      has_returned_ = true;
    } else if (!line.targets.empty() && values.size() != line.targets.size()) {
      return Invalid("expected ", Counted(line.targets.size(), "value"), ", found ", values.size());
    }
    for (int i = 0; i < line.targets.size(); ++i) Assign(line.targets[i], std::move(values[i]));
    return absl::OkStatus();
  }

  void Assign(const std::string& name, Value value) {
    Keywords& variables = evaluator_.variables;
    const auto known = std::ranges::find(variables, name, &Keywords::value_type::first);
    (known != variables.end() ? *known : variables.emplace_back(name, Value())).second =
        std::move(value);
  }

  absl::StatusOr<Value> Say(std::string_view word, Request arguments) {
    const Value::List& args = arguments.args;
    const auto* name = args.empty() ? nullptr : args[0].If<std::string>();
    if (word.starts_with("run") && (name != nullptr) != (word == "run_itself")) {
      return RunStep(word, std::move(arguments));
    }
    if (IsCollective(word)) return Send(word, arguments);
    const bool takes_dim = word == "piece_count" || word == "piece_index";
    const size_t count = word == "mesh" || word == "coordinate" ? 0 : takes_dim ? 2 : 1;
    if (args.size() != count || !arguments.kwargs.empty() || (count > 0 && name == nullptr) ||
        (count == 2 && args[1].If<int64_t>() == nullptr)) {
      return Invalid(word, " takes ", count == 0 ? "no arguments" : "a name in quotes",
                     count == 2 ? " and a dim" : "", ", found ", Quoted(ToString(args)));
    }
    const Mesh& mesh = program_.mesh();
    const auto place = program_.coordinate().begin();
    if (word == "mesh") return Value(IntList(mesh.shape().begin(), mesh.shape().end()));
    if (word == "coordinate") return Value(IntList(place, place + mesh.axes()));
    if (word == "fail") return Invalid(*name);
    if (word == "arg") return program_.Arg(*name);
    ASSIGN_OR_RETURN(const WrittenOperand written,
                     ParseOperand(*name, Side::kEither, NamesInScope()));
    ASSIGN_OR_RETURN(const Operand operand, written.Evaluate(evaluator_));
    return Describe(word, operand, count == 2 ? *args[1].If<int64_t>() : 0);
  }

  FormulaNames NamesInScope() const {
    FormulaNames names = {.schema = call_.op().origin().schema};
    for (const auto& [name, value] : evaluator_.variables) names.variables.push_back(name);
    return names;
  }

  absl::StatusOr<Value> RunStep(std::string_view word, Request arguments) {
    if (++steps_ > kMostSteps) return Invalid("it has more steps than the limit of ", kMostSteps);
    if (word == "run_itself") return Value(program_.RunItself(arguments.kwargs));
    const std::string op = *arguments.args[0].If<std::string>();
    arguments.args.erase(arguments.args.begin());
    if (word == "run") return program_.Run(op, arguments.args, arguments.kwargs);
    return Value(program_.RunAll(op, arguments.args, arguments.kwargs));
  }

  absl::StatusOr<Value> Send(std::string_view word, const Request& arguments) {
    const Value::List& args = arguments.args;
    const auto wrong = [&](std::string_view takes) {
      return Invalid(word, " takes ", takes, ", by position; found ", Quoted(ToString(args)));
    };
    if (word == "fetch") {
      if (args.size() > 1 || !arguments.kwargs.empty()) return wrong("a fill or nothing");
      return program_.Fetch(args.empty() ? Value(0) : args[0]);
    }
    const bool has_pairs = word == "all_reduce_pairs";
    const bool fits = args.size() == (has_pairs ? 3 : 2) && arguments.kwargs.empty();
    if (word == "all_gather") {
      if (!fits || args[1].If<int64_t>() == nullptr) return wrong("a tensor and a dim");
      return program_.AllGather(args[0], ClampedDim(*args[1].If<int64_t>()));
    }
    const auto* name = fits ? args.back().If<std::string>() : nullptr;
    const auto pending = ParsePlacement(absl::StrCat("P(", name ? *name : "?", ")"), kMaxDims);
    if (!pending.ok()) {
      return wrong(has_pairs ? "values, indices and 'max' or 'min'"
                             : "a tensor and a reduction such as 'sum'");
    }
    if (has_pairs) return Value(program_.AllReducePairs(args[0], args[1], pending->reduce()));
    return program_.AllReduce(args[0], pending->reduce());
  }

  Value Describe(std::string_view word, Operand operand, int64_t dim) {
    if (word == "piece_count") return program_.PieceCount(operand, ClampedDim(dim));
    if (word == "piece_index") return program_.PieceIndex(operand, ClampedDim(dim));
    if (word == "layout_of") {
      Value::List placements;
      for (int axis = 0; axis < program_.mesh().axes(); ++axis) {
        placements.emplace_back(ToString(program_.LayoutOf(operand), axis));
      }
      return placements;
    }
    const Piece piece = program_.PieceOf(operand);
    if (word == "piece_of") return Value::List{piece.offsets, piece.shape};
    return piece.shape.empty() ? Shape() : call_.slots()[call_.Find(operand)->first]->shape;
  }

  const Call& call_;
  LocalProgram& program_;
  Evaluator evaluator_;
  int steps_ = 0;
  bool has_returned_ = false;
};

}  // namespace

absl::Status CheckRewriteName(std::string_view name) {
  if (!name.empty() && name.size() <= kLongestName && Scanner(name).TakeWord() == name) {
    return absl::OkStatus();
  }
  return Invalid("expected a rewrite's name of up to ", kLongestName,
                 " letters, digits and _, found ", Quoted(name));
}

absl::StatusOr<WrittenRewrite> ReadRewrite(Json json) {
  if (!json.is(Json::Kind::kObject)) return WrittenRewrite{.lines = json};
  ASSIGN_OR_RETURN(const auto members, json.Members<3>({"lines", "collectives", "composes"}));
  ASSIGN_OR_RETURN(const bool composes, members[2].is_given() ? members[2].Bool() : false);
  return WrittenRewrite{members[0], members[1], composes};
}

absl::StatusOr<OwnedRewrite::Build> ReadRewriteLines(Json lines, const Schema& schema,
                                                     const Registry* registry) {
  if (!lines.is(Json::Kind::kList)) return lines.Expected("a list of lines");
  if (lines.size() > kMostLines)
    return lines.Error("it has more lines than the limit of ", kMostLines);
  LineParser parser(schema, registry);
  std::vector<Line> parsed;
  for (const Json line : lines) {
    ASSIGN_OR_RETURN(const std::string_view text, line.String());
    ASSIGN_OR_RETURN(parsed.emplace_back(), line.Locate(parser.Parse(text)));
  }
  if (parsed.empty() || !parsed.back().returns || !parsed.back().guards.empty()) {
    return lines.Error("its last line must be 'return RESULTS'");
  }
  return [parsed = std::move(parsed)](const Call& call, LocalProgram& program) {
    program.Fail(LineRunner(call, program).Run(parsed));
  };
}

}  // namespace shardwise
