"""`read`: a data source as a Ray Data dataset, with the rows and values that it gives a local pipeline."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from more_itertools import divide

from flowline.engine.workers.backends.ray import cluster
from flowline.extras import require
from flowline.io import IO, Files, Parquet, Rows
from flowline.io.errors import located
from flowline.io.exposed import Documents
from flowline.io.names import numbered
from flowline.io.table.node import Table
from flowline.model.options import whole_number
from flowline.ray.applying import in_order
from flowline.ray.blocks import column_of, objects, pa, tables_of, values_in

Piece = Callable[[], Iterable[Any]]

#: A path is small, but stands for much work and perhaps a large result.
_FILES_IN_A_BLOCK = 256


def read(data: IO, *, blocks: int | None = None) -> Any:
    """A lazy Ray Data dataset of the rows of a table, of documents or of `Files`, in order, in about so many `blocks`.

    Parquet is read by all machines at once, so they must all reach its path. The others are read by one task
    on this machine, since a column's type depends on all of its rows.
    """
    source = data.source if isinstance(data, Rows) else data
    if not isinstance(source, Table | Documents):
        raise TypeError(
            f"read takes a data source that holds rows, such as Parquet, CSV, SQL, JSONLines or Files, not {data!r}."
        )
    ray_data, ray = require("ray.data", extra="ray"), cluster.connect()
    count = max(2 * cluster.how_many_fit({}, cluster.machines()), 1)
    options: dict[str, Any] = {}
    if isinstance(source, Files):
        paths = [row["path"] for row in source._documents()]
        count = max(count, -(-len(paths) // _FILES_IN_A_BLOCK))
    count = count if blocks is None else whole_number(blocks, "blocks", "read")
    if isinstance(source, Files):
        pieces: list[Piece] = [partial(_paths, list(part)) for part in divide(min(count, len(paths)) or 1, paths)]
    elif isinstance(source, Parquet):
        from flowline.io.parquet import files as parquet_files

        with located(source.place):
            groups = parquet_files.pieces(source._location, source.types)
        count = max(count, len(groups)) if blocks is None else count
        pieces = [partial(_parquet, source.place, list(part)) for part in divide(min(count, len(groups)) or 1, groups)]
    else:
        pieces = [partial(_table, source) if isinstance(source, Table) else partial(_documents, source)]
        # It takes no CPU, which the driver's machine may not offer.
        options = {"num_cpus": 0, "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}
    datasource = _datasource(ray_data, type(source).__name__, pieces)
    return in_order(ray_data.read_datasource(datasource, override_num_blocks=count, **options))


def _datasource(ray_data: Any, name: str, pieces: Sequence[Piece]) -> Any:
    unknown = ray_data.block.BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None, input_files=None)

    class DataNode(ray_data.Datasource):  # type: ignore[misc]
        def get_name(self) -> str:
            return name

        def estimate_inmemory_data_size(self) -> None:
            return None

        def get_read_tasks(self, parallelism: int, per_task_row_limit: int | None = None, **_: Any) -> list[Any]:
            return [ray_data.ReadTask(piece, unknown, per_task_row_limit=per_task_row_limit) for piece in pieces]

    return DataNode()


def _paths(paths: list[str]) -> list[Any]:
    return [pa.table({"path": column_of(paths)})]


def _parquet(place: str, groups: list[Piece]) -> Iterator[Any]:
    try:
        with located(place):
            for group in groups:
                yield from map(_as_ray_reads_it, group())
    except FileNotFoundError as error:
        error.add_note("Every machine of the cluster must reach a Parquet file: use a shared folder or a URL.")
        raise


def _table(source: Table) -> Iterator[Any]:
    return map(_as_ray_reads_it, source._batches())


def _as_ray_reads_it(batch: Any) -> Any:
    """Ray knows nothing of the marks by which flowline stores arrays and JSON, and would give lists and text."""
    from flowline.io.table.kinds import holds_arrays, is_json
    from flowline.io.table.rows import without_index

    batch = without_index(batch).replace_schema_metadata(None)
    for index, kind in enumerate(batch.schema.types):
        if is_json(kind) or holds_arrays(kind) or pa.types.is_map(kind):
            values = list(values_in(batch[index]))
            column = column_of(values) if holds_arrays(kind) else objects(values)
            batch = batch.set_column(index, batch.column_names[index], column)
    return batch


def _documents(source: Documents) -> Iterator[Any]:
    """A first pass finds the columns, since a key that some documents lack is None there."""
    names = list(dict.fromkeys(key for row in source._documents() for key in _as_record(row)))
    rows = (tuple(map(_as_record(row).get, names)) for row in source._documents())
    return tables_of((row[0] for row in rows) if len(names) == 1 else rows, names, {})


def _as_record(document: Any) -> dict[str, Any]:
    return document if isinstance(document, dict) else {numbered(1)[0]: document}
