// A dense tensor on one device, for reference kernels.
#ifndef SHARDWISE_ENGINE_KERNEL_TENSOR_H_
#define SHARDWISE_ENGINE_KERNEL_TENSOR_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "engine/layout/tensor_spec.h"

namespace shardwise {

using Index = absl::Span<const int64_t>;

// Stops the running kernel, whose RunKernel then returns this as an error. It unwinds as the one
// exception of the code base, so that no loop over elements has to check a status.
[[noreturn]] void Refuse(std::string message);

struct KernelRefusal {
  std::string message;
};

// In the refusal of a kernel that meets a complex tensor and knows only real ones.
inline constexpr std::string_view kTakesNoComplex = "the reference kernel takes no complex numbers";

// How many doubles hold one element.
constexpr int PartCount(DType dtype) { return IsComplex(dtype) ? 2 : 1; }

// Row-major. Every dtype is held as double, so floats compute at float64, and integers are exact up
// to 2^53. Copies share storage. An index out of range is refused. So is any access to a complex
// element as one double, so that code which knows nothing of complex numbers cannot misread them.
class Tensor {
 public:
  // 0-d and zero.
  Tensor() : Tensor({}, DType::kFloat32) {}
  // Zeros.
  explicit Tensor(Shape shape, DType dtype = DType::kFloat64);
  // `values` must have the parts of the shape's count of elements.
  Tensor(Shape shape, DType dtype, std::vector<double> values);
  Tensor(const Tensor& other);
  Tensor(Tensor&& other) noexcept;
  Tensor& operator=(const Tensor& other);
  Tensor& operator=(Tensor&& other) noexcept;
  ~Tensor();

  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  int dims() const { return static_cast<int>(shape_.size()); }
  // As TensorSpec::size.
  int64_t size(int64_t dim) const;
  int64_t elements() const { return static_cast<int64_t>(storage_->size()) / PartCount(dtype_); }

  absl::Span<const double> values() const {
    ExpectReal();
    return parts();
  }
  absl::Span<double> values() {
    ExpectReal();
    return parts();
  }
  // The same, but that a complex element is its real part and then its imaginary one.
  absl::Span<const double> parts() const { return *storage_; }
  absl::Span<double> parts() { return absl::MakeSpan(*storage_); }

  // By position in row-major order.
  double operator[](int64_t position) const { return (*storage_)[Checked(position)]; }
  double& operator[](int64_t position) { return (*storage_)[Checked(position)]; }
  // By an index for each dim: `x.at({row, column})`.
  double at(Index index) const { return (*storage_)[PositionOf(index)]; }
  double& at(Index index) { return (*storage_)[PositionOf(index)]; }
  // By an index into a shape that this one broadcasts to.
  double Broadcast(Index index) const;
  int64_t PositionOf(Index index) const;

  // With storage of its own.
  Tensor Clone() const;
  // The same storage, read as another shape with as many elements, or as another dtype.
  Tensor View(Shape shape) const { return View(std::move(shape), dtype_); }
  Tensor View(Shape shape, DType dtype) const;
  // The same storage with a last dim for the two parts, if it is complex. Otherwise itself.
  Tensor AsReal() const;
  bool SharesStorage(const Tensor& other) const { return storage_ == other.storage_; }
  // Takes the shape, dtype and values of `other` into the storage that this one has.
  void Assign(const Tensor& other);

 private:
  void ExpectReal() const {
    if (IsComplex(dtype_)) RefuseComplex();
  }
  int64_t Checked(int64_t position) const {
    ExpectReal();
    if (position < 0 || position >= elements()) RefuseIndex({position}, {elements()});
    return position;
  }
  [[noreturn]] static void RefuseComplex();
  [[noreturn]] static void RefuseIndex(Index index, Index shape);

  Shape shape_;
  DType dtype_;
  std::shared_ptr<std::vector<double>> storage_;
};

// Visits every index of `shape`, in row-major order.
void ForEachIndex(const Shape& shape, absl::FunctionRef<void(const IntList&)> visit);

// What storing `value` in `dtype` keeps: bool is 0 or 1, and an integer is truncated and wraps.
double StoredAs(DType dtype, double value);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_KERNEL_TENSOR_H_
