// Shapes, meshes, layouts and tensors as the frameworks print them, for users to paste.
// docs/json.md lists the forms.
#ifndef SHARDWISE_ENGINE_INTEROP_PRINTED_H_
#define SHARDWISE_ENGINE_INTEROP_PRINTED_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/interop/interop.h"

namespace shardwise {

// "torch.Size([16, 8])", "(16, 8)" or "[16, 8]".
absl::StatusOr<IntList> ParseSizes(std::string_view text);

// "2,4", "2x4", "dp=2,tp=4", those in brackets, PyTorch's "DeviceMesh(...)", JAX's "Mesh(...)" or
// Paddle's "ProcessMesh(...)".
absl::StatusOr<Mesh> ParseMesh(std::string_view text);
// Axes that have no names become d0, d1 and so on.
void NameAxesAsPaddle(MeshOptions& mesh);

// A PartitionSpec with all that JAX may say beside it.
struct JaxSpec {
  PartitionSpec spec;
  Reduce unreduced_kind = Reduce::kSum;
  // Replicas. JAX marks them only because their gradients are unreduced.
  std::vector<std::string> reduced;
};

// "PartitionSpec('dp', None)", "P('dp', None)", or a "NamedSharding(...)" on a mesh like `mesh`.
absl::StatusOr<JaxSpec> ParseJaxSpec(std::string_view text, const Mesh& mesh);
absl::StatusOr<Layout> FromJaxSpec(const JaxSpec& jax, const Shape& shape, const Mesh& mesh);

// Whether the text begins as a DTensorSpec does when it is printed.
bool IsPrintedTensor(std::string_view text);
// "Spec(f32[16, 8](S(0)P(sum)))".
absl::StatusOr<TensorSpec> ParsePrintedTensor(std::string_view text, const Mesh& mesh);

// Whether a text that ParseLayout refuses is meant as JAX's, as a whole tensor, or as strided.
bool IsForeignLayout(std::string_view text, const Mesh& mesh);
// What ParseLayout reads, which goes first since "P()" and "P('sum')" are pending sums; or else
// one of those. It is a layout for `tensor`, whose own is not read.
absl::StatusOr<Layout> ParseAnyLayout(std::string_view text, const TensorSpec& tensor,
                                      const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_INTEROP_PRINTED_H_
