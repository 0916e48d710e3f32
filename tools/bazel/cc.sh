#!/bin/bash
# The environment's compilers. Given -DSHARDWISE_PRECOMPILE, a compile loads precompiled.h
# ready-parsed. Bazel has no rule for that, so it is made here, once per set of flags.
#
# Clang does those compiles, a third sooner than GCC, as it also keeps the header's templates
# instantiated. GCC does the rest: sanitizers, linking, and the builds of other workspaces.
set -euo pipefail

prefix='%{prefix}'
compiler=("$prefix/bin/x86_64-conda-linux-gnu-gcc" -fno-canonical-system-headers)
[[ " $* " == *" -DSHARDWISE_PRECOMPILE "* ]] || exec "${compiler[@]}" "$@"
if [[ " $* " != *" -fsanitize="* ]]; then
  # The older ABI names templates as the GCC that built the libraries does.
  compiler=("$prefix/bin/clang-22" --target=x86_64-conda-linux-gnu --gcc-toolchain="$prefix"
    --sysroot="$prefix/x86_64-conda-linux-gnu/sysroot" -fclang-abi-compat=17
    -fpch-instantiate-templates)
fi

flags=()
for argument; do
  case $argument in
    -frandom-seed=*) ;;
    -std=* | -O* | -g* | -f* | -m* | -D* | -U*) flags+=("$argument") ;;
  esac
done

source=$(dirname "$0")/precompiled.h
key=$(cat "$source" - <<<"${compiler[*]} ${flags[*]}" | md5sum)
folder=$prefix/share/precompiled/${key::16}
header=$folder/precompiled.h
if [[ ! -e $header.gch ]]; then
  mkdir -p "$folder"
  (
    flock 9
    [[ ! -e $header.gch ]] || exit 0
    cat "$source" >"$header"
    "${compiler[@]}" "${flags[@]}" -w -isystem "$prefix/include" -x c++-header "$header" -o "$header.new"
    mv "$header.new" "$header.gch"
  ) 9>"$folder/lock"
fi
exec "${compiler[@]}" -include "$header" "$@"
