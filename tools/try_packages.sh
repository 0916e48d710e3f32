#!/usr/bin/env bash
# Usage: try_packages.sh [tarball|wheel|git|bazel]...
# Gets shardwise in each of these ways, by default all, and uses it outside the checkout. The
# tarball needs the machine's own cc, c++, cmake and pkg-config.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

build_env=$("$root/tools/env/prefix.sh" build)
checkout=$root
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$root/examples" .
unset LD_LIBRARY_PATH PYTHONPATH
export PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1
export PIP_ROOT_USER_ACTION=ignore build_env checkout

# Runs a function where the build environment and the checkout are empty folders. Only its own
# processes see that.
hidden() {
  export -f "$1" stands_alone
  local namespace=(unshare --mount --map-root-user)
  local hide='mount -t tmpfs none "$build_env"; mount -t tmpfs none "$checkout"'
  if "${namespace[@]}" bash -ec "$hide" 2>/dev/null; then
    "${namespace[@]}" bash -euo pipefail -c "$hide; $1"
  else
    echo "No mount namespace: the build environment stays visible, and only ldd rules it out." >&2
    bash -euo pipefail -c "$1"
  fi
}

# Fails if a binary under the paths misses a library, or finds one in the build environment.
stands_alone() {
  local file
  while read -r file; do
    [[ $(head -c4 "$file" | tr -d '\0') == $'\x7fELF' ]] || continue
    if grep -F -e "not found" -e "$build_env" -e "$checkout/" <<<"$(ldd "$file" 2>&1)"; then
      echo "$file does not stand alone" >&2
      return 1
    fi
  done < <(find "$@" -type f -perm -u+x)
}

use_tarball() {
  mkdir prefix
  tar -xzf dist/shardwise-*-linux-x86_64.tar.gz -C prefix --strip-components=1
  stands_alone prefix
  prefix/bin/shardwise validate examples/moe_token_unpermute_grad_v2.json

  cmake -S examples -B build -DCMAKE_PREFIX_PATH="$PWD/prefix"
  cmake --build build
  build/c_client
  build/convert_layout
  build/custom_op
  build/plan_graph

  export PKG_CONFIG_PATH="$PWD/prefix/lib/pkgconfig"
  cc examples/c_client.c $(pkg-config --cflags --libs shardwise) -o c_client
  c++ -I. examples/custom_op.cc $(pkg-config --cflags --libs shardwise-prover) -o custom_op
  ./c_client
  ./custom_op
  stands_alone build/{c_client,convert_layout,custom_op} c_client custom_op
}

# enter_venv FOLDER [ENVIRONMENT]: one that sees PyTorch and pip, and installs into itself.
enter_venv() {
  in_env "${2:-torch}" python -m venv --without-pip --system-site-packages "$1"
  export VIRTUAL_ENV=$PWD/$1 PATH=$PWD/$1/bin:$PATH
}

use_python() {
  local packages=("$VIRTUAL_ENV"/lib/python3.*/site-packages) solve
  stands_alone "${packages[0]}"
  # Each bundled library has a hash in its name.
  compgen -G "${packages[0]}/shardwise.libs/libabsl_base-????????.so*" >/dev/null
  [[ -f ${packages[0]}/shardwise/py.typed && -f ${packages[0]}/shardwise/_native.pyi ]]
  "$VIRTUAL_ENV/bin/shardwise" validate examples/moe_token_unpermute_grad_v2.json
  solve='
import os, shardwise
x = {"shape": [8, 8], "placements": ["S(0)"]}
assert shardwise.solve({"op": "relu", "mesh": [2], "args": [x]})["outputs"] == [["S(0)"]]
try:
    shardwise.solve({})
    raise SystemExit("an empty description was solved")
except shardwise.Error:
    pass
assert shardwise.__file__.startswith(os.environ["VIRTUAL_ENV"])
assert os.environ["build_env"] not in open("/proc/self/maps").read()
'
  echo "With no other package, and then beside PyTorch in either order"
  PYTHONPATH=${packages[0]} python -S -c "$solve"
  python -c "import torch; $solve"
  python -W error::UserWarning -c "$solve"$'import shardwise.torch, torch; assert torch.ones(3).sum() == 3'
}

try_tarball() {
  "$root/dev" package tarball --output "$scratch/dist"
  hidden use_tarball
}

try_wheel() {
  "$root/dev" package wheel --output "$scratch/dist"
  for spec in "$root"/tools/env/torch*.yml; do
    (
      name=$(basename "$spec" .yml)
      enter_venv "from_wheel_$name" "$name"
      python --version
      python -m pip install dist/shardwise-*.whl
      hidden use_python
    )
  done
}

# It installs what is committed.
try_git() {
  enter_venv from_git
  python -m pip install --no-build-isolation "git+file://$checkout"
  python -m pip uninstall --yes shardwise
  python -m pip install "git+file://$checkout"
  hidden use_python
}

try_bazel() {
  bazel_workspace=$scratch/workspace
  mkdir "$bazel_workspace"
  cd "$bazel_workspace"
  mkdir third_party
  ln -s "$checkout" third_party/shardwise
  echo third_party >.bazelignore
  cp ../examples/convert_layout.cc .
  cat >.bazelrc <<'END'
common --noenable_bzlmod
common --repo_env=BAZEL_DO_NOT_DETECT_CPP_TOOLCHAIN=1
END
  cat >WORKSPACE <<'END'
local_repository(name = "shardwise", path = "third_party/shardwise")

load("@shardwise//tools/bazel:workspace.bzl", "shardwise_workspace")

shardwise_workspace()
END
  cat >BUILD <<'END'
cc_test(
    name = "convert_layout",
    srcs = ["convert_layout.cc"],
    deps = ["@shardwise//api:layouts"],
)
END
  trap 'bazel clean --expunge' EXIT
  # No cached object fits another workspace, so the large targets are only analysed.
  bazel build --nobuild @shardwise//api:all
  # The sandbox has a /tmp of its own, which would hide these sources.
  bazel test --sandbox_add_mount_pair=/tmp --test_output=all //:convert_layout
}

(($#)) || set -- tarball wheel git bazel
for way; do
  [[ $(type -t "try_$way") ]] || { echo "dev: no way to install is called '$way'" >&2 && exit 2; }
done
for way; do
  echo "== $way"
  ("try_$way")
done
echo "Each way works: $*"
