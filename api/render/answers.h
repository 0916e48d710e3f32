// Whole answers, as people read them. Each begins with a line that names its subject and its mesh.
#ifndef SHARDWISE_API_RENDER_ANSWERS_H_
#define SHARDWISE_API_RENDER_ANSWERS_H_

#include "api/questions.h"
#include "api/render/printer.h"

namespace shardwise::render {

void PrintAnswer(const ExplainAnswer& answer, Printer& out);
void PrintAnswer(const ShowAnswer& answer, Printer& out);

}  // namespace shardwise::render

#endif  // SHARDWISE_API_RENDER_ANSWERS_H_
