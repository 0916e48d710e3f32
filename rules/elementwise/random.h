// What the random ops draw from, for their rules and their kernels.
//
// An element's value depends only on the generator's state and on the element's row-major position
// in the whole tensor. So a rank can draw its piece alone, with `shardwise::draw`, and a sharded
// run equals the unsharded one.
#ifndef SHARDWISE_RULES_ELEMENTWISE_RANDOM_H_
#define SHARDWISE_RULES_ELEMENTWISE_RANDOM_H_

#include <string_view>

#include "absl/types/span.h"
#include "engine/op/call.h"

namespace shardwise {

struct Distribution {
  // The argument, a number or a tensor, that gives a parameter, and its value where an op lacks it.
  struct Argument {
    std::string_view name;
    double otherwise = 0;
  };

  std::string_view name;
  Argument first;
  Argument second;
  // Which parameters are legal, as a test and in words.
  bool (*allows)(double first, double second);
  std::string_view requirement;
  bool is_discrete = false;
};

struct RandomOp {
  std::string_view id;
  std::string_view arguments;
  const Distribution* distribution;
  std::string_view sample;
  std::string_view in_place;
};

// The ops whose result is one draw for each element.
absl::Span<const RandomOp> RandomOps();

// Whether a call of native_dropout draws at all, and what it multiplies the elements that it keeps
// by.
bool DropsAtRandom(const Call& call);
double DropoutScale(const Call& call);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_ELEMENTWISE_RANDOM_H_
