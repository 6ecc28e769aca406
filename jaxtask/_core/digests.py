"""Digests of arrays, bytes and code. Runs store them, so they must never change."""

import dis
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_INSTALLED = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_OURS = ("jaxtask", "jax", "flax", "optax")
_IDLE = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_MOST_VALUES = 10_000  # of an array


def digest(*arrays: np.ndarray) -> str:
    """A short digest of the arrays' shapes and contents."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(str(array.shape).encode())
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()[:16]


def digest_bytes(content: bytes) -> str:
    """A short digest of bytes, such as a file's content."""
    return digest(np.frombuffer(content, np.uint8))


def code_digest(factory: Any) -> str:
    """A digest of a function or class, and of all the user's functions, classes and constants that it names.

    Comments, docstrings, layout and the rest of its file do not count. It reads the bytecode that would run,
    since a file may be newer than its module and a notebook has none, so it begins with Python's version.
    """
    package, names, known = factory.__module__.partition(".")[0], set[str](), -1
    while known < len(names):  # An object may be met before the code that reads its attributes.
        known, words = len(names), [*_Walk(package, names).words(factory)]
    return f"{sys.implementation.cache_tag} {digest_bytes(ascii(words).encode())}"


def has_changed(before: str, factory: Any) -> bool:
    """Whether the code differs from an earlier digest. Only the same version of Python can tell."""
    now = code_digest(factory)
    return before.split()[0] == now.split()[0] and before != now


class _Walk:
    """Follows references through the user's code: the factory's package, and all that is not installed."""

    def __init__(self, package: str, names: set[str]):
        self._packages, self._seen, self._names = {package, "__main__"}, dict[int, Any](), names

    def words(self, value: Any) -> Iterator[Any]:
        """What defines a value. Of a module or a plain object, only attributes that the code names count."""
        if inspect.isdatadescriptor(value):  # Flax wraps a module's properties.
            value = getattr(getattr(value, "wrapped", value), "fget", None)
        if not isinstance(value, dict):  # A dict may have any attribute. The user's own decorators count.
            value = inspect.unwrap(
                value, stop=lambda f: self._is_own(getattr(f, "__globals__", {}).get("__name__"))
            )
        if type(value).__name__ == "PjitFunction":  # One that was sent to a worker cannot be unwrapped.
            value = value.__getstate__()["fun"]
        if isinstance(value, bool | int | float | complex | str | bytes | None):
            yield value
        elif isinstance(value, set | frozenset):
            yield sorted(ascii([*self.words(item)]) for item in value)
        elif isinstance(value, list | tuple | dict):
            yield [[*self.words(item)] for item in (value.items() if isinstance(value, dict) else value)]
        elif inspect.ismethod(value):
            yield from self.words((value.__func__, value.__self__))
        elif isinstance(value, partial):
            yield from self.words((value.func, value.args, value.keywords))
        elif isinstance(value, type | FunctionType) or inspect.isbuiltin(value):
            yield from self._definition(value) if self._is_own(value.__module__) else [value.__name__]
        elif not isinstance(value, ModuleType) and hasattr(value, "__array__"):
            with suppress(TypeError):  # A random key is no plain array.
                yield np.asarray(value).ravel()[:_MOST_VALUES].tolist()
        elif not isinstance(value, ModuleType) or self._is_own(value.__name__):
            yield from self._definition(value)

    def _definition(self, value: Any) -> Iterator[Any]:
        if id(value) in self._seen:
            return
        self._seen[id(value)], held = value, getattr(value, "__dict__", {})
        if isinstance(value, FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            yield from self.words((value.__defaults__, value.__kwdefaults__, cells))
            yield from self._instructions(value.__code__, value.__globals__)
        elif isinstance(value, type):
            yield from self.words(value.__bases__)
            hooks = ("__call__", "__post_init__" if is_dataclass(value) else "__init__")
            for name, member in sorted(held.items()):
                written = name in hooks or name[0] != "_" or (name[:2] != "__" and callable(member))
                if written and member is not None:
                    yield name, *self.words(member)
        else:
            is_layer = is_dataclass(value) and callable(value)  # A library's code reads its fields.
            used = held.keys() & {*self._names, *(value.__dataclass_fields__ if is_layer else ())}
            yield from self.words([type(value), *(held[name] for name in sorted(used))])

    def _instructions(self, code: CodeType, known: dict[str, Any]) -> Iterator[Any]:
        """A cell of a notebook compiles a call of ``module.function`` otherwise than a file does."""
        self._names.update(code.co_names)
        steps = [step for step in dis.get_instructions(code) if step.opname not in _IDLE]
        for step in steps:
            operand = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            if step.opcode in dis.hasjrel:
                yield step.opname, sum(other.offset < operand for other in steps)
            elif isinstance(operand, CodeType):
                yield from self._instructions(operand, known)
            else:
                yield step.opname.replace("METHOD", "ATTR"), *self.words(operand)
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and operand in known:
                yield from self.words(known[operand])
            elif step.opname == "IMPORT_NAME" and self._is_own(operand):
                with suppress(ImportError):
                    yield from self.words(import_module(operand))

    def _is_own(self, module: str | None) -> bool:
        if not (package := (module or "").partition(".")[0]) or package in _OURS:
            return False
        if package in self._packages:
            return True
        with suppress(ValueError):  # A module that was made in memory has no spec.
            if spec := find_spec(package):
                places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
                return any(not str(place).startswith(_INSTALLED) for place in places)
        return False
