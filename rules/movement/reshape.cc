#include "rules/movement/reshape.h"

#include <utility>

#include "engine/base/text.h"
#include "engine/op/infer.h"

namespace shardwise {

absl::Status AddReshaped(Call& call, const TensorSpec& tensor, std::string_view argument,
                         Shape shape) {
  const int64_t elements = tensor.elements();
  int64_t* inferred = nullptr;
  for (int64_t& size : shape) {
    if (size >= 0) continue;
    if (size < -1 || inferred != nullptr) {
      return BadArgument(call, argument, "no negative size but a single -1");
    }
    size = 1;
    inferred = &size;
  }
  if (inferred != nullptr) {
    const int64_t known = ElementCount(shape);
    if (known == 0) return BadArgument(call, argument, "no -1 beside a size of 0");
    *inferred = elements / known;
  }
  if (ElementCount(shape) != elements) {
    return BadArgument(call, argument, absl::StrCat("a shape of ", Counted(elements, "element")));
  }
  call.AddOutput(std::move(shape), tensor.dtype);
  return absl::OkStatus();
}

}  // namespace shardwise
