#include "engine/base/errors.h"

namespace shardwise {

absl::Status Within(std::string_view place, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status placed(status.code(), absl::StrCat(place, ": ", status.message()));
  status.ForEachPayload([&placed](std::string_view key, const absl::Cord& payload) {
    placed.SetPayload(key, payload);
  });
  return placed;
}

}  // namespace shardwise
