// What the statements of a rule file are made of: formulas, and the names of operands.
#ifndef SHARDWISE_ENGINE_RULEFILE_TERMS_H_
#define SHARDWISE_ENGINE_RULEFILE_TERMS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/json/document.h"
#include "engine/op/formula.h"

namespace shardwise {

// The argument called `name`; the error suggests near names.
absl::StatusOr<const Parameter*> FindArgument(const Schema& schema, std::string_view name);

// A string is a formula. A number or a bool stands for itself, and a list for its entries' values.
absl::StatusOr<Formula> ReadFormula(Json json, const FormulaNames& names);
// The same, but it refuses what can be no number, and what can be no size.
absl::StatusOr<Formula> ReadNumberFormula(Json json, const FormulaNames& names);
absl::StatusOr<Formula> ReadSizeFormula(Json json, const FormulaNames& names);

// As an int. A dim that no tensor can have stays one, so that its row is dropped.
int ClampedDim(int64_t dim);
absl::StatusOr<int> EvaluateDim(const Formula& formula, Evaluator& evaluator);

// An integer that is not negative, and a list of them.
absl::StatusOr<int64_t> EvaluateSize(const Formula& formula, Evaluator& evaluator);
absl::StatusOr<Shape> EvaluateShape(const Formula& formula, Evaluator& evaluator);

// "x", "tensors[1]", "tensors[i]", "result" or "result[1]".
struct WrittenOperand {
  std::string name;
  std::optional<Formula> index;

  // It views `name`.
  absl::StatusOr<Operand> Evaluate(Evaluator& evaluator) const;
};

using WrittenOperands = std::vector<WrittenOperand>;

enum class Side : uint8_t { kInput, kResult, kEither };

absl::StatusOr<WrittenOperand> ParseOperand(std::string_view text, Side side,
                                            const FormulaNames& names);
// A name, a list of them, or nothing.
absl::StatusOr<WrittenOperands> ReadOperands(Json json, Side side, const FormulaNames& names);
absl::StatusOr<std::vector<Operand>> EvaluateOperands(const WrittenOperands& operands,
                                                      Evaluator& evaluator);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RULEFILE_TERMS_H_
