"""The numbers and words that a rule and its kernel are written with. They hint at what matters."""

import contextlib
import dis
import enum
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

_OTHERS = frozenset({"torch", "shardwise", "numpy", "sympy", *sys.stdlib_module_names})
_MOST_ENTRIES = 32


class Constants:
    def __init__(self) -> None:
        self._found: dict[tuple[type, Any], None] = {}
        self._read: set[CodeType] = set()

    def of(self, kind: type) -> list[Any]:
        return [value for own, value in self._found if own is kind]

    @property
    def has_read_code(self) -> bool:
        return bool(self._read)

    def watch(self, run: Callable[[], object]) -> None:
        """Reads each function of the user's that `run` enters on this thread."""

        def on_event(frame: FrameType, event: str, argument: Any) -> None:
            code = frame.f_code
            if event == "call" and code not in self._read and _is_users(frame.f_globals):
                self._add(code, frame.f_globals, [frame.f_locals.get(n) for n in code.co_freevars])

        profiler = sys.getprofile()
        sys.setprofile(on_event)
        try:
            with contextlib.suppress(Exception):
                run()
        finally:
            sys.setprofile(profiler)

    def read(self, function: Any) -> None:
        """Reads a function, and those of the user's that it names."""
        if isinstance(function, FunctionType):
            cells = []
            for cell in function.__closure__ or ():
                with contextlib.suppress(ValueError):  # It may not be bound yet.
                    cells.append(cell.cell_contents)
            self._add(function.__code__, function.__globals__, cells)

    def _add(self, code: CodeType, names: dict[str, Any], cells: list[Any]) -> None:
        self._read.add(code)
        for value in [*_literals(code), *map(names.get, code.co_names), *cells]:
            is_new = isinstance(value, FunctionType) and value.__code__ not in self._read
            if is_new and _is_users(value.__globals__):
                self.read(value)
            self._found.update(dict.fromkeys((type(v), v) for v in _scalars(value, depth=3)))


def _literals(code: CodeType) -> list[Any]:
    """From Python 3.14 on, a small integer is in the instruction that loads it."""
    small = (own.argval for own in dis.get_instructions(code) if own.opname == "LOAD_SMALL_INT")
    return [*code.co_consts, *dict.fromkeys(small)]


def _is_users(names: dict[str, Any]) -> bool:
    return str(names.get("__name__")).partition(".")[0] not in _OTHERS


def _scalars(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, CodeType):
        value = _literals(value)
    elif isinstance(value, enum.EnumMeta):
        value = [member.value for member in value.__members__.values()]  # type: ignore[var-annotated]
    if type(value) in (int, float, str):
        yield value
    elif depth and type(value) in (tuple, list, dict, set, frozenset):
        entries = sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
        for entry in entries[:_MOST_ENTRIES]:
            yield from _scalars(entry, depth - 1)
