// Meshes and layouts: as text, in other frameworks' notations, and the cheapest way between two.
// It needs no engine, and links no rules.
#ifndef SHARDWISE_API_LAYOUTS_H_
#define SHARDWISE_API_LAYOUTS_H_

// IWYU pragma: begin_exports
#include "engine/base/errors.h"
#include "engine/interop/interop.h"
#include "engine/layout/layout_text.h"
#include "engine/reshard/reshard.h"
// IWYU pragma: end_exports

#endif  // SHARDWISE_API_LAYOUTS_H_
