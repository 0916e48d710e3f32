"""Exposes conda environments as Bazel repositories."""

# nanobind can use the stable ABI from 3.12 on. Each Python before that needs a module of its own.
OLDER_PYTHONS = ["3.10", "3.11"]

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

def _prefix_of(ctx, name):
    ctx.watch(Label("//tools/env:%s.yml" % name))
    result = ctx.execute([Label("//tools/env:prefix.sh"), name], timeout = 3600)
    if result.return_code:
        fail("Could not create the %s environment:\n%s" % (name, result.stderr))
    return result.stdout.strip()

def _conda_deps_impl(ctx):
    prefix = _prefix_of(ctx, "build")
    for link, target in _LINKS.items():
        ctx.symlink(prefix + "/" + target, link)
    ctx.file("prefix.bzl", "PREFIX = %r\n" % prefix)
    ctx.symlink(Label(":deps.BUILD"), "BUILD")
    ctx.symlink(Label(":toolchain.BUILD"), "toolchain/BUILD")
    ctx.symlink(Label(":toolchain.bzl"), "toolchain/toolchain.bzl")
    ctx.template("toolchain/cc.sh", Label(":cc.sh"), {"%{prefix}": prefix})
    ctx.symlink(Label(":precompiled.h"), "toolchain/precompiled.h")

conda_deps = repository_rule(
    _conda_deps_impl,
    doc = "The environment's libraries, its compiler in `//toolchain`, its folder in `prefix.bzl`.",
    environ = ["HOME", "XDG_CACHE_HOME"],
)

def _conda_python_impl(ctx):
    prefix = _prefix_of(ctx, "python-" + ctx.attr.version)
    ctx.symlink("%s/include/python%s" % (prefix, ctx.attr.version), "include")
    ctx.symlink(Label(":python.BUILD"), "BUILD")

conda_python = repository_rule(
    _conda_python_impl,
    attrs = {"version": attr.string()},
    doc = "nanobind for one Python. Its environment is created only if a target needs it.",
    environ = ["HOME", "XDG_CACHE_HOME"],
)
