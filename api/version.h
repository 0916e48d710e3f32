#ifndef SHARDWISE_API_VERSION_H_
#define SHARDWISE_API_VERSION_H_

#include <string_view>

namespace shardwise {

inline constexpr std::string_view kVersion = "0.1.0";

}  // namespace shardwise

#endif  // SHARDWISE_API_VERSION_H_
