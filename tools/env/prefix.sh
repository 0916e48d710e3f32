#!/usr/bin/env bash
# Usage: prefix.sh NAME
# Prints the folder of the conda environment that NAME.yml describes, creating it if need be.
set -euo pipefail

name=$1
spec=$(dirname "${BASH_SOURCE[0]}")/$name.yml
envs=${XDG_CACHE_HOME:-$HOME/.cache}/shardwise/envs
# Comments stay out of the key, so that rewording one rebuilds nothing.
prefix=$envs/$name-$(grep -v '^ *#' "$spec" | sha256sum | cut -c1-12)
finished=$prefix/.finished

find_client() {
  local client
  for client in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
    if command -v "$client"; then return; fi
  done
  cat >&2 <<'END'
shardwise takes its compiler and libraries from conda-forge, but found no conda client on PATH.
Install micromamba, mamba or conda, then run this again. micromamba is one file and needs no root:
https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
END
  return 1
}

create() {
  local client packages
  client=$(find_client) || exit
  # Only `create` with a package list behaves alike in all three clients and overrides the user's
  # channels.
  mapfile -t packages < <(sed -n '/^dependencies:/,$ s/^ *- //p' "$spec")
  echo "Creating the $name environment in $prefix (once; it may take a few minutes)"
  rm -rf "$prefix"
  "$client" create --yes --quiet --prefix "$prefix" \
    --override-channels --channel conda-forge "${packages[@]}" </dev/null
  touch "$finished"
}

if [[ ! -e $finished ]]; then
  mkdir -p "$envs"
  exec {lock}>"$envs/.lock"
  flock "$lock"
  [[ -e $finished ]] || create >&2
fi
echo "$prefix"
