"""Gathers the objects of C++ libraries, and of all that they depend on, into one archive."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

def _objects(targets):
    inputs = depset(transitive = [target[CcInfo].linking_context.linker_inputs for target in targets])
    return [
        file
        for linker_input in inputs.to_list()
        for library in linker_input.libraries
        for file in library.pic_objects or library.objects
    ]

def _cc_archive_impl(ctx):
    left_out = {file: True for file in _objects(ctx.attr.without)}
    objects = [file for file in _objects(ctx.attr.deps) if file not in left_out]
    archive = ctx.actions.declare_file("lib%s.a" % ctx.label.name)

    # With q, members of the same name do not replace each other.
    ctx.actions.run(
        executable = find_cpp_toolchain(ctx).ar_executable,
        arguments = ["qcsD", archive.path] + [file.path for file in objects],
        inputs = objects,
        outputs = [archive],
        mnemonic = "CcArchive",
    )
    return [DefaultInfo(files = depset([archive]), runfiles = ctx.runfiles([archive]))]

cc_archive = rule(
    _cc_archive_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "without": attr.label_list(providers = [CcInfo], doc = "What another archive holds."),
    },
    toolchains = use_cpp_toolchain(),
)
