#include "engine/kernel/tensor.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"

namespace shardwise {
namespace {

// No simulation comes near this; it stops a kernel's scratch tensor from exhausting memory.
constexpr int64_t kMaxElements = int64_t{1} << 26;

int64_t CheckedCount(const Shape& shape) {
  const int64_t count = ElementCount(shape);
  if (count < 0 || count > kMaxElements) {
    Refuse(absl::StrCat("a tensor of shape ", ToString(shape), " is too large to simulate"));
  }
  return count;
}

}  // namespace

void Refuse(std::string message) {
  throw KernelRefusal{std::move(message)};  // NOLINT(*-exception-baseclass): caught by name alone.
}

Tensor::Tensor(Shape shape, DType dtype)
    : shape_(std::move(shape)),
      dtype_(dtype),
      storage_(std::make_shared<std::vector<double>>(CheckedCount(shape_) * PartCount(dtype))) {}

Tensor::Tensor(Shape shape, DType dtype, std::vector<double> values)
    : shape_(std::move(shape)),
      dtype_(dtype),
      storage_(std::make_shared<std::vector<double>>(std::move(values))) {
  if (storage_->size() % PartCount(dtype) != 0 || elements() != ElementCount(shape_)) {
    Refuse(absl::StrCat(storage_->size(), " values do not fill shape ", ToString(shape_)));
  }
}

Tensor::Tensor(const Tensor& other) = default;
Tensor::Tensor(Tensor&& other) noexcept = default;
Tensor& Tensor::operator=(const Tensor& other) = default;
Tensor& Tensor::operator=(Tensor&& other) noexcept = default;
Tensor::~Tensor() = default;

int64_t Tensor::size(int64_t dim) const {
  if (dim < 0) dim += dims();
  return dim >= 0 && dim < dims() ? shape_[dim] : 1;
}

void Tensor::RefuseComplex() { Refuse(std::string(kTakesNoComplex)); }

void Tensor::RefuseIndex(Index index, Index shape) {
  Refuse(absl::StrCat("index ", ToString(index), " is out of range for shape ", ToString(shape)));
}

int64_t Tensor::PositionOf(Index index) const {
  if (index.size() != shape_.size()) RefuseIndex(index, shape_);
  int64_t position = 0;
  for (size_t dim = 0; dim < index.size(); ++dim) {
    if (index[dim] < 0 || index[dim] >= shape_[dim]) RefuseIndex(index, shape_);
    position = position * shape_[dim] + index[dim];
  }
  return Checked(position);
}

double Tensor::Broadcast(Index index) const {
  if (index.size() < shape_.size()) RefuseIndex(index, shape_);
  const Index own = index.last(shape_.size());
  int64_t position = 0;
  for (size_t dim = 0; dim < own.size(); ++dim) {
    if (shape_[dim] == 1) continue;
    if (own[dim] < 0 || own[dim] >= shape_[dim]) RefuseIndex(index, shape_);
    position = position * shape_[dim] + own[dim];
  }
  return (*this)[position];
}

Tensor Tensor::Clone() const { return {shape_, dtype_, *storage_}; }

Tensor Tensor::View(Shape shape, DType dtype) const {
  if (IsComplex(dtype) != IsComplex(dtype_)) RefuseComplex();
  if (ElementCount(shape) != elements()) {
    Refuse(absl::StrCat("shape ", ToString(shape_), " cannot be read as ", ToString(shape)));
  }
  Tensor view = *this;
  view.shape_ = std::move(shape);
  view.dtype_ = dtype;
  return view;
}

Tensor Tensor::AsReal() const {
  Tensor view = *this;
  if (!IsComplex(dtype_)) return view;
  view.shape_.push_back(2);
  view.dtype_ = dtype_ == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
  return view;
}

void Tensor::Assign(const Tensor& other) {
  shape_ = other.shape_;
  dtype_ = other.dtype_;
  if (!SharesStorage(other)) *storage_ = *other.storage_;
}

void ForEachIndex(const Shape& shape, absl::FunctionRef<void(const IntList&)> visit) {
  IntList index(shape.size(), 0);
  for (int64_t left = ElementCount(shape); left > 0; --left) {
    visit(index);
    for (int dim = static_cast<int>(shape.size()) - 1; dim >= 0; --dim) {
      if (++index[dim] < shape[dim]) break;
      index[dim] = 0;
    }
  }
}

double StoredAs(DType dtype, double value) {
  if (IsFloating(dtype)) return value;
  if (dtype == DType::kBool) return value != 0 ? 1 : 0;
  const double whole = std::trunc(value) + 0.0;  // Integers have no negative zero.
  // Past 2^53 the low digits are lost, so wrapping would only hide that.
  if (ByteSize(dtype) == 8 || !(std::abs(whole) < 0x1p53)) return whole;
  const double count = std::ldexp(1, 8 * ByteSize(dtype));
  const double lowest = IsUnsigned(dtype) ? 0 : -count / 2;
  return whole - count * std::floor((whole - lowest) / count);
}

}  // namespace shardwise
