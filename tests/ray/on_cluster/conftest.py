import logging

import pytest
import ray.data

from tests.ray.cluster import Cluster


@pytest.fixture(scope="session", autouse=True)
def cluster():
    with Cluster() as started:
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield started
