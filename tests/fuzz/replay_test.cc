#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <fstream>
#include <string>

#include "tests/fuzz/targets.h"

namespace shardwise::fuzz {
namespace {

TEST_CASE("no input that was kept breaks its fuzz target") {
  int replayed = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator("testdata/fuzz")) {
    if (file.is_directory()) continue;
    INFO(file.path().string());
    const Target target = FindTarget(file.path().parent_path().filename().string());
    REQUIRE(target != nullptr);
    std::string input(file.file_size(), '\0');
    std::ifstream(file.path(), std::ios::binary).read(input.data(), input.size());
    CHECK(target(input).ToString() == "OK");
    ++replayed;
  }
  CHECK(replayed > 0);
}

}  // namespace
}  // namespace shardwise::fuzz
