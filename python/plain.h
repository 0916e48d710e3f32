// Python's plain values to and from the service's JSON text, several times sooner than `json`.
#ifndef SHARDWISE_PYTHON_PLAIN_H_
#define SHARDWISE_PYTHON_PLAIN_H_

#include <string>
#include <string_view>

#include "nanobind/nanobind.h"

namespace shardwise {

// A value that is not all dicts, lists, tuples, strings, numbers and None is left to `_json.dumps`.
std::string TextOfPlain(nanobind::handle value);

// `text` must be a JsonWriter's, without spaces.
nanobind::object PlainOf(std::string_view text);

}  // namespace shardwise

#endif  // SHARDWISE_PYTHON_PLAIN_H_
