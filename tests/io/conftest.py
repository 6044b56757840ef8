import os
import uuid

import pytest

from flowline.io import SQL, Mongo


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def _server(variable):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable}, or run under .ci/with-servers")
    return os.environ[variable]


@pytest.fixture
def postgres():
    """The URL of an empty PostgreSQL database."""
    url, name = _server("POSTGRES_URL"), f"test_{uuid.uuid4().hex}"
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield f"{url.rpartition('/')[0]}/{name}"
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.heavy)])
def db(request, tmp_path):
    """An empty database of each kind."""
    return str(tmp_path / "test.db") if request.param == "sqlite" else request.getfixturevalue("postgres")


@pytest.fixture
def table(db):
    return SQL(db, table="t", exposed_type="records")


@pytest.fixture
def collection():
    """A pymongo collection in an empty database."""
    url = _server("MONGO_URL")
    import pymongo

    with pymongo.MongoClient(url) as client:
        database = client[f"test_{uuid.uuid4().hex}"]
        yield database.things
        client.drop_database(database)


@pytest.fixture
def mongo(collection):
    return Mongo(os.environ["MONGO_URL"], collection.database.name, collection.name)


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a CSV file of a few lines one of many blocks."""
    monkeypatch.setattr("flowline.io.csv.cells.BLOCK_BYTES", 24)
