// Error plumbing shared by every package.
#ifndef SHARDWISE_ENGINE_BASE_ERRORS_H_
#define SHARDWISE_ENGINE_BASE_ERRORS_H_

#include <exception>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace shardwise {

// A bad-input error whose message is the parts, concatenated.
template <typename... Parts>
[[gnu::cold]] absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// `status` with "place: " before its message. An OK status stays OK.
absl::Status Within(std::string_view place, const absl::Status& status);

template <typename T>
absl::StatusOr<T> Within(std::string_view place, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Within(place, result.status());
}

// Runs code that a user may have written, and turns whatever it throws into an error. `work` gives
// a status, a StatusOr or nothing.
template <typename Work>
auto Contained(std::string_view what, Work work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    return Contained(what, [&] { return work(), absl::OkStatus(); });
  } else {
    using Result = decltype(work());
    try {
      return work();
    } catch (const std::exception& exception) {
      return Result(Invalid(what, " threw: ", exception.what()));
    } catch (...) {
      return Result(Invalid(what, " threw"));
    }
  }
}

}  // namespace shardwise

#define SHARDWISE_RETURN_IF_ERROR(expression)                              \
  do {                                                                     \
    if (absl::Status failure_ = (expression); !failure_.ok()) [[unlikely]] \
      return failure_;                                                     \
  } while (false)

#define SHARDWISE_ASSIGN_OR_RETURN(target, ...) \
  SHARDWISE_ASSIGN_THROUGH(SHARDWISE_JOIN(result_, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SHARDWISE_ASSIGN_THROUGH(result, target, ...) \
  auto result = (__VA_ARGS__);                        \
  if (!result.ok()) [[unlikely]]                      \
    return result.status();                           \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define SHARDWISE_JOIN(a, b) SHARDWISE_JOIN_EXPANDED(a, b)
#define SHARDWISE_JOIN_EXPANDED(a, b) a##b

#endif  // SHARDWISE_ENGINE_BASE_ERRORS_H_
