// What an op is written with: its schema and rule, shape inference, and what its inputs may hold.
// Engine::Register takes it, and validation.h has kernels.
//
// With them come Invalid, SHARDWISE_RETURN_IF_ERROR and SHARDWISE_ASSIGN_OR_RETURN.
#ifndef SHARDWISE_API_RULES_H_
#define SHARDWISE_API_RULES_H_

// IWYU pragma: begin_exports
#include "api/engine.h"
#include "engine/base/errors.h"
#include "engine/op/domain.h"
#include "engine/op/inference.h"
// IWYU pragma: end_exports

#endif  // SHARDWISE_API_RULES_H_
