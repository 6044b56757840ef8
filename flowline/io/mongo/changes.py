"""Changes a collection all or nothing, also on a server that has no transactions.

Documents go to a draft collection first. One command on the server then swaps it in or merges it, and runs
to its end even if this process dies. A merge that the collection's rules stop midway is undone.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from itertools import count
from typing import Any
from uuid import UUID

from more_itertools import chunked, constrained_batches

from flowline.extras import require
from flowline.io.errors import DataError, brief
from flowline.io.names import listed
from flowline.io.plain import builtin_base, simplifier
from flowline.io.records import items_of
from flowline.model.run_group import saving

pymongo = require("pymongo", extra="mongo")
bson = require("bson", extra="mongo")

# Three of the bytes that are random in other ids. They tell the ids that flowline added from those in the data.
_MARK = b"flo"
_BATCH = 20_000


def loaded(document: dict[str, Any], *, with_id: bool) -> dict[str, Any]:
    identifier = document.get("_id")
    if not with_id and isinstance(identifier, bson.ObjectId) and identifier.binary[4:7] == _MARK:
        del document["_id"]
    return document


class Change:
    def __init__(self, collection: Any) -> None:
        self._collection, self._options = collection, collection.codec_options
        stem = f"flowline.draft.{os.urandom(8).hex()}"
        self._draft, self._originals = (collection.database[f"{stem}.{name}"] for name in ("new", "old"))
        self._numbers = count(int.from_bytes(os.urandom(5)) // 2)
        self._started = int(time.time()).to_bytes(4)
        self._merging = False
        self._plain = simplifier(self._scalar)

    def close(self) -> None:
        if not self._merging:  # After Ctrl-C the server merges on, and needs the draft to finish.
            with suppress(pymongo.errors.PyMongoError):
                self._draft.drop()
                self._originals.drop()

    def replace(self, data: Any) -> None:
        database = self._collection.database
        database.create_collection(self._draft.name, **self._collection.options())
        if indexes := [index for index in self._collection.list_indexes() if index["name"] != "_id_"]:
            database.command("createIndexes", self._draft.name, indexes=indexes)
        for _, encoded in self._batches(data):
            self._draft.insert_many(encoded)
        self._draft.rename(self._collection.name, dropTarget=True)

    def append(self, data: Any) -> None:
        for documents, encoded in self._batches(data):
            self._refuse_taken_ids(documents)
            self._draft.insert_many(encoded)
        self._commit(when_matched="fail")

    def upsert(self, data: Any, key: Sequence[str]) -> None:
        if odd := [name for name in key if "." in name or name.startswith("$")]:
            raise DataError(f"A key is a field at the top of the documents, which {odd[0]!r} is not.")
        if key != ["_id"]:
            self._draft.create_index([(name, 1) for name in key])
        for documents, encoded in self._batches(data):
            changes: dict[Any, dict[str, Any]] = {}
            for given, raw in zip(documents, encoded, strict=True):
                # From the bytes, since a generator may have changed a list in the document after it gave it.
                document = bson.decode(raw.raw, self._options)
                if "_id" not in given:
                    del document["_id"]
                if (identity := _key_of(document, key)) is None:
                    raise DataError(f"The document {brief(document)} has no plain value for its key, {listed(key)}.")
                changes[identity] = changes.get(identity, {}) | document
            query = {name: {"$in": [change[name] for change in changes.values()]} for name in key}
            drafted, stored = (
                {bson.encode({"_id": d["_id"]}): d for d in collection.find(query) if _key_of(d, key) in changes}
                for collection in (self._draft, self._collection)
            )
            if first_seen := [document for identifier, document in stored.items() if identifier not in drafted]:
                self._originals.insert_many(first_seen)
            updated = [
                _updated(old, changes[_key_of(old, key)], identifier in drafted)
                for identifier, old in (stored | drafted).items()
            ]
            known = {_key_of(document, key) for document in updated}
            added = [change for identity, change in changes.items() if identity not in known]
            self._refuse_taken_ids(added)
            if drafted:
                self._draft.delete_many({"_id": {"$in": [document["_id"] for document in drafted.values()]}})
            self._draft.insert_many([*updated, *map(self._identified, added)])
        self._commit(when_matched="merge")

    def _commit(self, when_matched: str) -> None:
        self._merging = True
        try:
            self._draft.aggregate([{"$merge": {"into": self._collection.name, "whenMatched": when_matched}}])
        except pymongo.errors.OperationFailure:
            for batch in chunked((document["_id"] for document in self._draft.find(projection=["_id"])), _BATCH):
                among = {"$in": batch}
                self._collection.delete_many({"_id": among | {"$nin": self._originals.distinct("_id", {"_id": among})}})
            self._originals.aggregate([{"$merge": {"into": self._collection.name, "whenMatched": "replace"}}])
            self._merging = False
            raise
        self._merging = False

    def _refuse_taken_ids(self, documents: Sequence[dict[str, Any]]) -> None:
        given = [document["_id"] for document in documents if "_id" in document]
        if given and (taken := self._collection.find_one({"_id": {"$in": given}}, ["_id"])):
            raise DataError(
                f'A document with the _id {taken["_id"]!r} exists already. To update it, upsert with key="_id".'
            )

    def _identified(self, document: dict[str, Any]) -> dict[str, Any]:
        return {"_id": bson.ObjectId(self._started + _MARK + next(self._numbers).to_bytes(5)), **document}

    def _batches(self, data: Any) -> Iterator[tuple[Sequence[dict[str, Any]], Sequence[Any]]]:
        """Yield documents, and the same with ids as BSON: encoding one is the only way to learn its size."""
        with saving(data):  # An incomplete run raises here, before the draft is committed.
            pairs = map(self._document, items_of(data))
            for batch in constrained_batches(pairs, 4 << 20, _BATCH, lambda pair: len(pair[1].raw), strict=False):
                documents, encoded = zip(*batch, strict=True)
                yield documents, encoded

    def _document(self, row: Any) -> tuple[dict[str, Any], Any]:
        try:
            if not isinstance(document := self._plain(row), dict):
                raise DataError(f"A document is a dict, but got {brief(row)}.")
            encoded = bson.encode(self._identified(document), codec_options=self._options)
        except (OverflowError, UnicodeError) as error:
            raise DataError(f"Cannot save {brief(row)}: {error}") from error
        except RecursionError:
            raise DataError("Cannot save a document: it is nested too deeply, or holds itself.") from None
        return dict(document), bson.raw_bson.RawBSONDocument(encoded)

    def _scalar(self, value: Any) -> Any:
        if isinstance(value, datetime):
            if value.microsecond % 1000 or getattr(value, "nanosecond", 0):
                raise DataError(f"MongoDB keeps times to the millisecond, so {value} would change. Round it first.")
            if (value.tzinfo is not None) != self._options.tz_aware:
                raise DataError(
                    f"{value} would not load back so. Times have a zone if the URL has tz_aware=true, else none."
                )
            return value
        if isinstance(value, date | Decimal):
            fix = "a datetime" if isinstance(value, date) else "a bson.Decimal128"
            raise DataError(f"MongoDB would not give {brief(value)} back as it is. Make it {fix} or a str.")
        if isinstance(value, bytes | UUID) or type(value).__module__.startswith("bson."):
            return value
        return builtin_base(value, "MongoDB")


def _key_of(document: dict[str, Any], key: Sequence[str]) -> tuple[Any, ...] | None:
    """Return what is equal for documents of one key. A dict is no key: a query would take it for an operator."""
    values = [document.get(name) for name in key]
    if not all(isinstance(value, str | int | float | bytes | datetime | UUID | bson.ObjectId) for value in values):
        return None
    return tuple((value, isinstance(value, bool)) for value in values)


def _updated(old: dict[str, Any], change: dict[str, Any], drafted: bool) -> dict[str, Any]:
    """Return only the fields to set, so that the merge leaves what others write to the rest meanwhile."""
    if change.get("_id", old["_id"]) != old["_id"]:
        raise DataError(f"An upsert cannot change the _id {old['_id']!r} to {change['_id']!r}.")
    return (old if drafted else {"_id": old["_id"]}) | change
