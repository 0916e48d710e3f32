// An engine registers an op when it is first named. That must never show.
#include <algorithm>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "api/engine.h"
#include "catch2/catch_test_macros.hpp"

namespace shardwise {
namespace {

std::vector<std::string> Describe(absl::Span<const Op* const> ops) {
  std::vector<std::string> lines;
  for (const Op* op : ops) lines.push_back(op->name + " " + ToString(op->schema));
  return lines;
}

std::vector<std::string> NamesIn(const Registry& registry) {
  std::vector<std::string> names;
  for (const Op* op : registry.ops()) {
    if (op->schema.space == "paddle") continue;  // One of those makes it register all.
    names.insert(names.end(), {op->name, op->id, " torch.ops." + op->name});
    names.insert(names.end(), op->aliases.begin(), op->aliases.end());
  }
  return names;
}

TEST_CASE("every name finds the same ops, whichever were named before") {
  const Engine whole = *Engine::Create();
  std::vector<std::string> names = NamesIn(whole.registry());
  REQUIRE(names.size() > 3000);
  std::mt19937 random(0);
  for (int trial = 0; trial < 8; ++trial) {
    std::ranges::shuffle(names, random);
    const Engine lazy = *Engine::Create();
    for (const std::string& name : names) {
      INFO(name);
      REQUIRE(Describe(lazy.registry().Lookup(name)) == Describe(whole.registry().Lookup(name)));
    }
    REQUIRE(Describe(lazy.registry().ops()) == Describe(whole.registry().ops()));
  }
}

TEST_CASE("threads may be the first to name ops") {
  const Engine whole = *Engine::Create();
  const std::vector<std::string> names = NamesIn(whole.registry());
  const Engine lazy = *Engine::Create();
  std::vector<size_t> found(4);
  std::vector<std::thread> threads;
  threads.reserve(found.size());
  for (size_t& count : found) {
    threads.emplace_back([&] {
      for (const std::string& name : names) count += !lazy.registry().Lookup(name).empty();
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(found == std::vector<size_t>(4, names.size()));
}

}  // namespace
}  // namespace shardwise
