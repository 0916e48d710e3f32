/* The shared library exports its own functions and nothing else. */
SHARDWISE_1 {
  global: shardwise_*;
  local: *;
};
