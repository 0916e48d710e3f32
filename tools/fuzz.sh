#!/usr/bin/env bash
# Usage: fuzz.sh [TARGET [SECONDS [LIBFUZZER_OPTION...]]]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

targets=(schema placements factors one_line rules description call graph problem abi)
seconds=${2:-60}
if [[ " all ${targets[*]} " != *" ${1:-all} "* || ! $seconds =~ ^[1-9][0-9]*$ ]]; then
  echo "dev: usage: ./dev fuzz [TARGET] [SECONDS]; the targets are all, ${targets[*]}" >&2
  exit 2
fi
[[ ${1:-all} == all ]] || targets=("$1")

# libFuzzer comes with the clang of the linters.
libfuzzer=("$(tools/env/prefix.sh build)"/lib/clang/*/lib/linux/libclang_rt.fuzzer-x86_64.a)
bazel build --config=fuzz --linkopt="${libfuzzer[0]}" --linkopt=-pthread //tests/fuzz:fuzzer
fuzzer=$(bazel info --config=fuzz bazel-bin)/tests/fuzz/fuzzer
work=$cache/fuzz
build_quietly //cli:shardwise
"$program" ops --json | in_env build python tools/fuzz_seeds.py "$work"

export ASAN_OPTIONS=detect_stack_use_after_return=0 UBSAN_OPTIONS=print_stacktrace=1
status=0
for target in "${targets[@]}"; do
  echo "== Fuzzing $target for $seconds s" >&2
  mkdir -p "$work/found/$target"
  SHARDWISE_FUZZ_TARGET=$target "$fuzzer" "$work/corpus/$target" \
    -dict="$work/words.dict" -artifact_prefix="$work/found/$target/" -max_total_time="$seconds" \
    -max_len=4096 -timeout=60 -verbosity=0 -print_final_stats=1 "${@:3}" || status=1
done
exit $status
