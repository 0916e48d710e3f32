// Deriving an op's in-place, out and foreach forms.
#ifndef SHARDWISE_ENGINE_OP_FORMS_H_
#define SHARDWISE_ENGINE_OP_FORMS_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/op.h"

namespace shardwise {

struct DerivedForms {
  // Those that OpDef::forms names, without their names and aliases.
  std::vector<std::unique_ptr<Op>> named;
  // The op of one entry of the in-place forms over lists, if there are any.
  std::unique_ptr<Op> entry_in_place;
};

absl::StatusOr<DerivedForms> DeriveForms(const Op& base);

// The position, in `base`, of the argument of `form` at `position`. It is the same one, unless
// `base` takes an argument of that name by keyword only, as a norm takes its `dtype`.
int PositionInBase(const Schema& form, const Schema& base, int position);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_FORMS_H_
