from dataclasses import replace
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

from flowline.io import DataError, Mongo
from tests.io.support import records

pytestmark = pytest.mark.heavy
DOCUMENTS = [{"k": 1, "tags": ["a", {"b": None}], "at": datetime(2024, 1, 31, 1, 2, 3, 4000)}, {"k": 2, "raw": b"\0"}]


@pytest.fixture(autouse=True)
def _no_draft_is_left(collection):
    yield
    assert set(collection.database.list_collection_names()) <= {collection.name}


def test_documents_load_back_equal_with_only_their_own_ids(mongo, collection):
    assert mongo.fingerprint() is None
    mongo.save(DOCUMENTS)
    first = mongo.fingerprint()
    foreign = {"_id": collection.insert_one({"k": 3}).inserted_id, "k": 3}
    mongo.append({"_id": "mine", "k": np.int64(4)})
    mongo.save(mongo.rows())
    assert records(mongo) == [*DOCUMENTS, foreign, {"_id": "mine", "k": 4}]
    assert mongo.fingerprint() != first
    mongo.save(DOCUMENTS)
    assert mongo.fingerprint() == first
    mongo.save([])
    assert records(mongo) == []


def test_documents_can_be_a_table(mongo):
    mongo.save(pd.DataFrame({"a": pd.array([2**53 + 1, None], "Int64"), "b": ["x", "y"]}))
    assert replace(mongo, exposed_type="pandas").load()["a"].tolist() == [2**53 + 1, pd.NA]
    assert [row[0] for row in mongo.__flowline_rows__(("b", "_id"))] == ["x", "y"]


def test_a_replaced_collection_keeps_its_indexes_and_rules(mongo, collection):
    collection.database.create_collection(collection.name, validator={"k": {"$lt": 100}})
    collection.create_index("k", unique=True)
    mongo.save(DOCUMENTS)
    for bad in ([{"k": 5}, {"k": 5}], [{"k": 100}]):
        with pytest.raises(DataError):
            mongo.save(bad)
    assert records(mongo) == DOCUMENTS


def test_upsert_sets_the_given_fields_and_adds_new_keys(mongo, monkeypatch):
    monkeypatch.setattr("flowline.io.mongo.changes._BATCH", 2)
    mongo.save(DOCUMENTS)
    mongo.upsert([{"k": 2, "a": 1}, {"k": 3, "a": 1}, {"k": 3, "b": 2}, {"k": 2, "a": 5}, {"k": True}], key="k")
    assert records(mongo) == [DOCUMENTS[0], DOCUMENTS[1] | {"a": 5}, {"k": 3, "a": 1, "b": 2}, {"k": True}]


def test_a_change_that_a_rule_stops_midway_is_undone(mongo, collection):
    collection.create_index("name", unique=True)
    mongo.save(before := [{"k": 1, "name": "Ann"}, {"k": 2, "name": "Bob"}])
    changes = [{"k": 1, "name": "Ada", "new": True}, {"k": 3, "name": "Eve"}, {"k": 4, "name": "Bob"}]
    for change in (mongo.append, lambda data: mongo.upsert(data, key="k")):
        with pytest.raises(DataError, match="duplicate"):
            change(changes)
        assert records(mongo) == before


def test_an_id_that_is_taken_overwrites_nothing(mongo):
    mongo.save(before := [{"_id": 1, "k": "old"}])
    for change in (mongo.append, lambda data: mongo.upsert(data, key="k")):
        with pytest.raises(DataError, match="exists already"):
            change({"_id": 1, "k": "new"})
    assert records(mongo) == before
    mongo.upsert({"_id": 1, "k": "new"}, key="_id")
    assert records(mongo) == [{"_id": 1, "k": "new"}]


@pytest.mark.parametrize("key", [None, {"$ne": 0}])
def test_a_key_is_a_plain_value_and_never_an_operator(mongo, key):
    mongo.save(DOCUMENTS)
    with pytest.raises(DataError, match="no plain value"):
        mongo.upsert({"k": key, "x": 1}, key="k")
    assert records(mongo) == DOCUMENTS


@pytest.mark.parametrize(
    "value",
    [datetime(2024, 1, 1, microsecond=1), datetime(2024, 1, 1, tzinfo=UTC), date(2024, 1, 1), 2**64, {1}],
    ids=str,
)
def test_a_value_that_would_change_is_refused_and_the_old_documents_stay(mongo, value):
    mongo.save(DOCUMENTS)
    with pytest.raises(DataError):
        mongo.save([{"v": 1}, {"v": value}])
    assert records(mongo) == DOCUMENTS


def test_times_keep_a_zone_if_the_url_asks(mongo):
    zoned = Mongo(f"{mongo.url}/?tz_aware=true", mongo.database, mongo.collection)
    zoned.save(documents := [{"at": datetime(2024, 1, 1, tzinfo=UTC)}])
    assert (records(zoned), zoned.place) == (documents, mongo.place)
