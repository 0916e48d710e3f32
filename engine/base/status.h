// errors.h, with short names for its macros. A host may have macros of these names, so no public
// header includes this one.
#ifndef SHARDWISE_ENGINE_BASE_STATUS_H_
#define SHARDWISE_ENGINE_BASE_STATUS_H_

#include "engine/base/errors.h"  // IWYU pragma: export

#define RETURN_IF_ERROR(expression) SHARDWISE_RETURN_IF_ERROR(expression)
#define ASSIGN_OR_RETURN(target, ...) SHARDWISE_ASSIGN_OR_RETURN(target, __VA_ARGS__)

#endif  // SHARDWISE_ENGINE_BASE_STATUS_H_
