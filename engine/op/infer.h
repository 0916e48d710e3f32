// inference.h, with the short names of the error macros.
#ifndef SHARDWISE_ENGINE_OP_INFER_H_
#define SHARDWISE_ENGINE_OP_INFER_H_

#include "engine/base/status.h"   // IWYU pragma: export
#include "engine/op/inference.h"  // IWYU pragma: export

#endif  // SHARDWISE_ENGINE_OP_INFER_H_
