#!/usr/bin/env bash
# What the shared library exports, and what the engine links.
set -euo pipefail
nm=$1 header=$2 shared=$3 engine=$4 prover=$5 json=$6

echo "The shared library exports the header's functions, under its ABI version, and nothing else."
version=$(sed -n 's/^#define SHARDWISE_ABI_VERSION //p' "$header")
[[ $shared == *.so.$version ]]
declared=$(sed -nE "s/^[a-z][a-z_* ]* (shardwise_[a-z_]+)\(.*/\1@@SHARDWISE_$version/p" "$header")
[[ $declared == *shardwise_create* ]]
diff <(sort <<<"$declared") \
  <("$nm" --dynamic --defined-only --just-symbols "$shared" | grep -v "^SHARDWISE_$version" | sort)

# only_in ARCHIVE NAME: some symbol of the archive has the name, and none of the engine's does.
only_in() {
  echo "The engine links nothing of $2."
  grep -qF "$2" <("$nm" --demangle "$1")
  if grep -F "$2" <("$nm" --demangle "$engine"); then exit 1; fi
}
only_in "$prover" shardwise::Kernels::
only_in "$prover" shardwise::Tensor::
only_in "$json" shardwise::Json
only_in "$json" nlohmann::
