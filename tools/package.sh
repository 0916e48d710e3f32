#!/usr/bin/env bash
# Usage: package.sh [wheel|tarball|sdist]... [--output FOLDER], or package.sh --check [WAY...]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

if [[ ${1:-} == --check ]]; then exec tools/try_packages.sh "${@:2}"; fi
# pip points PYTHONPATH at files for its own Python.
unset PYTHONPATH
PYTHONNOUSERSITE=1 in_env package python -m tools.package "$@"
