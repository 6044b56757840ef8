"""Documents in a MongoDB collection."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import field
from typing import Any

from flowline.extras import require
from flowline.io.base import data_node, digest_of
from flowline.io.errors import as_data_error, located
from flowline.io.exposed import Documents
from flowline.io.names import as_names
from flowline.io.records import cells_by_name, one_or_many
from flowline.storage import URL


@data_node
class Mongo(Documents):
    """A collection, as a list of dicts. A document that was saved without an `_id` loads without one."""

    url: str | URL = field(compare=False)
    database: str
    collection: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(url=URL(self.url))

    @property
    def place(self) -> str:
        return f"{re.sub(r'(?<!/)(/(?!/)|[?]).*', '', str(self.url))}/{self.database}#{self.collection}"

    def is_durable(self) -> bool:
        return True

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        pymongo = require("pymongo", extra="mongo")
        import bson

        url = URL(self.url)
        with (
            located(self.place),
            url.discreet(),
            as_data_error("MongoDB", pymongo.errors.PyMongoError, bson.errors.BSONError),
            pymongo.MongoClient(url.reveal(), uuidRepresentation="standard") as client,
        ):
            yield client[self.database][self.collection]

    def _documents(self, names: Sequence[str] = ()) -> Generator[dict[str, Any], None, None]:
        with self._connected() as collection:
            from flowline.io.mongo.changes import loaded

            # Only the named fields cross the network, unless they may go by other spellings.
            exact = names and set(names) <= set(collection.find_one() or ())
            with collection.find(projection=list(names) if exact else None, batch_size=2000) as cursor:
                for document in cursor:
                    yield loaded(document, with_id="_id" in names)

    def __flowline_rows__(self, names: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
        if self.exposed_type == "values":
            return super().__flowline_rows__(names)
        return cells_by_name(lambda: self._documents(names), names, self.place)

    def fingerprint(self) -> str | None:
        """A digest of the documents, all of which are read for it."""
        with self._connected() as collection:
            if not collection.database.list_collection_names(filter={"name": self.collection}):
                return None
        return digest_of(self._documents())

    def save(self, data: Any) -> None:
        """Replace the documents at once. The collection keeps its indexes and options."""
        with self._changing() as change:
            change.replace(data)

    def append(self, data: Any) -> None:
        with self._changing() as change:
            change.append(one_or_many(data))

    def upsert(self, data: Any, key: str | Sequence[str]) -> None:
        """Set the given fields of the documents that have these keys, and add the other documents."""
        with self._changing() as change:
            change.upsert(one_or_many(data), as_names(key))

    @contextmanager
    def _changing(self) -> Iterator[Any]:
        with self._connected() as collection:
            from flowline.io.mongo.changes import Change

            with closing(Change(collection)) as change:
                yield change
