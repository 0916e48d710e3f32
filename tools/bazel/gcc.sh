#!/bin/bash
# The environment's GCC. Given -DSHARDWISE_PRECOMPILE, it loads precompiled.h ready-parsed, which
# halves a compile's time. Bazel has no rule for that, so it is made here, once per set of flags.
set -euo pipefail
prefix='%{prefix}'
gcc=$prefix/bin/x86_64-conda-linux-gnu-gcc
[[ " $* " == *" -DSHARDWISE_PRECOMPILE "* ]] || exec "$gcc" "$@"

flags=()
for argument; do
  case $argument in
    -frandom-seed=*) ;;
    -std=* | -O* | -g* | -f* | -m* | -D* | -U*) flags+=("$argument") ;;
  esac
done
source=$(dirname "$0")/precompiled.h
folder=$prefix/share/precompiled/$(cat "$source" - <<<"${flags[*]}" | md5sum | cut -c1-16)
header=$folder/precompiled.h

if [[ ! -e $header.gch ]]; then
  mkdir -p "$folder"
  (
    flock 9
    [[ ! -e $header.gch ]] || exit 0
    cat "$source" >"$header"
    "$gcc" "${flags[@]}" -w -isystem "$(dirname "$0")/../include" -x c++-header "$header" -o "$header.new"
    mv "$header.new" "$header.gch"
  ) 9>"$folder/lock"
fi
exec "$gcc" -include "$header" "$@"
