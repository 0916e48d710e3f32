#include "engine/layout/features.h"

#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {

absl::StatusOr<Features> ParseFeatures(std::string_view text) {
  constexpr std::array<std::string_view, 5> kNames = {"all", "collectives", "strided", "ragged",
                                                      "none"};
  Features features;
  for (const std::string_view given : absl::StrSplit(text, ',')) {
    const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(given));
    if (std::ranges::find(kNames, name) == kNames.end()) {
      return Invalid("unknown feature ", Quoted(given),
                     ": expected all, collectives, strided or ragged", DidYouMean(name, kNames));
    }
    features.collectives |= name == "all" || name == "collectives";
    features.strided |= name == "all" || name == "strided";
    features.ragged |= name == "all" || name == "ragged";
  }
  return features;
}

}  // namespace shardwise
