#!/usr/bin/env bash
# Usage: lint.sh [PATH...]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

failed=()

# check NAME ARRAY COMMAND...: runs one linter, and goes on to the next if it fails.
check() {
  on_files "${@:2}" || failed+=("$1")
}

# Runs tools/bazel/clang_tidy.bzl on the files, through the packages that hold them.
clang_tidy() {
  local file folder
  local -A packages=()
  for file; do
    folder=/$file
    until folder=${folder%/*} && [[ -f .$folder/BUILD ]]; do :; done
    packages[//${folder#/}:all]=1
  done
  bazel build --config=tidy "${@/#/--output_groups=tidy/}" "${!packages[@]}"
}

find_sources "$@"
# Only the product's Python needs PyTorch's types, and tests have no annotations.
scripts=() product=()
for file in "${python[@]}"; do
  case /$file in
    */tests/* | */test_* | *_test.py | */conftest.py) ;;
    /tools/*) scripts+=("$file") ;;
    *) product+=("$file") ;;
  esac
done

check clang-format cpp in_env build clang-format --dry-run --Werror
check buildifier starlark in_env build buildifier -mode=check -lint=warn \
  -warnings="$buildifier_warnings"
check "ruff check" python in_env build ruff check --quiet
check "ruff format" python in_env build ruff format --quiet --diff
check mypy scripts in_env build mypy
check mypy product in_env torch mypy
check clang-tidy cpp clang_tidy

if ((${#failed[@]})); then
  printf 'lint: %s failed\n' "${failed[@]}" >&2
  exit 1
fi
echo "lint: $((${#cpp[@]} + ${#starlark[@]} + ${#python[@]})) files are clean"
