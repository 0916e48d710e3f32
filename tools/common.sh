# Shared by `dev` and the scripts that it calls.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/shardwise
program=$root/bazel-bin/cli/shardwise

# in_env NAME PROGRAM ARGS...: runs a program of the environment tools/env/NAME.yml.
in_env() {
  local prefix
  prefix=$("$root/tools/env/prefix.sh" "$1") || exit
  PATH=$prefix/bin:$PATH "$prefix/bin/$2" "${@:3}"
}

# Runs the Python that has PyTorch, or that of the environment $torch_env. It imports shardwise from
# the sources, with the native module that Bazel left.
python_with_package() {
  local suffix link
  for suffix in {,.cpython-31{0,1}-x86_64-linux-gnu}.so; do
    link=python/shardwise/_native$suffix
    [[ -L $root/$link ]] || ln -s "../../bazel-bin/$link" "$root/$link"
  done
  PYTHONPATH=$root/python${PYTHONPATH:+:$PYTHONPATH} in_env "${torch_env:-torch}" python "$@"
}

# Runs Bazel in the repository's root, or in $bazel_workspace. Each sanitizer gets a server of its
# own, because a change of flags would discard the analysis of the default build.
bazel() (
  cd "${bazel_workspace:-$root}"
  prefix=$("$root/tools/env/prefix.sh" build) || exit
  # Bazel unpacks helper programs here, and they find their libraries by a relative path.
  outputs=$prefix/share/bazel
  startup=(--output_user_root="$outputs" --server_javabase="$prefix/lib/jvm")
  if [[ " $* " =~ \ --config[=\ ]([at]san|fuzz)\  ]]; then
    checkout=$(md5sum <<<"$root" | cut -c1-32)
    startup+=(--output_base="$outputs/$checkout-${BASH_REMATCH[1]}" --max_idle_secs=60)
  fi
  case ${1:-} in
    build | test | run | coverage) set -- "$1" --disk_cache="$cache/disk" "${@:2}" ;;
  esac
  # The `bazel` wrapper of conda-forge splits arguments at spaces.
  JAVA_HOME=$prefix/lib/jvm exec "$prefix/bin/bazel-real" "${startup[@]}" "$@"
)

# Builds targets, and prints nothing unless that fails.
build_quietly() {
  bazel build --config=quiet "$@" >&2 </dev/null
}

# find_sources [PATH...]: fills the arrays cpp, starlark and python with the files under the paths
# that git does not ignore, less the copies of past releases.
find_sources() {
  local file
  for file; do
    [[ -e $file ]] || { echo "dev: no such file or folder: $file" >&2 && exit 2; }
  done
  git rev-parse --git-dir >/dev/null
  cpp=() starlark=() python=()
  while IFS= read -r -d '' file; do
    [[ -f $file ]] || continue
    case /$file in
      /tests/released/*/*) ;;
      *.c | *.cc | *.h) cpp+=("$file") ;;
      */BUILD | */WORKSPACE | *.BUILD | *.bzl) starlark+=("$file") ;;
      *.py | *.pyi) python+=("$file") ;;
    esac
  done < <(git ls-files -z --cached --others --exclude-standard -- "$@")
}

# on_files ARRAY COMMAND...: runs the command on the files of the named array, if it has any.
on_files() {
  local -n files=$1
  if ((${#files[@]})); then "${@:2}" "${files[@]}"; fi
}

# The C++ and shell rules are Bazel's own, so BUILD files do not load them.
buildifier_warnings=$(printf -- '-native-%s,' cc-{binary,library,test,import,shared-library} \
  cc-{common,info,toolchain} sh-{binary,library,test})-function-docstring-args
