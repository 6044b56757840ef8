"""Digests a value with all of the user's code and data that it can reach, alike in every process."""

from __future__ import annotations

import builtins
import functools
import gc
import hashlib
import importlib.util
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from enum import Enum
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import chain, compress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from flowline.fingerprint import bytecode
from flowline.fingerprint.attached import Attached, users_code_in
from flowline.fingerprint.errors import Opaque
from flowline.fingerprint.packages import PYTHON, modes_for, versions
from flowline.fingerprint.parts import parts_of
from flowline.model.annotations import annotations_of, is_alias, value_of_alias

#: For the classes of higher layers, a function that gives the parts of an instance that count.
Rules = Mapping[type, Callable[[Any], Iterable[Any]]]
SCALARS = frozenset({str, bytes, int, float, complex, bool, type(None), type(...)})
_CONTAINERS = frozenset({list, tuple, dict})
#: What Python notes in a class for itself, some of it on first use.
_BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__", "__static_attributes__", "_abc_impl"}
)
#: Where a class keeps its annotations, which depends on the version of Python and on whether they have been read.
_ANNOTATIONS = frozenset(
    {"__annotations__", "__annotations_cache__", "__annotate__", "__annotate_func__", "__classdictcell__"}
)
_READ_THE_MODULE = frozenset({"globals", "eval", "exec"})
_FIND_CODE_BY_NAME = frozenset({"__import__", "import_module", "spec_from_file_location", "run_path", "__subclasses__"})
_UNSET = "\0unset"
_CACHED = type(functools.cache(len))


class _Leniently(tuple[Any, ...]):
    """Parts of which any that cannot be read counts by its class alone."""


class Hasher:
    """Walks from a value to all that it can reach, and notes what it meets on its way.

    >>> def double(x, by=2):
    ...     return x * by
    >>> before = Hasher().digest(double)
    >>> double.__defaults__ = (3,)
    >>> Hasher().digest(double) == before
    False
    """

    def __init__(self, rules: Rules | None = None, attached: Attached | None = None) -> None:
        self._rules, self._attached = rules or {}, attached or Attached()
        #: The texts, paths and plain containers, any of which may name a file.
        self.values: list[Any] = []
        #: The files of the user's modules.
        self.code_files: set[str] = set()
        #: The installed packages that it met, with their versions.
        self.packages: dict[str, str] = dict(PYTHON)
        #: A short digest of each of the user's functions by itself, to tell which has changed.
        self.functions: dict[str, str] = {}
        #: Those functions themselves.
        self.own_functions: list[FunctionType] = []
        #: The names of the modules that it met, and whether the user has built an extension module among them.
        self.modules: set[str] = set()
        self.has_own_extension = False

    def digest(self, root: Any, lenient: bool = False) -> str:
        """Raises `Opaque` if some part cannot be read. If `lenient`, such a part counts by its class alone."""
        state, unseen = hashlib.sha256(), list[Any]([_Leniently([root]) if lenient else root])
        lenient_from = sys.maxsize  # The height of the stack above which the parts came from a `_Leniently`.
        seen: dict[int, tuple[int, Any]] = {}  # It holds each value, so that no other can take its id.
        while unseen:
            value = unseen.pop()
            kind = type(value)
            if len(unseen) < lenient_from:
                lenient_from = len(unseen) if kind is _Leniently else sys.maxsize
            if kind in SCALARS or (kind in _CONTAINERS and id(value) not in seen and _is_plain(value)):
                state.update(marshal.dumps(value, 2))  # Later versions tell equal strings apart by their identity.
                self.values.append(value)
                if kind in (list, dict):
                    seen[id(value)] = len(seen), value
            elif kind in (pickle.PickleBuffer, bytearray):
                with pickle.PickleBuffer(value).raw() as data:
                    state.update(b"buffer %d " % len(data))
                    state.update(data)
            elif id(value) in seen:
                state.update(b"again %d " % seen[id(value)][0])
            else:
                if kind is not tuple:
                    seen[id(value)] = len(seen), value
                try:
                    parts = list(self._parts(value))
                except Opaque:
                    raise
                except Exception as error:  # An object may refuse with any error at all.
                    if len(unseen) < lenient_from:
                        raise Opaque(f"a {kind.__module__}.{kind.__qualname__}") from error
                    parts = [kind]
                state.update(b"parts %d " % len(parts))
                unseen += reversed(parts)
        return state.hexdigest()

    def _is_installed(self, module: str | None) -> bool:
        found = versions(module) if module else None
        self.packages.update(found or ())
        if module and module not in self.modules:
            self.modules.add(module)
            self.packages.update(modes_for(module) if found else ())
        if found is None and (file := getattr(sys.modules.get(module or ""), "__dict__", {}).get("__file__")):
            self.code_files.add(os.path.abspath(file))
        return found is not None

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in (list, tuple, _Leniently):
            return kind.__name__, *value
        if kind is dict:
            return "dict", tuple(value), tuple(value.values())
        if kind is FunctionType:
            return self._function(value)
        if kind is CodeType:
            return "code", bytecode.read(value).digest
        if issubclass(kind, type):
            return self._class(value)
        if issubclass(kind, ModuleType):
            return self._module(value)
        if is_alias(value) and not self._is_installed(value.__module__):
            return "alias", value.__name__, value_of_alias(value)
        for base in kind.__mro__:
            if base in self._rules:
                return self._rules[base](value)
        if kind is _CACHED and not self._is_installed(value.__module__):
            return *parts_of(value), _Leniently(_remembered_by(value))
        if issubclass(kind, PurePath):
            self.values.append(value)
        if callable(value) and isinstance(module := getattr(value, "__module__", None), str):
            return self._compiled(sys.modules.get(module)), *parts_of(value)
        return parts_of(value)

    def _class(self, kind: type) -> Iterator[Any]:
        yield "class", kind.__qualname__
        if not isinstance(kind.__module__, str):  # The type of Cython's functions, which each have their own.
            return
        if self._is_installed(kind.__module__) and (_is_found(kind) or not _has_python_members(kind)):
            yield kind.__module__
            return
        yield type(kind), kind.__bases__
        yield self._compiled(sys.modules.get(kind.__module__))
        # The docstring that a dataclass is given shows the addresses of its defaults.
        skipped = _BOOKKEEPING | _ANNOTATIONS | ({"__doc__"} if is_dataclass(kind) else set())
        # A compiled class may have descriptors under these names, which serve its instances.
        is_annotated = any(type(vars(kind).get(name)) in (dict, FunctionType) for name in _ANNOTATIONS)
        yield annotations_of(kind) if is_annotated else {}
        yield tuple((name, member) for name, member in sorted(vars(kind).items()) if name not in skipped)

    def _module(self, module: ModuleType) -> Iterator[Any]:
        yield "module", module.__name__
        if not self._is_installed(module.__name__):
            yield self._compiled(module) or _namespace(vars(module))

    def _compiled(self, module: ModuleType | None) -> bytes | None:
        """The file of an extension module that the user has built."""
        file = getattr(module, "__file__", None) or ""
        is_own = module and not self._is_installed(module.__name__) and file.endswith(tuple(EXTENSION_SUFFIXES))
        self.has_own_extension |= bool(is_own)
        return Path(file).read_bytes() if is_own else None

    def _function(self, func: FunctionType) -> Iterator[Any]:
        code, module = func.__code__, func.__globals__.get("__name__")
        yield "function", func.__name__
        if self._is_installed(module):
            yield module, code.co_qualname
            if module == "functools" and hasattr(func, "registry"):  # singledispatch, without its cache.
                yield dict(func.registry)
                return
            # A decorator's wrapper counts by what it holds, unless it wraps the package's own function.
            if _is_found(func) and self._is_installed(func.__module__):
                return
        else:
            reading = bytecode.read(code)
            self.functions[f"{module}.{code.co_qualname}"] = reading.digest[:8]
            self.own_functions.append(func)
            yield reading.digest, func.__doc__, annotations_of(func)
            yield from self._used(func, reading)
            yield self._attached.under(reading.names | set(filter(str.isidentifier, reading.texts)))
            self.values += reading.texts
        yield func.__defaults__, func.__kwdefaults__
        yield dict(vars(func))
        for cell in func.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:
                yield _UNSET

    def _used(self, func: FunctionType, reading: bytecode.Reading) -> Iterator[Any]:
        namespace = func.__globals__
        if reading.names & _FIND_CODE_BY_NAME or any(path[:2] == ("sys", "modules") for path in reading.paths):
            raise Opaque(f"{func.__name__}, which looks up code as it runs")
        for name, *attributes in reading.paths:
            if name in namespace:
                yield self._followed(namespace[name], attributes)
            elif name in _READ_THE_MODULE:
                yield _namespace(namespace)
            else:
                yield vars(builtins).get(name, _UNSET) if name != "_" else _UNSET
        for name, dots, members in reading.imports:
            module = importlib.util.resolve_name("." * dots + name, namespace.get("__package__"))
            yield from self._imported(module, members)

    def _followed(self, value: Any, attributes: list[str]) -> Any:
        """Of a user's module, only the member that is used counts."""
        for at, attribute in enumerate(attributes):
            if not isinstance(value, ModuleType) or self._compiled(value):
                break
            if self._is_installed(value.__name__):
                return value, _assigned_on(value, attributes[at:])
            value = getattr(value, attribute, _UNSET)
        return value

    def _imported(self, name: str, members: tuple[str, ...]) -> Iterator[Any]:
        if self._is_installed(name):
            return
        try:
            module = __import__(name, fromlist=members)
        except ImportError:
            yield _UNSET
        else:
            yield from [self._followed(module, [member]) for member in members] or [module]

    def named(self, module: str, name: str) -> Any:
        """The class, function or, for an empty name, module. A stand-in if it is an installed package's."""
        if self._is_installed(module):
            return module, name
        try:
            found: Any = importlib.import_module(module)
            for part in filter(None, name.split(".")):
                found = getattr(found, part)
        except Exception as error:
            raise Opaque(f"{module}{'.' if name else ''}{name}, which it looked up by name") from error
        return found


def _assigned_on(module: Any, attributes: list[str]) -> Any:
    """The member of an installed module, if the user may have put it there: a setting, or code of their own."""
    if module is sys and attributes[0] == "argv":
        return sys.argv[1:]
    for attribute in attributes:
        if isinstance(module, ModuleType):
            module = vars(module).get(attribute, ())
    return module if type(module) in SCALARS else list(users_code_in(module))


def _remembered_by(cached: Any) -> Iterator[Any]:
    """Yield the keys and results in an `lru_cache`. They may have come from a file, which a hit does not read again."""
    for part in gc.get_referents(cached):
        if not (isinstance(part, type) or part is cached.__wrapped__ or part is vars(cached)):
            yield part


def _is_plain(value: Any) -> bool:
    """Whether `marshal` can stand in for the walk: scalars in a tree of lists, tuples and dicts.

    It looks at a whole level at a time, in C, which is worth it only for a large one.
    """
    if type(value) is not dict and SCALARS.issuperset(map(type, value)):
        return True
    if len(value) < 64:
        return False
    level, mutable = [value], set[int]()
    for _ in range(20):
        changeable = [part for part in level if type(part) is not tuple]
        count = len(mutable) + len(changeable)
        mutable.update(map(id, changeable))
        if len(mutable) < count:  # One list in two places behaves unlike two equal lists.
            return False
        members = [*chain.from_iterable(level), *chain.from_iterable(p.values() for p in level if type(p) is dict)]
        if not (kinds := set(map(type, members)) - SCALARS):
            return True
        if not kinds <= _CONTAINERS:
            return False
        level = list(compress(members, map(_CONTAINERS.__contains__, map(type, members))))
    return False


def _has_python_members(kind: type) -> bool:
    """Whether a package may have made this class of the user's parts, as `make_dataclass` does."""
    return issubclass(kind, tuple | Enum) or any(type(member) is FunctionType for member in vars(kind).values())


def _is_found(value: Any) -> bool:
    found: Any = sys.modules.get(value.__module__)
    for part in value.__qualname__.split("."):
        found = getattr(found, part, None)
    return getattr(found, "__func__", found) is value


def _namespace(names: dict[str, Any]) -> tuple[Any, ...]:
    kept = (name for name in sorted(names) if not name.startswith("__") or name in ("__getattr__", "__version__"))
    return tuple((name, names[name]) for name in kept)
