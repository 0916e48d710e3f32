// A row of a rule file: the words of RowBuilder, as data.
#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/layout/layout_text.h"
#include "engine/rulefile/clause.h"
#include "engine/rulefile/terms.h"

namespace shardwise {
namespace {

using Kind = Json::Kind;

// Beside these, a row's keys are operands.
constexpr std::array<std::string_view, 8> kRowKeys = {
    "if",    "for",          "when",         "shard_broadcast",
    "local", "with_rewrite", "else_rewrite", "also_strided"};
constexpr std::array<std::string_view, 4> kConditionKeys = {"even", "nonempty", "aligned",
                                                            "at_least"};
constexpr std::array<std::string_view, 3> kBroadcastKeys = {"dim", "shape", "operands"};

// One word of a row.
using Word = std::function<absl::Status(RowBuilder&, Evaluator&)>;

// The dim of "S(FORMULA)". Nothing for any other text, a plain number's included.
absl::StatusOr<std::optional<Formula>> ParseDimFormula(std::string_view text,
                                                       const FormulaNames& names) {
  Scanner scanner(text);
  const std::string kind = absl::AsciiStrToLower(scanner.TakeWord());
  if ((kind != "s" && kind != "shard") || !scanner.Take("(")) return std::nullopt;
  if (Scanner ahead = scanner; ahead.Take("dim") && !ahead.Take("==") && ahead.Take("=")) {
    return std::nullopt;
  }
  ASSIGN_OR_RETURN(Formula dim, ParseFormula(scanner, names));
  RETURN_IF_ERROR(ExpectNoTensor(dim, names));
  if (dim.kind == Formula::Kind::kOperator && dim.text == "/") {
    return Invalid("placement ", Quoted(text), " reads as a strided split; to divide, write //");
  }
  RETURN_IF_ERROR(scanner.Expect(")"));
  if (dim.kind == Formula::Kind::kConstant || !scanner.AtEnd()) return std::nullopt;
  return dim;
}

class RowReader {
 public:
  RowReader(const FormulaNames& names, const RewriteFinder& find) : names_(names), find_(find) {}

  absl::StatusOr<Clause> Read(Json json) {
    for (const Json member : json) {
      if (!IsKeyword(member, names_)) {
        RETURN_IF_ERROR(AddPlacement(member));
      } else if (member.key() == "shard_broadcast") {
        RETURN_IF_ERROR(AddBroadcasts(member));
      }
    }
    if (const Json conditions = json.Find("if"); conditions.exists()) {
      RETURN_IF_ERROR(AddConditions(conditions));
    }
    RETURN_IF_ERROR(AddLocals(Keyword(json, "local", names_)));
    RETURN_IF_ERROR(
        AddRewrite(Keyword(json, "with_rewrite", names_), Keyword(json, "else_rewrite", names_)));
    RETURN_IF_ERROR(AddAlsoStrided(Keyword(json, "also_strided", names_)));
    return [words = std::move(words_)](RuleRun& run) {
      RowBuilder row = run.strategies.Row();
      for (const Word& word : words) RETURN_IF_ERROR(word(row, run.evaluator));
      return absl::OkStatus();
    };
  }

  // An operand hides a keyword of its name, but for "if".
  static bool IsKeyword(Json member, const FormulaNames& names) {
    return std::ranges::find(kRowKeys, member.key()) != kRowKeys.end() &&
           (member.key() == "if" || !ParseOperand(member.key(), Side::kEither, names).ok());
  }

  static Json Keyword(Json row, std::string_view key, const FormulaNames& names) {
    const Json member = row.Find(key);
    return member.exists() && IsKeyword(member, names) ? member : Json();
  }

 private:
  absl::Status AddPlacement(Json member) {
    absl::StatusOr<WrittenOperand> operand = ParseOperand(member.key(), Side::kEither, names_);
    if (const std::string hint = operand.ok() ? "" : DidYouMean(member.key(), kRowKeys);
        member.key().size() > 2 && !hint.empty() &&
        !absl::StrContains(operand.status().message(), '?')) {
      return member.Error(operand.status().message(), hint);
    }
    RETURN_IF_ERROR(member.Locate(operand.status()));
    ASSIGN_OR_RETURN(const std::string_view text, member.String());
    const absl::StatusOr<Placement> plain = ParsePlacement(text, kMaxDims);
    std::optional<Formula> dim;
    if (!plain.ok()) {
      ASSIGN_OR_RETURN(dim, member.Locate(ParseDimFormula(text, names_)));
      if (!dim) return member.Locate(plain.status());
    } else if (plain->is_shard()) {
      // A negative dim waits for the call.
      const bool is_from_end = absl::StrContains(text, '-') && plain->dim() != 0;
      dim = {.constant = plain->dim() - (is_from_end ? kMaxDims : 0)};
    }
    if (dim) split_.push_back(*operand);
    words_.emplace_back(
        [written = *std::move(operand), dim = std::move(dim),
         placement = plain.value_or(Placement())](RowBuilder& row, Evaluator& e) -> absl::Status {
          ASSIGN_OR_RETURN(const Operand operand, written.Evaluate(e));
          ASSIGN_OR_RETURN(const int split, dim ? EvaluateDim(*dim, e) : 0);
          dim ? row.Shard(split, {operand}) : row.Set(placement, {operand});
          return absl::OkStatus();
        });
    return absl::OkStatus();
  }

  // One, or a list of them.
  absl::Status AddBroadcasts(Json json) {
    if (!json.is(Kind::kList)) return json.is_given() ? AddBroadcast(json) : absl::OkStatus();
    for (const Json entry : json) RETURN_IF_ERROR(AddBroadcast(entry));
    return absl::OkStatus();
  }

  absl::Status AddBroadcast(Json json) {
    ASSIGN_OR_RETURN(const auto members, json.Members(kBroadcastKeys));
    for (int i = 0; i < members.size(); ++i) {
      if (!members[i].is_given()) return json.Missing(kBroadcastKeys[i]);
    }
    ASSIGN_OR_RETURN(Formula dim, ReadNumberFormula(members[0], names_));
    ASSIGN_OR_RETURN(Formula shape, ReadFormula(members[1], names_));
    ASSIGN_OR_RETURN(WrittenOperands operands, ReadOperands(members[2], Side::kEither, names_));
    split_.insert(split_.end(), operands.begin(), operands.end());
    words_.emplace_back(
        [dim = std::move(dim), shape = std::move(shape), operands = std::move(operands)](
            RowBuilder& row, Evaluator& e) -> absl::Status {
          ASSIGN_OR_RETURN(const int split, EvaluateDim(dim, e));
          ASSIGN_OR_RETURN(const Shape sizes, EvaluateShape(shape, e));
          ASSIGN_OR_RETURN(const std::vector<Operand> named, EvaluateOperands(operands, e));
          row.ShardBroadcast(split, sizes, named);
          return absl::OkStatus();
        });
    return absl::OkStatus();
  }

  using Require = RowBuilder& (RowBuilder::*)(Operand, int64_t);

  absl::Status AddConditions(Json json) {
    ASSIGN_OR_RETURN(const auto members, json.Members(kConditionKeys));
    const auto [even, nonempty, aligned, at_least] = members;
    RETURN_IF_ERROR(AddPlainConditions(even, &RowBuilder::Even));
    RETURN_IF_ERROR(AddPlainConditions(nonempty, &RowBuilder::NonEmpty));
    RETURN_IF_ERROR(AddSizedConditions(aligned, &RowBuilder::Aligned));
    return AddSizedConditions(at_least, &RowBuilder::AtLeast);
  }

  absl::Status AddPlainConditions(Json json, RowBuilder& (RowBuilder::*require)(Operand)) {
    ASSIGN_OR_RETURN(WrittenOperands operands, ReadOperands(json, Side::kEither, names_));
    for (WrittenOperand& operand : operands) {
      RETURN_IF_ERROR(json.Locate(CheckIsSplit(operand)));
      words_.emplace_back(
          [require, written = std::move(operand)](RowBuilder& row, Evaluator& e) -> absl::Status {
            ASSIGN_OR_RETURN(const Operand operand, written.Evaluate(e));
            (row.*require)(operand);
            return absl::OkStatus();
          });
    }
    return absl::OkStatus();
  }

  // A size, or a list of them, by operand.
  absl::Status AddSizedConditions(Json json, Require require) {
    if (json.is_given() && !json.is(Kind::kObject)) {
      return json.Expected("an object that gives a size by operand");
    }
    for (const Json member : json) {
      ASSIGN_OR_RETURN(const WrittenOperand operand,
                       member.Locate(ParseOperand(member.key(), Side::kEither, names_)));
      RETURN_IF_ERROR(member.Locate(CheckIsSplit(operand)));
      if (!member.is(Kind::kList)) {
        RETURN_IF_ERROR(AddSizedCondition(operand, member, require));
        continue;
      }
      for (const Json size : member) RETURN_IF_ERROR(AddSizedCondition(operand, size, require));
    }
    return absl::OkStatus();
  }

  absl::Status AddSizedCondition(const WrittenOperand& written, Json json, Require require) {
    ASSIGN_OR_RETURN(Formula size, ReadSizeFormula(json, names_));
    words_.emplace_back(
        [require, written, size = std::move(size)](RowBuilder& row, Evaluator& e) -> absl::Status {
          ASSIGN_OR_RETURN(const Operand operand, written.Evaluate(e));
          ASSIGN_OR_RETURN(const int64_t other, EvaluateSize(size, e));
          (row.*require)(operand, other);
          return absl::OkStatus();
        });
    return absl::OkStatus();
  }

  // A condition on what the row leaves whole would always hold.
  absl::Status CheckIsSplit(const WrittenOperand& operand) {
    has_conditions_ = true;
    const auto is_result = [&](const WrittenOperand& o) { return names_.schema.Find(o.name) < 0; };
    const auto entry = [](const WrittenOperand& o) {
      return o.index ? o.index->constant.number() : std::nullopt;
    };
    const auto may_be_it = [&](const WrittenOperand& split) {
      if (split.name == operand.name) {
        return !entry(split) || !entry(operand) || entry(split) == entry(operand);
      }
      return is_result(split) && is_result(operand) &&
             (split.name == "result" || operand.name == "result");
    };
    if (std::ranges::any_of(split_, may_be_it)) return absl::OkStatus();
    return Invalid("the row does not split ", Quoted(operand.name));
  }

  // An operand by integer argument.
  absl::Status AddLocals(Json json) {
    if (json.is_given() && !json.is(Kind::kObject)) {
      return json.Expected(R"(an object such as {"head_num": "query"})");
    }
    for (const Json member : json) {
      ASSIGN_OR_RETURN(const Parameter* count,
                       member.Locate(FindArgument(names_.schema, member.key())));
      if (count->type != Type::kInt || count->is_list) {
        return member.Error("only an integer can be made local, but ", Quoted(count->name), " is ",
                            TypeText(*count));
      }
      ASSIGN_OR_RETURN(const std::string_view text, member.String());
      ASSIGN_OR_RETURN(WrittenOperand counted,
                       member.Locate(ParseOperand(text, Side::kEither, names_)));
      RETURN_IF_ERROR(member.Locate(CheckIsSplit(counted)));
      has_locals_ = true;
      words_.emplace_back([name = count->name, written = std::move(counted)](
                              RowBuilder& row, Evaluator& e) -> absl::Status {
        ASSIGN_OR_RETURN(const Operand operand, written.Evaluate(e));
        row.Local(name, operand);
        return absl::OkStatus();
      });
    }
    return absl::OkStatus();
  }

  absl::Status AddRewrite(Json always, Json otherwise) {
    if (otherwise.is_given() && always.is_given()) {
      return otherwise.Error("a row has one rewrite, and this one has 'with_rewrite' too");
    }
    if (otherwise.is_given() && !has_conditions_) {
      return otherwise.Error("it runs where a condition fails, but the row has no 'if'");
    }
    const Json json = always.is_given() ? always : otherwise;
    if (!json.is_given()) return absl::OkStatus();
    if (has_locals_) {
      return json.Error("a row has one rewrite, and 'local' is one; let this pass the local value");
    }
    ASSIGN_OR_RETURN(const std::string_view name, json.String());
    ASSIGN_OR_RETURN(const Rewrite* rewrite, json.Locate(find_(name)));
    const auto attach = always.is_given() ? &RowBuilder::WithRewrite : &RowBuilder::ElseRewrite;
    words_.emplace_back([rewrite, attach](RowBuilder& row, Evaluator&) {
      (row.*attach)(*rewrite);
      return absl::OkStatus();
    });
    return absl::OkStatus();
  }

  absl::Status AddAlsoStrided(Json json) {
    ASSIGN_OR_RETURN(const bool is_said, json.is_given() ? json.Bool() : false);
    if (!is_said) return absl::OkStatus();
    words_.emplace_back([](RowBuilder& row, Evaluator&) {
      row.AlsoStrided();
      return absl::OkStatus();
    });
    return absl::OkStatus();
  }

  const FormulaNames& names_;
  const RewriteFinder& find_;
  std::vector<Word> words_;
  WrittenOperands split_;
  bool has_conditions_ = false;
  bool has_locals_ = false;
};

}  // namespace

absl::StatusOr<Clause> ReadRow(Json json, const FormulaNames& names, const RewriteFinder& find) {
  if (!json.is(Kind::kObject)) return json.Expected("an object that places operands by name");
  return ReadGuarded(RowReader::Keyword(json, "for", names),
                     RowReader::Keyword(json, "when", names), names,
                     [&](const FormulaNames& inner) { return RowReader(inner, find).Read(json); });
}

}  // namespace shardwise
