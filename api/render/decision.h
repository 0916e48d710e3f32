// A decision, as people read it.
#ifndef SHARDWISE_API_RENDER_DECISION_H_
#define SHARDWISE_API_RENDER_DECISION_H_

#include "api/questions.h"
#include "api/render/printer.h"

namespace shardwise::render {

// Its tensors, steps and cost, below a title.
void PrintDecision(const Decision& decision, const Mesh& mesh, Notation notation, Printer& out);

// One rank's pieces and program.
// `call` is null for a reshard.
void PrintLocal(const LocalAnswer& local, const Call* call, Printer& out);

// A line for each step that sends rows to their experts or their tokens.
void PrintDispatches(std::string_view tensor, const ReshardPlan& plan, const Mesh& mesh,
                     Printer& out);

}  // namespace shardwise::render

#endif  // SHARDWISE_API_RENDER_DECISION_H_
