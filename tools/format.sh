#!/usr/bin/env bash
# Usage: format.sh [PATH...]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

find_sources "$@"
on_files cpp in_env build clang-format -i
on_files starlark in_env build buildifier -lint=fix -warnings="$buildifier_warnings"
on_files python in_env build ruff check --quiet --select=I --fix-only
on_files python in_env build ruff format --quiet
