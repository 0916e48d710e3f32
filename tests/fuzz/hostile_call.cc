#include "tests/fuzz/hostile_call.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/op/samples.h"

namespace shardwise::fuzz {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The inputs in testdata/fuzz/call choose from these by index, so their order is fixed.
constexpr std::array<int64_t, 20> kIntegers = {0,         1,
                                               2,         3,
                                               -1,        -2,
                                               7,         16,
                                               -17,       64,
                                               1LL << 20, 1LL << 31,
                                               1LL << 32, 1LL << 50,
                                               1LL << 62, -(1LL << 62),
                                               kLargest,  kLargest - 1,
                                               -kLargest, -kLargest - 1};
constexpr std::array<double, 10> kNumbers = {
    0,     -1,    0.5,       1e-300,     1e19,
    -1e19, 1e300, kInfinity, -kInfinity, std::numeric_limits<double>::quiet_NaN()};
constexpr std::array<int64_t, 5> kAxisSizes = {2, 3, 4, 1, 250};

// Reads choices from bytes, and then zeros.
class Dice {
 public:
  explicit Dice(std::string_view bytes) : bytes_(bytes) {}

  int Below(size_t count) {
    if (bytes_.empty()) return 0;
    const auto byte = static_cast<uint8_t>(bytes_[0]);
    bytes_.remove_prefix(1);
    return static_cast<int>(byte % count);
  }

  template <typename List>
  auto& OneOf(List& list) {
    return list[Below(list.size())];
  }

 private:
  std::string_view bytes_;
};

void Spoil(IntList& list, Dice& dice) {
  const int how = dice.Below(8);
  if (list.empty() || how == 0) {
    list.push_back(dice.OneOf(kIntegers));
  } else if (how == 1) {
    list.pop_back();
  } else if (how == 2) {
    std::ranges::fill(list, dice.OneOf(kIntegers));
  } else {
    const int64_t integer = dice.OneOf(kIntegers);
    dice.OneOf(list) = integer;
  }
}

void Spoil(Value& value, Dice& dice) {
  if (dice.Below(16) == 15) {
    value = Value();
  } else if (auto* tensor = value.If<TensorSpec>()) {
    if (dice.Below(4) > 0) return Spoil(tensor->shape, dice);
    tensor->dtype = static_cast<DType>(dice.Below(static_cast<int>(DType::kComplex128) + 1));
  } else if (auto* integers = value.If<IntList>()) {
    Spoil(*integers, dice);
  } else if (auto* list = value.If<Value::List>(); list != nullptr && !list->empty()) {
    dice.Below(4) == 0 ? list->pop_back() : Spoil(dice.OneOf(*list), dice);
  } else if (auto* flag = value.If<bool>()) {
    *flag = !*flag;
  } else if (value.If<int64_t>() != nullptr || dice.Below(2) == 0) {
    value = dice.OneOf(kIntegers);
  } else {
    value = dice.OneOf(kNumbers);
  }
}

void ForEachTensor(Value::List& values, absl::FunctionRef<void(TensorSpec&)> visit) {
  for (Value& value : values) {
    if (auto* tensor = value.If<TensorSpec>()) visit(*tensor);
    if (auto* list = value.If<Value::List>()) ForEachTensor(*list, visit);
  }
}

// Changes a size in all tensors at once, so that they still fit each other.
void Resize(Value::List& arguments, Dice& dice) {
  std::vector<int64_t> sizes = {0};
  ForEachTensor(arguments, [&](TensorSpec& tensor) {
    sizes.insert(sizes.end(), tensor.shape.begin(), tensor.shape.end());
  });
  const int64_t from = dice.OneOf(sizes);
  const int64_t to = dice.OneOf(kIntegers);
  ForEachTensor(arguments,
                [&](TensorSpec& tensor) { std::ranges::replace(tensor.shape, from, to); });
}

void Place(TensorSpec& tensor, int axes, Dice& dice) {
  const int dims = std::min(tensor.dims(), kMaxDims);
  for (int axis = 0; axis < axes; ++axis) {
    const int choice = dice.Below(dims + 2);
    if (choice == 0) continue;
    tensor.layout = tensor.layout.With(
        axis, choice <= dims ? Placement::Shard(choice - 1) : Placement::Partial());
  }
}

}  // namespace

std::optional<HostileCall> MakeHostileCall(const Op& op, std::string_view bytes) {
  const absl::StatusOr<std::vector<Call>> samples = SampleCalls(op);
  if (!samples.ok() || samples->empty()) return std::nullopt;
  Dice dice(bytes);
  Request request = dice.OneOf(*samples).ToRequest();
  for (int changes = dice.Below(5); changes > 0 && !request.args.empty(); --changes) {
    dice.Below(3) == 0 ? Resize(request.args, dice) : Spoil(dice.OneOf(request.args), dice);
  }
  IntList shape(1 + dice.Below(2));
  for (int64_t& size : shape) size = dice.OneOf(kAxisSizes);
  Mesh mesh = *Mesh::Create({.shape = shape});
  ForEachTensor(request.args, [&](TensorSpec& tensor) { Place(tensor, mesh.axes(), dice); });
  return HostileCall{std::move(mesh), std::move(request)};
}

}  // namespace shardwise::fuzz
