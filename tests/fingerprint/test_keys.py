"""Equal values have equal keys in any process, and no others do."""

import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pytest

from flowline.fingerprint.errors import Opaque
from flowline.fingerprint.keys import value_key


@dataclass
class Box:
    size: int


def values():
    return [
        *(1, 1.0, True, "1", b"1", bytearray(b"1"), None, 0.0, -0.0, "\ud800", Path("1"), date(2020, 1, 2)),
        *([1], (1,), [[1]], [[], 1], [1, []], {1: 2}, {2: 1}, [(1,), (2,)], {"a", "b", "c"}, frozenset("abc")),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, ["ab", "c"], ["a", "bc"], Box(1), Box(2)),
        *(np.float64(1), np.array(1.0), np.ones(1), np.ones(1, "f4"), np.ones((1, 1)), np.ones(0), np.array(["a"])),
        *(np.arange(4).reshape(2, 2), np.arange(4).reshape(2, 2).T, np.zeros((0, 3))),
    ]


def test_values_that_code_can_tell_apart_have_different_keys():
    assert len(set(map(value_key, values()))) == len(values())


def test_another_process_gives_the_same_keys():
    code = f"from {__name__} import *; print(*(value_key(value).hex() for value in values()))"
    options = {"env": os.environ | {"PYTHONHASHSEED": "7"}, "cwd": Path(__file__).parents[2], "text": True}
    assert subprocess.check_output([sys.executable, "-c", code], **options).split() == [
        value_key(value).hex() for value in values()
    ]


def test_sharing_and_memory_layout_are_no_part_of_a_key():
    tags, grid = ["a"], np.arange(6).reshape(2, 3)
    assert value_key({"x": tags, "y": tags}) == value_key({"x": ["a"], "y": ["a"]})
    assert value_key(grid) == value_key(np.asfortranarray(grid))


def test_what_has_no_value_is_refused():
    loop = []
    loop.append(loop)
    for value in (loop, (n for n in [1])):
        with pytest.raises(Opaque):
            value_key([value])
