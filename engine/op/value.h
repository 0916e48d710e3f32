// The arguments of a call, before and after they are bound to a schema.
#ifndef SHARDWISE_ENGINE_OP_VALUE_H_
#define SHARDWISE_ENGINE_OP_VALUE_H_

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "engine/layout/tensor_spec.h"

namespace shardwise {

class Value {
 public:
  using List = std::vector<Value>;

  // NOLINTBEGIN(google-explicit-constructor): arguments are written as plain C++ values.
  Value() = default;  // None.
  Value(std::nullopt_t /*none*/) {}
  Value(bool flag) : held_(flag) {}
  Value(std::integral auto integer) : held_(static_cast<int64_t>(integer)) {}
  Value(double number) : held_(number) {}
  Value(const char* text) : held_(std::string(text)) {}
  Value(std::string text) : held_(std::move(text)) {}
  Value(DType dtype) : held_(dtype) {}
  Value(IntList integers) : held_(std::move(integers)) {}
  Value(TensorSpec tensor) : held_(std::move(tensor)) {}
  Value(List list) : held_(std::move(list)) {}
  // NOLINTEND(google-explicit-constructor)

  // Out of line, to keep the variant's machinery out of every file that holds a Value.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  // The held bool, int64_t, double, std::string, DType, IntList, TensorSpec or List, or null.
  template <typename T>
  const T* If() const {
    return std::get_if<T>(&held_);
  }
  template <typename T>
  T* If() {
    return std::get_if<T>(&held_);
  }

  bool is_none() const { return held_.index() == 0; }
  // A bool, integer or float as a double; nothing for any other value.
  std::optional<double> number() const;

 private:
  std::variant<std::monostate, bool, int64_t, double, std::string, DType, IntList, TensorSpec, List>
      held_;
};

// As ParseArguments reads it, but for layouts: "None", "[1, 2]", "float32[4, 8]".
std::string ToString(const Value& value);

using Keywords = std::vector<std::pair<std::string, Value>>;

// A tensor of a call, or nothing for a None argument or an undefined result.
using Slot = std::optional<TensorSpec>;

// A call as its caller states it.
struct Request {
  std::string op;
  std::vector<Value> args;
  Keywords kwargs;
  // For an op that the registry lacks: its signature, in PyTorch's syntax.
  std::string schema;
  // The results, where they cannot be inferred: for such an op, or one whose shapes depend on data.
  std::vector<Slot> outputs;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_VALUE_H_
