// A size in terms of a call's arguments: 8, "k", "x.shape[-1] / 2", "a.shape[0] + b.shape[0]".
#ifndef SHARDWISE_ENGINE_RULEFILE_SIZE_FORMULA_H_
#define SHARDWISE_ENGINE_RULEFILE_SIZE_FORMULA_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/json/document.h"
#include "engine/op/call.h"
#include "engine/op/scanner.h"

namespace shardwise {

// It has +, -, * and /, with the usual precedence and no brackets. Division drops the remainder.
class SizeFormula {
 public:
  // Refuses a name that `schema` lacks.
  static absl::StatusOr<SizeFormula> Read(Json json, const Schema& schema);

  absl::StatusOr<int64_t> Evaluate(const Call& call) const;

 private:
  // A constant, an integer argument, or a tensor's size on a dim.
  struct Atom {
    char sign = '+';  // The operator before it.
    int64_t constant = 0;
    std::string argument;
    std::optional<int> dim;
  };

  static absl::StatusOr<Atom> ParseAtom(Scanner& scanner, const Schema& schema);
  static absl::StatusOr<int64_t> ValueOf(const Atom& atom, const Call& call);

  std::vector<Atom> atoms_;
};

// The argument called `name`; the error suggests near names.
absl::StatusOr<const Parameter*> FindArgument(const Schema& schema, std::string_view name);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RULEFILE_SIZE_FORMULA_H_
