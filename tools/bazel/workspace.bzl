"""Declares all that shardwise needs, for its own WORKSPACE or for one that depends on it."""

load(":conda.bzl", "OLDER_PYTHONS", "conda_deps", "conda_python")

# Bazel downloads these repositories only to load its built-in packages. Stand-ins prevent that.
_STAND_INS = {
    "bazel_skylib": {
        "bzl_library.bzl": "def bzl_library(**_): pass",
    },
    "rules_cc": {
        "cc/BUILD": "",
        "cc/defs.bzl": "\n".join([
            "def {0}(**kwargs): native.{0}(**kwargs)".format(name)
            for name in ["cc_binary", "cc_library", "cc_toolchain", "cc_toolchain_suite"]
        ]),
    },
    "rules_python": {
        "python/BUILD": "",
        "python/defs.bzl": "def py_binary(**_): pass\ndef py_test(**_): pass",
    },
}

def _stand_in_impl(ctx):
    ctx.file("BUILD")
    for path, content in ctx.attr.files.items():
        ctx.file(path, content + "\n")

_stand_in = repository_rule(_stand_in_impl, attrs = {"files": attr.string_dict()})

# buildifier: disable=unnamed-macro
def shardwise_workspace(register_toolchain = True):
    """Declares `@deps`, and stand-ins for the rule sets that the workspace has not declared.

    Args:
      register_toolchain: whether to compile with conda-forge's GCC. Another compiler has to be
        set to C++20 and use libstdc++.
    """
    conda_deps(name = "deps")
    for version in OLDER_PYTHONS:
        conda_python(name = "python_" + version, version = version)
    for name, files in _STAND_INS.items():
        if not native.existing_rule(name):
            _stand_in(name = name, files = files)
    if register_toolchain:
        native.register_toolchains("@deps//toolchain")
