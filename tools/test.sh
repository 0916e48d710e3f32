#!/usr/bin/env bash
# Usage: test.sh [TARGET [BAZEL_OPTION...]]... [PYTEST_PATH [PYTEST_OPTION...]]...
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

python_tests() {
  echo "== Python tests" >&2
  SHARDWISE=$program python_with_package -m pytest --quiet --junit-xml="$reports/pytest.xml" "$@"
}

test_everything() {
  bazel_tests optimised //... || status=1
  bazel_tests asan --config=asan //... || status=1
  # Bazel exits with 4 when no test has the tag.
  bazel_tests tsan --config=tsan //... || (($? == 4)) || status=1
  if [[ -d tests/python ]]; then python_tests tests/python || status=1; fi
}

# An option goes to the runner of the target or path before it.
test_selection() {
  local argument runner=bazel bazel_args=() pytest_args=()
  local needed=(//bench:mutation_calls //cli:shardwise //tests/torch_probe)
  for argument; do
    case $argument in
      //* | :*) runner=bazel ;;
      *tests/python* | *.py | *.py::*) runner=pytest ;;
    esac
    if [[ $runner == bazel ]]; then bazel_args+=("$argument"); else pytest_args+=("$argument"); fi
  done
  if ((${#bazel_args[@]})); then bazel_tests selected "${bazel_args[@]}" || status=1; fi
  if ((${#pytest_args[@]})); then
    if [[ -f python/BUILD ]]; then needed+=(//python/...); fi
    { build_quietly "${needed[@]}" && python_tests "${pytest_args[@]}"; } || status=1
  fi
}

if (($#)); then test_selection "$@"; else test_everything; fi
in_env build python tools/count_tests.py "$reports" "$status"
