"""Which of the rules and handlers that DTensor has are a package's, or a namespace's."""

import functools
import importlib
import importlib.util
import inspect
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from types import ModuleType

from shardwise._native import Error
from shardwise.torch import _plugin
from shardwise.torch._hooks import library
from shardwise.torch.checking import internals
from shardwise.torch.checking.internals import Op, Registration


@dataclass
class Found:
    name: str
    rules: dict[Op, list[Registration]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def discover(target: object) -> Found:
    """A string names a module, a namespace of ops, or both."""
    name = library.namespace_name(target)
    module = None
    if name is None and isinstance(target, ModuleType):
        name, module = target.__name__, target
    elif name is None and isinstance(target, str):
        name, module = target, _import(target)
    elif name is None:
        raise Error(f"expected a module, a namespace of torch.ops or a name, found {target!r}")
    is_namespace = target is not module
    package = module and _Package(module)
    found, others = Found(name), []
    for op, registration in _registered():
        if (is_namespace and op.namespace == name) or (package and package.owns(op, registration)):
            found.rules.setdefault(op, []).append(registration)
        else:
            others.append((op, registration))
    if not found.rules:
        hint = "" if module else ", and no module has that name. Import what registers them first"
        raise Error(f"{name}: found no rule or handler{hint}")
    authors = {_author(r) for own in found.rules.values() for r in own} - {"torch"}
    if package:
        left = [op for op, r in others if r.is_torchs and not _is_stock(op, r)]
        why = f"{name} does not name these ops, which were given a function of PyTorch's"
    else:
        left = [op for op, r in others if _author(r) in authors and op.namespace == "aten"]
        why = f"{' and '.join(sorted(authors))} has rules outside the namespace"
    if left:
        found.notes.append(f"not audited: {why}: {', '.join(map(str, dict.fromkeys(left)))}")
    return found


def _import(name: str) -> ModuleType | None:
    if not re.fullmatch(r"\w+(\.\w+)*", name):
        raise Error(f"expected the name of a module or of a namespace, found {name!r}")
    if name not in sys.modules and not importlib.util.find_spec(name.partition(".")[0]):
        return None
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise Error(f"cannot import {name}: {type(error).__name__}: {error}") from error


def _registered() -> list[tuple[Op, Registration]]:
    with _plugin.paused():
        return [(op, r) for op in library.ops_with_rules() for r in internals.registrations(op)]


def _home(registration: Registration) -> str:
    return str(getattr(registration.function, "__module__", ""))


def _author(registration: Registration) -> str:
    return _home(registration).partition(".")[0]


class _Package:
    def __init__(self, module: ModuleType) -> None:
        self._prefix = f"{module.__name__}."
        inner = [m for name, m in list(sys.modules.items()) if name.startswith(self._prefix)]
        self._modules = [module, *filter(None, inner)]
        self._globals = {id(value) for m in self._modules for value in vars(m).values()}

    def owns(self, op: Op, registration: Registration) -> bool:
        """DTensor does not record who registers a function. A package may register one of
        PyTorch's, as its strategy for pointwise ops, or one that it imports."""
        if f"{_home(registration)}.".startswith(self._prefix):
            return True
        is_borrowed = _author(registration) in ("torch", "functools")
        if not (is_borrowed or id(registration.function) in self._globals):
            return False
        return self._names(op) and not _is_stock(op, registration)

    def _names(self, op: Op) -> bool:
        word = op.overloadpacket.__name__ if op.namespace == "aten" else op.namespace
        return not self._words or word in self._words

    @functools.cached_property
    def _words(self) -> set[str]:
        words = set()
        for module in self._modules:
            try:
                words.update(re.findall(r"\w+", inspect.getsource(module)))
            except (OSError, TypeError):
                continue  # It is empty, compiled, or has no file.
        return words


def _fingerprint(op: Op, registration: Registration) -> str:
    return f"{op} {registration} {_home(registration)}"


def _is_stock(op: Op, registration: Registration) -> bool:
    return registration.is_torchs and _fingerprint(op, registration) in _stock()


@functools.cache
def _stock() -> frozenset[str]:
    """What PyTorch registers by itself. Only a new process can tell, since a back end that is
    installed is loaded by `import torch`."""
    code = f"import {__name__} as discovery; discovery.print_registered()"
    variables = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )
    if done.returncode:
        raise Error(f"cannot list DTensor's own rules in a new process: {done.stderr.strip()}")
    return frozenset(json.loads(done.stdout.splitlines()[-1]))


def print_registered() -> None:
    print(json.dumps([_fingerprint(op, registration) for op, registration in _registered()]))
