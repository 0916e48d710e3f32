// An op's signature, in PyTorch's syntax:
//
//   aten::add_.Tensor(Tensor(a!) self, Tensor other, *, Scalar alpha=1) -> Tensor(a!)
#ifndef SHARDWISE_ENGINE_OP_SCHEMA_H_
#define SHARDWISE_ENGINE_OP_SCHEMA_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/value.h"

namespace shardwise {

// One bit of a word stands for each.
inline constexpr int kMaxArguments = 64;

enum class Type : uint8_t {
  kTensor,
  kInt,
  kFloat,
  kBool,
  kScalar,
  kString,
  kDType,
  kOpaque,  // A device, layout, memory format or generator: it has no bearing on placements.
};

// An argument or a result.
struct Parameter {
  std::string name;       // May be empty for a result.
  std::string type_name;  // As written: "SymInt" for a kInt.
  Type type = Type::kTensor;
  std::string alias;  // As written between the brackets of "Tensor(a!)".
  bool is_list = false;
  int list_size = 0;  // The 2 of "int[2]": one value then stands for that many.
  bool is_optional = false;
  bool may_be_undefined = false;      // Takes None, without a "?" in the schema.
  bool has_optional_entries = false;  // "Tensor?[]".
  bool is_keyword_only = false;
  std::string default_text;  // Empty if there is no default.
  Value default_value;

  bool is_tensor() const { return type == Type::kTensor; }
  bool is_written() const { return alias.find('!') != std::string::npos; }
  // A buffer for a result, such as the `out` of add.out.
  bool is_out() const { return is_keyword_only && is_written(); }
};

struct Schema {
  std::string space;  // "aten", or empty.
  std::string name;
  std::string overload;  // Empty for the default one.
  std::vector<Parameter> arguments;
  std::vector<Parameter> results;

  // The argument's position, or -1.
  int Find(std::string_view argument) const {
    for (int i = 0; i < arguments.size(); ++i) {
      const std::string& name = arguments[i].name;
      if (name.size() == argument.size() && name[0] == argument[0] && name == argument) return i;
    }
    return -1;
  }
  // The position of the argument whose storage result `result` shares, or -1.
  int AliasedBy(int result) const;
};

absl::StatusOr<Schema> ParseSchema(std::string_view text);

// "int[2]?".
std::string TypeText(const Parameter& parameter);
std::string ToString(const Schema& schema);

// `value` in the one form that `parameter`'s type has once bound: an int given for a float becomes
// a double, a name a DType, a list of ints an IntList. A number given for a tensor stays a number.
absl::StatusOr<Value> Convert(const Value& value, const Parameter& parameter);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_SCHEMA_H_
