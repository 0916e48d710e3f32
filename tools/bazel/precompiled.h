// Headers that nearly every file parses. cc.sh precompiles them; sources still include their own.

// Abseil includes <chrono>, whose printing would instantiate all of std::format in every file.
#define _GLIBCXX_CHRONO_IO_H 1

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
