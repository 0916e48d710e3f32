// A formula of a call's arguments, in a small part of Python's syntax:
//
//   x.shape[-1] / 2      'tanh' if approximate else 'none'      [d for d in range(x.ndim) if d]
//
// Adapters and rule files are written with it, and docs/rule-files.md lists what it may hold. It
// has no effects of its own, and its work is bounded, so that a file cannot hang the engine.
#ifndef SHARDWISE_ENGINE_OP_FORMULA_H_
#define SHARDWISE_ENGINE_OP_FORMULA_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/call.h"
#include "engine/op/scanner.h"

namespace shardwise {

struct Formula {
  enum class Kind : uint8_t {
    kConstant,
    kName,
    kList,           // [parts...]
    kComprehension,  // [parts[0] for text in parts[1] if parts[2]]
    kChoice,         // parts[0] if parts[1] else parts[2]
    kOperator,       // parts[0] text parts[1]; "not" has one part
    kAttribute,      // parts[0].text
    kIndex,          // parts[0][parts[1]], or parts[0][parts[1]:parts[2]]
    kCall,           // text(parts...)
    kKeyword,        // text=parts[0], among the parts of a call
  };

  Kind kind = Kind::kConstant;
  std::string text;
  std::vector<Formula> parts;
  Value constant;
  int depth = 0;
};

// What a formula may name, beside the arguments of `schema` and the built-in functions.
struct FormulaNames {
  const Schema& schema;
  bool has_results = false;  // "result", and the results by their names.
  std::vector<std::string> variables;
  absl::Span<const std::string_view> functions;
};

// These refuse a name that `names` lacks. The first stops where the formula ends.
absl::StatusOr<Formula> ParseFormula(Scanner& scanner, const FormulaNames& names);
absl::StatusOr<Formula> ParseFormula(std::string_view text, const FormulaNames& names);
// The arguments of a call, after its opening bracket and through its closing one.
absl::StatusOr<std::vector<Formula>> ParseFormulaArguments(Scanner& scanner,
                                                           const FormulaNames& names);

// Refuses a formula that is just a tensor's name, where a number is wanted.
absl::Status ExpectNoTensor(const Formula& formula, const FormulaNames& names);

// Gives the formulas of one call their values. A tensor of the call has its slot as its id.
class Evaluator {
 public:
  explicit Evaluator(const Call& call) : call_(call) {}

  // They hide the arguments, and a later one hides an earlier one.
  Keywords variables;
  // Runs one of FormulaNames::functions.
  std::function<absl::StatusOr<Value>(std::string_view name, Request arguments)> run_function;
  // Hears of each size that a value depends on.
  std::function<void(const TensorSpec& tensor, int dim)> on_size;

  // A list of integers comes as a Value::List, like any other.
  absl::StatusOr<Value> Evaluate(const Formula& formula);
  absl::StatusOr<int64_t> Int(const Formula& formula);
  absl::StatusOr<double> Number(const Formula& formula);
  absl::StatusOr<Value::List> List(const Formula& formula);
  // As Python has it, but that a tensor is true.
  absl::StatusOr<bool> Truth(const Formula& formula);
  // Into the `args` and `kwargs` of a request.
  absl::StatusOr<Request> Arguments(absl::Span<const Formula> arguments);

 private:
  absl::StatusOr<Value> EvaluateParts(const Formula& formula);
  Value Lookup(std::string_view name) const;
  absl::StatusOr<Value> Comprehend(const Formula& formula);
  absl::StatusOr<Value> Operate(const Formula& formula);
  absl::StatusOr<Value> Attribute(const Formula& formula, const Value& owner) const;
  absl::StatusOr<Value> Index(const Formula& formula);
  void NoteSizes(const Value& tensor, int64_t first, int64_t end) const;

  const Call& call_;
  int64_t work_ = 0;
};

// ---- The operators and built-in functions, on values.

bool IsTrue(const Value& value);
// Any operator but "and", "or" and "not".
absl::StatusOr<Value> ApplyOperator(std::string_view symbol, const Value& a, const Value& b);
absl::Span<const std::string_view> BuiltinFunctions();
absl::StatusOr<Value> ApplyFunction(std::string_view name, const Value::List& arguments);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_FORMULA_H_
