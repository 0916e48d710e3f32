// Joins the target that SHARDWISE_FUZZ_TARGET names to libFuzzer.
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/string_view.h"
#include "tests/fuzz/targets.h"

// NOLINTBEGIN: libFuzzer and the linker fix these names, and the counters must be global.

// GCC reports coverage by a call that libFuzzer no longer takes, so we count the blocks ourselves.
[[gnu::used, gnu::section("__libfuzzer_extra_counters")]] alignas(64) uint8_t counters[1 << 17];

extern "C" void __wrap___sanitizer_cov_trace_pc() {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(__builtin_return_address(0)) -
                           reinterpret_cast<uintptr_t>(counters);
  ++counters[offset * 0x9E3779B97F4A7C15 >> 47];
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const shardwise::fuzz::Target target =
      shardwise::fuzz::FindTarget(absl::NullSafeStringView(getenv("SHARDWISE_FUZZ_TARGET")));
  const absl::Status status = target == nullptr
                                  ? absl::NotFoundError("SHARDWISE_FUZZ_TARGET names no target")
                                  : target({reinterpret_cast<const char*>(data), size});
  if (status.ok()) return 0;
  std::fprintf(stderr, "broken promise: %s\n", status.ToString().c_str());
  std::abort();
}

// NOLINTEND
