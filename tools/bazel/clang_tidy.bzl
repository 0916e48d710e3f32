"""Runs clang-tidy as Bazel actions, so that only changed files are checked again."""

load("@deps//:prefix.bzl", "PREFIX")

# clang-tidy counts the warnings that it hides, so its output is shown only on failure.
_COMMAND = 'log=$1; shift; "$@" >"$log" 2>&1 || { cat "$log" >&2; exit 1; }'

# Warnings are the compiler's job.
_FLAGS = [
    "-w",
    "--target=x86_64-conda-linux-gnu",
    "--gcc-toolchain=" + PREFIX,
    "--sysroot=%s/x86_64-conda-linux-gnu/sysroot" % PREFIX,
]

def _precompiled_header_impl(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".pch")

    # Read from standard input and without timestamps, it is valid in every clone.
    ctx.actions.run_shell(
        command = 'header=$1; shift; "$@" - <"$header"',
        arguments = [ctx.file.src.path, PREFIX + "/bin/clang-22", "-o", output.path] + _FLAGS + [
            "-std=c++20",
            "-isystem" + PREFIX + "/include",
            "-fpch-instantiate-templates",
            "-Xclang",
            "-fno-pch-timestamp",
            "-xc++-header",
        ],
        inputs = [ctx.file.src],
        outputs = [output],
    )
    return [DefaultInfo(files = depset([output]))]

precompiled_header = rule(
    _precompiled_header_impl,
    doc = "The common headers, parsed once. That cuts clang-tidy's time to a third.",
    attrs = {"src": attr.label(allow_single_file = True)},
)

def _stem(file):
    return file.path.rpartition(".")[0]

def _check(ctx, target, file):
    context = target[CcInfo].compilation_context
    log = ctx.actions.declare_file("_tidy/%s/%s.log" % (target.label.name, file.path))
    args = ctx.actions.args()
    args.add_all([log, PREFIX + "/bin/clang-tidy", "--quiet", file])
    args.add(ctx.file._config, format = "--config-file=%s")
    args.add(_stem(file), format = "--header-filter=(^|/)%s\\.h$")
    args.add("--")
    cpp = ["-xc++", "-std=c++20", "-include-pch", ctx.file._precompiled]
    args.add_all(["-xc"] if file.extension == "c" else cpp)
    args.add_all(_FLAGS)
    args.add_all(context.defines, format_each = "-D%s")
    args.add_all(context.local_defines, format_each = "-D%s")
    args.add_all(context.includes, before_each = "-I")
    args.add_all(context.quote_includes, before_each = "-iquote")
    args.add_all(context.system_includes, before_each = "-isystem")
    ctx.actions.run_shell(
        command = _COMMAND,
        arguments = [args],
        inputs = depset([file, ctx.file._config, ctx.file._precompiled], transitive = [context.headers]),
        outputs = [log],
        mnemonic = "ClangTidy",
        progress_message = "Linting " + file.short_path,
    )
    return depset([log])

def _clang_tidy_impl(target, ctx):
    if ctx.rule.kind not in ["cc_binary", "cc_library", "cc_test"]:
        return []
    files = ctx.rule.files.srcs + getattr(ctx.rule.files, "hdrs", [])
    units = [file for file in files if file.is_source and file.extension in ["c", "cc"]]
    headers = [file for file in files if file.is_source and file.extension == "h"]

    # A header is checked along with the source file of its name, or else on its own.
    by_stem = {}
    groups = {}
    for file in units + headers:
        if _stem(file) not in by_stem:
            by_stem[_stem(file)] = _check(ctx, target, file)
        groups["tidy/" + file.path] = by_stem[_stem(file)]
    return [OutputGroupInfo(**groups)]

clang_tidy = aspect(
    _clang_tidy_impl,
    doc = "Adds an output group `tidy/PATH` for each source file and header of a C++ target.",
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_precompiled": attr.label(default = "//tools/bazel:tidy_headers", allow_single_file = True),
    },
)
