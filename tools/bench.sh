#!/usr/bin/env bash
# Usage: bench.sh [NAME [OPTION...]]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

name=${1:-engine}
case $name in
  engine) targets=(//bench:engine_bench) ;;
  plan) targets=() ;;
  *) echo "dev: unknown benchmark '$name'; there are engine and plan" >&2 && exit 2 ;;
esac
build_quietly //cli:shardwise "${targets[@]}"
in_env torch python -m "bench.$name" "${@:2}"
