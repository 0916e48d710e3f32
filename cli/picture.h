// A drawing of which rank holds which piece of a tensor.
#ifndef SHARDWISE_CLI_PICTURE_H_
#define SHARDWISE_CLI_PICTURE_H_

#include "cli/output.h"
#include "engine/layout/tensor_spec.h"

namespace shardwise::cli {

// A box for each piece, with a caption. Where there are many, it draws the first ones and the last,
// so the drawing fits a terminal on any mesh.
void DrawPieces(const TensorSpec& tensor, Layout layout, const Mesh& mesh, Output& out);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_PICTURE_H_
