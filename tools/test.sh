#!/usr/bin/env bash
# Usage: test.sh [TARGET [BAZEL_OPTION...]]... [PYTEST_PATH [PYTEST_OPTION...]]...
#        test.sh --torch VERSION|all [PYTEST_PATH...] [PYTEST_OPTION...]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
status=0

# bazel_tests NAME ARGS...
bazel_tests() {
  echo "== Bazel tests: $1" >&2
  bazel test --keep_going --build_event_json_file="$reports/$1.json" "${@:2}"
}

# python_tests ENVIRONMENT ARGS...
python_tests() {
  local torch_env=$1 spec=tools/env/$1.yml python torch module=_native.so
  python=$(sed -n 's/.*- python=//p' "$spec")
  torch=$(sed -nE 's/.*- pytorch-cpu=([0-9.]+).*/\1/p' "$spec")
  if [[ -f tools/env/python-$python.yml ]]; then
    module=_native.cpython-${python/./}-x86_64-linux-gnu.so
  fi
  echo "== Python tests: Python $python, PyTorch $torch" >&2
  build_quietly //bench:mutation_calls //cli:shardwise //tests/torch_probe \
    "//python:shardwise/$module" || return
  SHARDWISE=$program python_with_package -m pytest --quiet --junit-xml="$reports/$1.xml" "${@:2}"
}

python_suites() {
  local failed=0
  python_tests torch tests/python || failed=1
  python_tests torch-2.10 @tests/python/oldest_torch.txt || failed=1
  return "$failed"
}

test_everything() {
  bazel_tests optimised //... || status=1
  # pytest keeps one core busy, so it runs beside the sanitizers.
  python_suites >"$reports/python.log" 2>&1 &
  bazel_tests asan --config=asan //... || status=1
  # Bazel exits with 4 when no test has the tag.
  bazel_tests tsan --config=tsan //... || (($? == 4)) || status=1
  wait $! || status=1
  cat "$reports/python.log"
}

# test_on_torch VERSION ARGS...: without a path, the tests of the package and of shardwise.torch.
test_on_torch() {
  local specs=(tools/env/torch-"${1:-}".yml) paths=() spec
  if [[ ${1:-} == all ]]; then specs=(tools/env/torch*.yml); fi
  if grep -qF "pytorch-cpu=${1:-}." tools/env/torch.yml; then specs=(tools/env/torch.yml); fi
  if [[ ! -f ${specs[0]} ]]; then
    echo "dev: expected 'all' or a PyTorch of tools/env/ after --torch, found '${1:-}'" >&2
    exit 2
  fi
  if [[ ${2:--} == -* ]]; then
    mapfile -t paths < <(grep -lE 'shardwise\.torch|plugin_ranks' tests/python/test_*.py)
    paths+=(tests/python/test_{package,package_rules,plugin_judges}.py)
  fi
  for spec in "${specs[@]}"; do
    python_tests "$(basename "$spec" .yml)" "${paths[@]}" "${@:2}" || status=1
  done
}

# An option goes to the runner of the target or path before it.
test_selection() {
  local argument runner=bazel bazel_args=() pytest_args=()
  for argument; do
    case $argument in
      //* | :*) runner=bazel ;;
      *tests/python* | *.py | *.py::*) runner=pytest ;;
    esac
    if [[ $runner == bazel ]]; then bazel_args+=("$argument"); else pytest_args+=("$argument"); fi
  done
  if ((${#bazel_args[@]})); then bazel_tests selected "${bazel_args[@]}" || status=1; fi
  if ((${#pytest_args[@]})); then python_tests torch "${pytest_args[@]}" || status=1; fi
}

case ${1:-} in
  "") test_everything ;;
  --torch) test_on_torch "${@:2}" ;;
  *) test_selection "$@" ;;
esac
in_env build python tools/count_tests.py "$reports" "$status"
