import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def samples():
    """The folder of public sample files, which is kept outside the project."""
    if not os.environ.get("SAMPLES"):
        pytest.skip("set SAMPLES to the folder of public sample files")
    return Path(os.environ["SAMPLES"]).resolve()


@pytest.fixture(params=[pytest.param(3, id="a third"), pytest.param(1, id="all", marks=pytest.mark.heavy)])
def some_of(request):
    """Thins out the seeds of a random test: the quick suite runs a third of them, and the heavy suite all."""
    return lambda seeds: seeds[:: request.param]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "samples" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.samples)
