"""A step's *identity* is the part of the key that stands for its code and settings. It is taken as each run starts.

Running a step can change its own fingerprint: `setup` loads a model, and a call fills a memo or counts. Neither is a
change of code, so this process remembers both: which attributes `setup` made, and which fingerprint a run led to.
"""

from __future__ import annotations

import functools
import hashlib
import sys
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from flowline.cache.settings import Settings, Weights
from flowline.errors import SchemaError
from flowline.fingerprint.attached import Attached
from flowline.fingerprint.errors import Opaque
from flowline.fingerprint.hashing import Hasher, Rules
from flowline.fingerprint.native import NativeReads
from flowline.fingerprint.parts import parts_of
from flowline.fingerprint.reads import Reads, recording, unrecorded
from flowline.model.operator import Operator
from flowline.model.step import FunctionStep

_ABSENT = object()
_MEMOIZED = type(functools.cache(len))
_MOST_ORIGINS = 10_000


class _Setup(NamedTuple):
    """What an operator's last `setup` did."""

    code: str  # Of the step, before it.
    #: For each attribute that it assigned: the value before, and what gives the value after.
    assigned: dict[str, tuple[Any, Callable[[], Any]]]
    reads: Reads
    weights: Weights


_setups: dict[int, _Setup] = {}  # By id, since operators need not be hashable.
#: For a fingerprint that a step's own running has led to, the one that it started from.
_origins: dict[str, str] = {}


class _Hasher(Hasher):
    """Also notes the arrays and tensors that it meets, and whether it meets an `lru_cache`."""

    def __init__(self, rules: Rules | None = None, attached: Attached | None = None) -> None:
        super().__init__(rules, attached)
        self.arrays: list[weakref.ref[Any]] = []  # Weak, since many are copies that were made only to be hashed.
        self.has_memo = False

    def _parts(self, value: Any) -> Iterable[Any]:
        if issubclass(type(value), (np.ndarray, getattr(sys.modules.get("torch"), "Tensor", np.ndarray))):
            self.arrays.append(weakref.ref(value))
        self.has_memo |= type(value) is _MEMOIZED
        return super()._parts(value)


class Identity:
    """`digest` is the identity. `is_set_up` says whether the step's operator is, in this process."""

    def __init__(self, step: FunctionStep, is_set_up: bool, attached: Attached) -> None:
        assert step.options.cache
        self._step, self._attached, self._version = step, attached, step.options.cache.version
        #: Whether earlier calls may have left something in its code's variables that later ones will use.
        self.may_keep_state = self._version is not None or step.backend.is_remote
        self._code, hasher = self._take()
        #: The texts among its settings, any of which may name a file, and the modules that it covers.
        self.values, self.code_files = hasher.values, hasher.code_files
        self.native = NativeReads(hasher)
        self._functions, self._arrays, self._has_memo = hasher.own_functions, hasher.arrays, hasher.has_memo
        self._watch()
        # A setting that was changed after `setup` has not reached what that made.
        setup = _setups.get(id(step.operator)) if is_set_up else None
        #: Whether a model that `setup` loaded has been trained since, so that what it read no longer stands for it.
        self.is_retrained = bool(setup and setup.weights.have_changed())
        kinds = [[(at, check.kind) for at, check in side.checks.items()] for side in (step.inputs, step.outputs)]
        shape = step.verb, len(step.inputs), len(step.outputs), step.options.batch_size is None
        with unrecorded():
            checks = Hasher(None, attached).digest(kinds, lenient=True) if any(kinds) else ""
        self.digest = _digest(self._code, setup.code if setup else self._code, shape, checks)

    def _take(self) -> tuple[str, _Hasher]:
        step = self._step
        if self._version is not None:
            return _digest(self._version, step.name, *step.inputs, "->", *step.outputs), _Hasher()
        try:
            code, hasher = self._fingerprint()
            self.may_keep_state |= code in _origins
            return _origins.get(code, code), hasher
        except Opaque as error:
            with suppress(Opaque, KeyError):  # Its own calls may have opened a connection.
                code, hasher = self._fingerprint(lenient=True)
                self.may_keep_state = True
                return _origins[code], hasher
            raise SchemaError(
                f"{step} has cache=, but there is no telling when it changes, since it uses {error}. Make that in an "
                "Operator's setup, or pass cache=flowline.Cache(version=1) and change the version with the code."
            ) from error

    def _fingerprint(self, lenient: bool = False) -> tuple[str, _Hasher]:
        hasher = _Hasher({Operator: self._parts_of_operator}, self._attached)
        with unrecorded():
            code = hasher.digest(self._step.unwatched or self._step.func, lenient)
        return _digest(code, sorted(hasher.packages.items())), hasher

    def _parts_of_operator(self, operator: Any) -> Any:
        """The step's own counts as it was before `setup`, whose reads stand for the rest. Any other counts as it is."""
        setup = _setups.get(id(operator)) if operator is self._step.operator else None
        if not (setup and setup.assigned):
            return parts_of(operator)
        return "set up", type(operator), _attributes_before_setup(operator), _slots(operator)

    def set_up(self, run_setup: Callable[[], None]) -> None:
        """Have the operator set up, and note what that does."""
        operator = self._step.operator
        before = _attributes_before_setup(operator)
        with recording() as reads:
            run_setup()
        assigned = {
            name: (before.get(name, _ABSENT), _reference(value))
            for name, value in vars(operator).items()
            if before.get(name, _ABSENT) is not value
        }
        if id(operator) not in _setups:
            weakref.finalize(operator, _setups.pop, id(operator), None)
        _setups[id(operator)] = _Setup(self._code, assigned, reads, Weights(vars(operator)[name] for name in assigned))
        self._watch()
        self.note_own_changes(is_sure=True)

    @property
    def has_users_code(self) -> bool:
        return self._version is not None or bool(self._functions)

    @property
    def can_keep_reads(self) -> bool:
        """Whether its code has a place in which one call could leave what it read for another."""
        return self._version is not None or self._has_memo or self.settings.has_own_state

    @property
    def setup_reads(self) -> Reads | None:
        return setup.reads if (setup := _setups.get(id(self._step.operator))) else None

    def note_own_changes(self, is_sure: bool) -> None:
        """Let the step keep this identity as it is now. Unless it `is_sure` who changed it, only if it has no other."""
        if self._version is not None or not self.settings.are_unchanged():
            return
        try:
            code = self._fingerprint()[0]
            if not is_sure:
                return
        except Opaque:
            try:
                code = self._fingerprint(lenient=True)[0]
            except Opaque:
                return
        if code != self._code:
            if len(_origins) >= _MOST_ORIGINS:
                _origins.clear()
            _origins[code] = self._code

    def _watch(self) -> None:
        operator = self._step.operator if self._version is None else None
        setup = _setups.get(id(operator))
        arrays = [array for reference in self._arrays if (array := reference()) is not None]
        arrays += setup.weights.some() if setup else ()
        self.settings = Settings(self._functions, operator, setup.assigned if setup else (), arrays)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _reference(value: Any) -> Callable[[], Any]:
    """Weak where it can be, so that a `teardown` frees a model."""
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


def _attributes_before_setup(operator: Any) -> dict[str, Any]:
    attributes, setup = dict(vars(operator)), _setups.get(id(operator))
    for name, (before, made) in setup.assigned.items() if setup else ():
        if attributes.get(name) is None or attributes[name] is made():  # None is what a `teardown` leaves.
            attributes[name] = before
    return {name: value for name, value in attributes.items() if value is not _ABSENT}


def _slots(operator: Any) -> Any:
    state = object.__getstate__(operator)
    return state[1] if isinstance(state, tuple) else None
