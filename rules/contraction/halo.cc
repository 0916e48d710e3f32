// Along a spatial dim, one tensor has a place for each window, its steps, and the other has the
// places that windows slide over, its lengths. A transposed convolution's input has the steps.
#include "rules/contraction/halo.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/match.h"
#include "engine/op/steps.h"
#include "rules/contraction/window.h"
#include "rules/movement/places.h"

namespace shardwise {
namespace {

// An op that slides windows, in either direction.
struct Sliding {
  explicit Sliding(const Call& call)
      : call(call),
        is_convolution(call.Has("weight")),
        is_adaptive(absl::StrContains(call.op().origin().schema.name, "adaptive")),
        is_backward(call.Has("grad_output")),
        is_transposed(is_convolution && call.Bool("transposed")),
        input(is_convolution ? "input" : "self"),
        output(is_backward ? Operand("grad_output") : Result(0)),
        first(is_convolution ? 2 : call.Tensor("self").dims() - SpatialDims(call)) {}

  // "max_pool2d" has 2.
  static int SpatialDims(const Call& call) {
    const std::string& name = call.op().origin().schema.name;
    return name[name.find("pool") + 4] - '0';
  }

  const Shape& ShapeOf(Operand operand) const {
    return call.slots()[call.Find(operand)->first]->shape;
  }
  const Shape& steps() const { return ShapeOf(is_transposed ? input : output); }
  const Shape& lengths() const { return ShapeOf(is_transposed ? output : input); }
  Window WindowOn(int dim) const {
    return (is_convolution ? ConvolutionWindow : PoolWindow)(call, dim - first);
  }

  // A rank fetches from one tensor what its piece of the other depends on.
  Operand source() const { return is_backward ? output : input; }
  Operand guide() const { return is_backward ? input : output; }
  bool guide_has_steps() const { return is_backward == is_transposed; }
  // An adaptive pool's windows repeat after so many steps and lengths.
  std::pair<int64_t, int64_t> PeriodOn(int dim) const {
    const int64_t periods = std::gcd(steps()[dim], lengths()[dim]);
    return {steps()[dim] / periods, lengths()[dim] / periods};
  }
  Footprint FootprintOn(int dim) const {
    if (is_adaptive) {
      auto [of_guide, of_source] = PeriodOn(dim);
      if (is_backward) std::swap(of_guide, of_source);
      return {dim, of_source, 1 - of_guide, of_guide + of_source - 1, of_guide};
    }
    const Window window = WindowOn(dim);
    if (guide_has_steps()) return {dim, window.stride, -window.padding, window.extent()};
    return {dim, 1, window.padding - window.extent() + 1, window.extent(), window.stride};
  }

  const Call& call;
  bool is_convolution;
  bool is_adaptive;
  bool is_backward;
  bool is_transposed;
  Operand input;
  Operand output;
  int first;  // Of the spatial dims.
};

Interval Clipped(Interval stretch, int64_t size) {
  const int64_t start = std::clamp<int64_t>(stretch.start, 0, size);
  return {start, std::clamp(stretch.end(), start, size) - start};
}

// Stretches of the steps and of the lengths that go together under the op's own arguments.
struct Frame {
  Interval steps;
  Interval lengths;
};

// The whole periods of an adaptive pool around both.
Frame PeriodsAround(const Sliding& op, int dim, Interval steps, Interval lengths) {
  const auto [step_count, length] = op.PeriodOn(dim);
  if (steps.size == 0 || lengths.size == 0) return {{0, step_count}, {0, length}};
  const int64_t first = std::min(steps.start / step_count, lengths.start / length);
  const int64_t count =
      std::max(CeilDiv(steps.end(), step_count), CeilDiv(lengths.end(), length)) - first;
  return {{first * step_count, count * step_count}, {first * length, count * length}};
}

// A frame around both. It starts where a window does, and where it ends short of the tensor's edge
// no wanted window reaches that far, so the op pads and counts for them as it does in the whole.
Frame FrameAround(const Sliding& op, int dim, Interval steps, Interval lengths) {
  const Window window = op.WindowOn(dim);
  const int64_t length = op.lengths()[dim];
  int64_t start = std::max<int64_t>(length - window.extent(), 0);
  if (lengths.size > 0) start = std::min(start, lengths.start);
  if (steps.size > 0)
    start = std::min(start, std::max<int64_t>(window.Position(steps.start, 0), 0));
  const int64_t first = std::min(start / window.stride, op.steps()[dim] - 1);
  start = first * window.stride;
  int64_t end = lengths.size > 0 ? lengths.end() : start + 1;
  if (op.is_transposed) {
    const int64_t extra = PerDim(op.call.Ints("output_padding"), dim - op.first);
    const int64_t of_one = window.extent() - 2 * window.padding + extra;
    const int64_t count =
        std::max(CeilDiv(std::max<int64_t>(end - start - of_one, 0), window.stride) + 1,
                 steps.size > 0 ? steps.end() - first : 1);
    return {{first, count}, {start, window.Span(count, extra)}};
  }
  end = std::max(end, start + window.extent());
  if (steps.size > 0) end = std::max(end, window.Position(steps.end() - 1, window.size - 1) + 1);
  end = std::min(end, length);
  const bool ceil_mode = !op.is_convolution && op.call.Bool("ceil_mode");
  return {{first, window.Steps(end - start, ceil_mode)}, {start, end - start}};
}

// The boxes of one rank, all in the places of the whole tensors.
class Excerpts {
 public:
  Excerpts(const Sliding& op, LocalProgram& p)
      : p_(p),
        dims_(HaloDims(op.call)),
        own_(p.PieceOf(op.guide())),
        fetched_(p.PieceOf(op.source())),
        source_frame_(fetched_),
        guide_frame_(own_) {
    for (int dim = op.first; dim < own_.shape.size(); ++dim) {
      if (!Contains(dims_, dim)) continue;
      const Interval own = {own_.offsets[dim], own_.shape[dim]};
      const Interval fetched = op.FootprintOn(dim).Of(own);
      const Interval real = Clipped(fetched, op.ShapeOf(op.source())[dim]);
      const bool has_steps = op.guide_has_steps();
      const Frame frame = (op.is_adaptive ? PeriodsAround : FrameAround)(
          op, dim, has_steps ? own : real, has_steps ? real : own);
      Set(fetched_, dim, fetched);
      Set(guide_frame_, dim, has_steps ? frame.steps : frame.lengths);
      Set(source_frame_, dim, has_steps ? frame.lengths : frame.steps);
    }
  }

  const Piece& source_frame() const { return source_frame_; }
  const Piece& guide_frame() const { return guide_frame_; }

  // What is not fetched or held counts as zero.
  Value FetchFramed() { return Moved(p_.Fetch(), fetched_, source_frame_); }
  Value Framed(const Value& own) { return Moved(own, own_, guide_frame_); }
  Value Own(const Value& framed) { return Moved(framed, guide_frame_, own_); }

 private:
  static void Set(Piece& box, int dim, Interval stretch) {
    box.offsets[dim] = stretch.start;
    box.shape[dim] = stretch.size;
  }

  Value Moved(const Value& tensor, const Piece& from, const Piece& to) {
    Piece box = {IntList(to.shape.size(), 0), ShapeOf(tensor)};
    for (int dim = 0; dim < box.shape.size(); ++dim) {
      if (Contains(dims_, dim)) Set(box, dim, {to.offsets[dim] - from.offsets[dim], to.shape[dim]});
    }
    return Excerpt(p_, tensor, box);
  }

  LocalProgram& p_;
  DimSet dims_;
  Piece own_;
  Piece fetched_;
  Piece source_frame_;
  Piece guide_frame_;
};

// A max pool's indices count within one plane.
Piece PlaneOf(const Piece& box, int first) {
  return {{box.offsets.begin() + first, box.offsets.end()},
          {box.shape.begin() + first, box.shape.end()}};
}

Shape WholePlane(const Sliding& op) {
  return {op.lengths().begin() + op.first, op.lengths().end()};
}

// The commonest case needs no frame: the fetched box has its padding already.
void Convolve(const Sliding& op, LocalProgram& p) {
  const Value input = p.Fetch();
  const Shape own = p.PieceOf("result").shape;
  if (ElementCount(own) == 0) return p.Return({p.Run("aten.new_zeros.default", {input, own})});
  p.Return(p.RunItself({{"input", input}, {"padding", IntList(own.size() - op.first, 0)}}));
}

void Forward(const Sliding& op, LocalProgram& p) {
  Excerpts boxes(op, p);
  Keywords changed = {{std::string(op.input.name), boxes.FetchFramed()}};
  if (op.is_adaptive) {
    changed.emplace_back("output_size", PlaneOf(boxes.guide_frame(), op.first).shape);
  }
  std::vector<Value> results = p.RunItself(changed);
  results.resize(op.call.outputs().size());
  for (Value& result : results) result = boxes.Own(result);
  if (results.size() == 2) {
    results[1] =
        PlacesInWhole(p, results[1], PlaneOf(boxes.source_frame(), op.first), WholePlane(op));
  }
  p.Return(results);
}

// The weight's gradient sums over pairs of places, and each pair has its input on just one rank.
void Backward(const Sliding& op, LocalProgram& p) {
  const Call& call = op.call;
  Excerpts boxes(op, p);
  Keywords changed = {{"grad_output", boxes.FetchFramed()},
                      {std::string(op.input.name), boxes.Framed(p.Arg(op.input.name))}};
  if (call.Has("indices")) {
    const Piece plane = PlaneOf(boxes.guide_frame(), op.first);
    changed.emplace_back("indices", PlacesInBox(p, boxes.FetchFramed(), plane, WholePlane(op)));
  }
  if (op.is_convolution) {
    changed.emplace_back("output_mask", Value::List{call.Bool("output_mask", 0),
                                                    call.Bool("output_mask", 1), false});
  }
  std::vector<Value> results = p.RunItself(changed);
  results.resize(call.outputs().size());
  if (call.outputs()[0]) results[0] = boxes.Own(results[0]);
  // The bias's would count the halo twice.
  if (op.is_convolution && call.outputs()[2]) {
    IntList summed = {0};
    for (int dim = op.first; dim < op.steps().size(); ++dim) summed.push_back(dim);
    results[2] = p.Run("aten.sum.dim_IntList", {p.Arg("grad_output"), summed},
                       {{"dtype", call.output(2).dtype}});
  }
  p.Return(results);
}

void RunOnHalo(const Call& call, LocalProgram& p) {
  const Sliding op(call);
  (op.is_backward ? Backward : op.is_convolution && !op.is_transposed ? Convolve : Forward)(op, p);
}

void StateHalo(const Call& call, Collectives& c) {
  const Sliding op(call);
  absl::InlinedVector<Footprint, 3> footprints;
  for (DimSet dims = HaloDims(call); dims != 0; dims &= dims - 1) {
    footprints.push_back(op.FootprintOn(std::countr_zero(dims)));
  }
  c.Fetch(op.source(), op.guide(), footprints);
  if (call.Has("indices")) c.Fetch("indices", op.guide(), footprints);
}

}  // namespace

DimSet HaloDims(const Call& call) {
  const Sliding op(call);
  DimSet dims = 0;
  for (int dim = op.first; dim < op.steps().size(); ++dim) {
    const int64_t steps = op.steps()[dim];
    const int64_t length = op.lengths()[dim];
    // Its footprint multiplies the two.
    if (op.is_adaptive && (steps == 0 || std::max(steps, length) > INT32_MAX / 2)) return 0;
    const bool is_lone = op.is_convolution ? op.WindowOn(dim).IsLone(length, steps)
                                           : op.is_adaptive && steps == 1 && !op.is_backward &&
                                                 call.outputs().size() == 1;
    dims |= DimSet{!is_lone} << dim;
  }
  return dims;
}

constexpr Rewrite kHalo = {"halo", RunOnHalo, StateHalo, /*composes=*/true};

}  // namespace shardwise
