import json
from itertools import islice
from pathlib import Path

import pytest

from tests.training.saved_cases import cases, revised_cases

SAVED = json.loads(Path(__file__).with_name("states-v1.json").read_text())


def taken(rows, count):
    return json.loads(json.dumps(list(islice(rows, count))))


@pytest.mark.parametrize("name", SAVED)
def test_a_state_of_version_1_gives_the_rows_that_followed_it_then(name):
    ds, state, following = cases()[name], SAVED[name]["state"], SAVED[name]["next"]
    ds.load_state_dict(state)
    assert taken(ds, 2) == following[:2]
    ds.load_state_dict(ds.state_dict())
    assert taken(ds, 6) == following[2:]


@pytest.mark.parametrize("name", SAVED)
def test_an_unbroken_epoch_still_passes_through_that_state(name):
    ds, state = cases()[name], SAVED[name]["state"]
    ds.set_epoch(state["epoch"])
    rows = iter(ds)
    taken(rows, state["rows"])
    # Where it had no mark, it may have one now.
    same = state.keys() - {"version"} - ({"mark", "skip"} if state["mark"] is None else set())
    assert {name: ds.state_dict()[name] for name in same} == {name: state[name] for name in same}
    assert taken(rows, 8) == SAVED[name]["next"]


@pytest.mark.parametrize("saved", json.loads(Path(__file__).with_name("states-revision-0.json").read_text()))
def test_a_state_of_revision_0_ends_its_epoch_as_it_would_have_then(saved):
    ds = revised_cases()[saved["case"]]
    ds.load_state_dict(saved["state"])
    assert taken(ds, 2) == saved["rest"][:2]
    ds.load_state_dict(ds.state_dict())
    assert taken(ds, 99) == saved["rest"][2:]
    between, following = ds.state_dict(), list(ds)
    assert between["revision"] == 1
    ds = revised_cases()[saved["case"]]
    ds.load_state_dict(between)
    assert list(ds) == following
