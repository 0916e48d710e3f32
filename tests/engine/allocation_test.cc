// It has a program to itself, because it replaces operator new.
#include <cstdlib>
#include <new>

#include "api/engine.h"
#include "catch2/catch_test_macros.hpp"
#include "engine/op/value_text.h"

namespace {

thread_local int64_t allocations = 0;

}  // namespace

[[gnu::noinline]] void* operator new(size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept {
  std::free(memory);
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(size);
}

namespace shardwise {
namespace {

TEST_CASE("A cached decision allocates nothing") {
  const Engine engine = *Engine::Create();
  const Mesh mesh = *Mesh::Create({.shape = {2, 4}, .names = {"dp", "tp"}});
  Request request = {.op = "aten.native_layer_norm.default"};
  REQUIRE(ParseArguments("f32[8,16,64]@S(0),S(2), [64], f32[64], None, eps=1e-5", 2, request).ok());
  const auto allocations_of_solve = [&] {
    const int64_t before = allocations;
    const bool ok = engine.Solve(request, mesh).ok();
    const int64_t count = allocations - before;
    REQUIRE(ok);
    return count;
  };
  CHECK(allocations_of_solve() > 0);
  CHECK(allocations_of_solve() == 0);
}

}  // namespace
}  // namespace shardwise
