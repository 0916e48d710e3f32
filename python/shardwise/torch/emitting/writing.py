"""Rules as a Python file."""

import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shardwise.torch.checking.smallest import source
from shardwise.torch.emitting import prelude
from shardwise.torch.emitting.form import Argument, Form
from shardwise.torch.emitting.learn import Statement
from shardwise.torch.emitting.rule import Rule
from shardwise.torch.emitting.vocabulary import PENDING

_WIDTH = 100
_IMPORTS = {
    "import {}": ["functools", "math"],
    "from collections.abc import {}": ["Callable", "Iterable", "Sequence"],
    "from typing import {}": ["Any"],
    "\nimport {}": ["torch"],
    "from torch.distributed.tensor import {}": ["DTensor", "Partial", "Replicate", "Shard"],
    "from torch.distributed.tensor._op_schema import {}": ["RuntimeSchemaInfo"],
    "from torch.distributed.tensor.experimental import {}": ["register_sharding"],
}
_HEAD = '''"""Sharding rules for DTensor, written out by shardwise. They need only PyTorch.

Import this file once its ops are defined. A rule lists the placements that are right on one axis
of the mesh. The rules come after the parts that they share.
"""
'''


def file_of(rules: Sequence[str]) -> str:
    """The rules, after those parts of the prelude that they use."""
    text = inspect.getsource(prelude)
    parts = {}
    for node in ast.parse(text).body:
        if not isinstance(node, ast.Import | ast.ImportFrom | ast.Expr):
            part = "\n".join(text.splitlines()[node.lineno - 1 : node.end_lineno])
            parts[re.findall(r"^(?:def |class )?(\w+)", part)[0]] = part
    used = _names_in("\n".join(rules))
    while more := {n for name in used & parts.keys() for n in _names_in(parts[name])} - used:
        used |= more
    imports = [
        line.format((", " if "from" in line else "\nimport ").join(own))
        for line, names in _IMPORTS.items()
        if (own := [name for name in names if name in used])
    ]
    blocks = [part for name, part in parts.items() if name in used]
    return "\n".join([_HEAD, *imports, "", "\n\n\n".join([*blocks, *rules]), ""])


def _names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


def why_a_handler(rule: Rule) -> str | None:
    """Why `register_sharding` alone would get the op wrong, whatever its rows."""
    form, calls = rule.form, rule.table.calls
    written = {name for call in calls for name in call.written}
    reasons = {
        "takes a row for each entry of the lists": calls[0].answer["is_entrywise"],
        "moves a keyword-only tensor": any(a.is_keyword_only for a in form.tensors),
        "writes back a tensor that it has moved": written
        - ({form.tensors[0].name} if form.stem.endswith("_") else set()),
        "returns a new tensor where the name ends in an underscore": form.stem.endswith("_")
        and not written,
        "places results that are not single tensors": not form.results
        or any(result.is_list or not result.is_tensor for result in form.results),
        "passes on a list with gaps": any(a.has_optional_entries for a in form.tensors),
        "makes a size local in such a call": _size_position(rule) is not None
        and (len(form.results) > 1 or _takes_lists(form)),
        "makes a count local": any(statement.local for statement in rule.statements),
        "runs an op whose shapes hang on its data": not form.has_meta_kernel,
    }
    return next((f"DTensor never {why}" for why, holds in reasons.items() if holds), None)


def _takes_lists(form: Form) -> bool:
    return any(argument.is_list for argument in form.tensors)


def _size_position(rule: Rule) -> int | None:
    keys = [argument.key for argument in rule.form.arguments]
    name = rule.table.calls[0].answer["size_argument"]
    return keys.index(name) if name else None


def function_of(rule: Rule, remarks: Sequence[str]) -> str:
    """The rule's function, with what registers it."""
    form, size = rule.form, _size_position(rule)
    op = _op_source(form)
    if why_a_handler(rule):
        options = [] if size is None else [f'size_argument="{form.arguments[size].key}"']
        options += ["entrywise=True"] * rule.table.calls[0].answer["is_entrywise"]
        decorator, after = f"@register_handler({', '.join([op, *options])})", []
    else:
        keywords = [a.key for a in form.arguments if a.is_keyword_only and a.kind != "Generator"]
        decorator = f"@register_sharding({op})"
        options = [source(keywords)] * bool(keywords) + ["takes_lists=True"] * _takes_lists(form)
        after = _call("put_in_cache_key", [op, *options], 0)
        after += [f"make_size_local({op}, {size})"] * (size is not None)
        after = ["", "", *after, f"give_way_to_rule({op})"]
    name = "_".join([*form.op_name.removesuffix(".default").split(".")[1:], "rule"]).lower()
    lines = [
        decorator,
        *["@for_whole_op"] * form.is_taken_apart,
        *_call(f"def {name}", list(_parameters(form)), 0, ":"),
    ]
    return "\n".join([*lines, _docstring(form, remarks), *_body(rule), *after])


def _op_source(form: Form) -> str:
    packet, _, overload = form.op_name.rpartition(".")
    if overload == "from":  # A keyword of Python's.
        return f'getattr(torch.ops.{packet}, "{overload}")'
    return f"torch.ops.{form.op_name}"


def _docstring(form: Form, remarks: Sequence[str]) -> str:
    fill = textwrap.TextWrapper(_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 6).fill
    text = "\n".join([fill(form.reference.schema), "", *map(fill, remarks)]).rstrip()
    return '    """\n' + text.replace("\\", "\\\\").replace('"""', "'''") + '\n    """'


def _parameters(form: Form) -> Iterator[str]:
    """A keyword-only argument whose name Python or the body has taken comes in `named`."""
    keywords = [a for a in form.arguments if a.is_keyword_only]
    own = [a for a in keywords if a.name == a.key]
    yield from (_parameter(a) for a in form.arguments if not a.is_keyword_only)
    yield from ["*"] * bool(own) + list(map(_parameter, own)) + ["**named"] * (own != keywords)


def _parameter(argument: Argument) -> str:
    return argument.name + f"={source(argument.default)}" * argument.has_default


def _body(rule: Rule) -> Iterator[str]:
    form = rule.form
    for a in form.arguments:
        if a.is_keyword_only and a.name != a.key:
            yield f'    {a.name} = named.get("{a.key}", {source(a.default)})'
    named, rule = _with_dims_named(rule)
    statements = [*named, *_statements(rule)]
    names = [result.name for result in form.results]
    may_lack = not why_a_handler(rule) and any(
        None in call.values[len(form.arguments) :] for call in rule.table.calls
    )
    given = [_given(argument) for argument in form.taken]
    results = _call(f"{', '.join(names)} = results_of", [_op_source(form), *given], 1)
    yield from results * may_lack
    inputs = ", ".join(f'"{a.name}": {a.name}' for a in form.tensors)
    outputs = "{" + ", ".join(f'"{n}": {n}' for n in names) + "}" if may_lack else source(names)
    written = _written(rule) if why_a_handler(rule) else []
    written = [f"written=[{', '.join(written)}]"] * bool(written)
    yield from _call("rows = Rows", [f"{{{inputs}}}", outputs, *written], 1)
    if statements:
        yield "    # For other calls no row is known, so they are replicated."
        yield from _condition("if not", rule.known, 1)
        yield "        return rows"
        reads = _names_in("if True:\n" + "\n".join(statements)) & set(names)
        yield from results * bool(reads and not may_lack)
    yield from [*statements, "    return rows"]


def _with_dims_named(rule: Rule) -> tuple[list[str], Rule]:
    """Lines that give each dim of a layout a variable, and the rule that uses those."""
    variables: dict[str, str] = {}

    def variable(found: re.Match[str]) -> str:
        name = f"dim_{found[2]}"
        while name in (*rule.table.names, *variables.values()):
            name += "_"
        return variables.setdefault(found[0], name)

    def shortened(value: Any) -> Any:
        if isinstance(value, str):
            return re.sub(r'dim_named\((\w+), "(\w+)"\)', variable, value)
        return tuple(map(shortened, value)) if isinstance(value, tuple) else value

    statements = [Statement(*map(shortened, vars(own).values())) for own in rule.statements]
    lines = [f"    {name} = {text}" for text, name in variables.items()]
    return lines, replace(rule, statements=statements)


def _given(argument: Argument) -> str:
    if not argument.is_keyword_only:
        return argument.name
    if argument.key == argument.name:
        return f"{argument.key}={argument.name}"
    return f'**{{"{argument.key}": {argument.name}}}'


def _written(rule: Rule) -> list[str]:
    """Some ops write a tensor only under a flag, as batch norm does."""
    written, flags = [], [a.name for a in rule.form.arguments if a.kind == "bool"]
    for name in (argument.name for argument in rule.form.tensors):
        present = rule.table.each(f"tensors_in({name})")
        writes = {i: name in c.written for i, c in enumerate(rule.table.calls) if present[i]}
        deciding = [
            flag
            for flag in flags
            if all(bool(rule.table.each(flag)[i]) == own for i, own in writes.items())
        ]
        if any(writes.values()):
            is_always = all(writes.values()) or not deciding
            written.append(name if is_always else f"{name} if {deciding[0]} else None")
    return written


def _statements(rule: Rule) -> Iterator[str]:
    """The splits, and then the pending reductions from the commonest on. Order breaks ties."""

    def is_pending(statement: Statement) -> bool:
        return statement.loop is None and set(statement.placements) <= {"R", *PENDING}

    def order(statement: Statement) -> int:
        first = next((text for text in statement.placements if text != "R"), "R")
        return 1 + PENDING.index(first) if is_pending(statement) else 0

    blocks: dict[tuple[object, Argument | None], dict[tuple[str, ...], list[Statement]]] = {}
    for statement in sorted(rule.statements, key=order):
        by_tests = blocks.setdefault((is_pending(statement), statement.loop), {})
        by_tests.setdefault(_tests_of(statement), []).append(statement)
    for (_, loop), by_tests in blocks.items():
        if loop:
            yield f"    for d in range({rule.vocabulary.ndim(loop)}):"
        for tests, statements in by_tests.items():
            depth = 1 + bool(loop)
            yield from _condition("if", tests, depth) if tests else ()
            yield from _additions(rule.form, statements, depth + bool(tests))


def _tests_of(statement: Statement) -> tuple[str, ...]:
    even = [f"rows.are_even({', '.join(statement.even)})"] * bool(statement.even)
    least = [f"rows.least_piece({size}) >= {piece}" for size, piece in statement.least]
    return (*sorted(statement.tests, key=lambda test: ("d " not in test, test)), *even, *least)


def _additions(form: Form, statements: Sequence[Statement], depth: int) -> Iterator[str]:
    """Rows that differ only in their one reduction share a loop."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for statement in statements:
        placed = set(statement.placements) - {"R"}
        shared = placed.pop() if len(placed) == 1 and placed <= set(PENDING) else ""
        row = tuple("pending" if text == shared else text for text in statement.placements)
        method = "add" if statement.has_one_size else "add_at_any_sizes"
        counts = ", ".join(
            f'"{a.key}": {a.name}' for a in form.arguments if a.key in statement.local
        )
        alike.setdefault((method, counts, *row), []).append(shared)
    by_loop = itertools.groupby(sorted(alike, key=lambda row: -len(alike[row])), alike.__getitem__)
    for pending, rows in by_loop:
        is_loop = len(pending) > 1
        yield from [f"{'    ' * depth}for pending in ({', '.join(pending)}):"] * is_loop
        for method, counts, *own in rows:
            texts = [pending[0] if text == "pending" and not is_loop else text for text in own]
            named = [f"{a.name}={t}" for a, t in zip(form.operands, texts, strict=True) if t != "R"]
            named += [f"local={{{counts}}}"] * bool(counts)
            yield from _call(f"rows.{method}", named, depth + is_loop)


def _call(head: str, arguments: Sequence[str], depth: int, tail: str = "") -> list[str]:
    """On one line if it fits."""
    indent = "    " * depth
    line = f"{indent}{head}({', '.join(arguments)}){tail}"
    if len(line) <= _WIDTH:
        return [line]
    lines = [f"{indent}   "]
    for word in (f"{word}," for argument in arguments for word in _parts(argument)):
        if len(lines[-1]) + len(word) >= _WIDTH and lines[-1].strip():
            lines.append(f"{indent}   ")
        lines[-1] += f" {word}"
    return [f"{indent}{head}(", *lines, f"{indent}){tail}"]


def _parts(argument: str) -> list[str]:
    return argument.split(", ") if len(argument) > _WIDTH - 16 else [argument]


def _condition(head: str, tests: Sequence[str], depth: int) -> list[str]:
    indent, joined = "    " * depth, " and ".join(tests)
    line = f"{indent}{head} {joined}:" if head == "if" else f"{indent}{head} ({joined}):"
    if len(line) <= _WIDTH:
        return [line]
    lines = [f"{indent}    {'and ' * bool(i)}{test}" for i, test in enumerate(tests)]
    return [f"{indent}{head} (", *lines, f"{indent}):"]
