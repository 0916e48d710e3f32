// A drawing of which rank holds which piece of a tensor.
#ifndef SHARDWISE_API_RENDER_PICTURE_H_
#define SHARDWISE_API_RENDER_PICTURE_H_

#include "api/render/printer.h"
#include "engine/layout/tensor_spec.h"

namespace shardwise::render {

// A box for each piece, with a caption. Where there are many, it draws the first ones and the last,
// so the drawing fits a terminal on any mesh.
void DrawPieces(const TensorSpec& tensor, Layout layout, const Mesh& mesh, Printer& out);

}  // namespace shardwise::render

#endif  // SHARDWISE_API_RENDER_PICTURE_H_
