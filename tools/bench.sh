#!/usr/bin/env bash
# Usage: bench.sh [NAME [OPTION...]]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

name=${1:-engine}
case $name in
  engine) targets=(//bench:engine_bench) ;;
  plan) targets=() ;;
  plugin) targets=(//python/...) ;;
  *) echo "dev: unknown benchmark '$name'; there are engine, plan and plugin" >&2 && exit 2 ;;
esac
build_quietly //cli:shardwise "${targets[@]}"
python_with_package -m "bench.$name" "${@:2}"
