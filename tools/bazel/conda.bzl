"""Exposes the conda build environment as a Bazel repository."""

_LINKS = {
    "include/CLI": "include/CLI",
    "include/absl": "include/absl",
    "include/benchmark": "include/benchmark",
    "include/catch2": "include/catch2",
    "include/nlohmann": "include/nlohmann",
    "include/zconf.h": "include/zconf.h",
    "include/zlib.h": "include/zlib.h",
    "nanobind": "lib/python3.13/site-packages/nanobind",
    "python": "include/python3.13",
}

def _conda_deps_impl(ctx):
    ctx.watch(Label("//tools/env:build.yml"))
    result = ctx.execute([Label("//tools/env:prefix.sh"), "build"], timeout = 3600)
    if result.return_code:
        fail("Could not create the build environment:\n" + result.stderr)
    prefix = result.stdout.strip()

    for link, target in _LINKS.items():
        ctx.symlink(prefix + "/" + target, link)
    ctx.file("prefix.bzl", "PREFIX = %r\n" % prefix)
    ctx.symlink(Label(":deps.BUILD"), "BUILD")
    ctx.symlink(Label(":toolchain.BUILD"), "toolchain/BUILD")
    ctx.symlink(Label(":toolchain.bzl"), "toolchain/toolchain.bzl")
    ctx.template("toolchain/gcc.sh", Label(":gcc.sh"), {"%{prefix}": prefix})
    ctx.symlink(Label(":precompiled.h"), "toolchain/precompiled.h")

conda_deps = repository_rule(
    _conda_deps_impl,
    doc = "The environment's libraries, its compiler in `//toolchain`, its folder in `prefix.bzl`.",
    environ = ["HOME", "XDG_CACHE_HOME"],
)
