#!/usr/bin/env bash
# Usage: bench.sh [NAME [OPTION...]]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

name=${1:-engine}
case $name in
  engine) targets=(//bench:engine_bench //python/...) ;;
  bytes | contest | recall | xla) targets=() ;;
  mutation) targets=(//bench:mutation_calls) ;;
  cluster | emit | plan | plugin) targets=(//python/...) ;;
  opinfo | everyday | training) targets=(//python/...) name=drop_in.$name ;;
  *) echo "dev: unknown benchmark '$name'; docs/performance.md lists them" >&2 && exit 2 ;;
esac
build_quietly //cli:shardwise "${targets[@]}"
# In the caller's folder, where the paths that it is given start.
if [[ $name == xla ]]; then
  PYTHONPATH=$root in_env jax python -P -m bench.xla "${@:2}"
  exit
fi
PYTHONPATH=$root python_with_package -P -m "bench.$name" "${@:2}"
