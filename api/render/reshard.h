// The parts of a reshard's answer that differ where it goes from one mesh to another.
#ifndef SHARDWISE_API_RENDER_RESHARD_H_
#define SHARDWISE_API_RENDER_RESHARD_H_

#include <optional>
#include <string>
#include <string_view>

#include "api/questions.h"
#include "api/render/table.h"

namespace shardwise::render {

// "SUBJECT from mesh [2] (ranks 0, 1) to mesh [2] (ranks 2, 3)", or as PrintTitle without the
// second.
void PrintTitle(std::string_view subject, const Mesh& mesh, const std::optional<Mesh>& to_mesh,
                Printer& out);

Table StepsTable(const ReshardAnswer& answer);

// What one of the answer's steps does.
std::string Narrate(const ReshardAnswer& answer, const Step& step);

}  // namespace shardwise::render

#endif  // SHARDWISE_API_RENDER_RESHARD_H_
