"""NumPy's own files."""

from __future__ import annotations

import math
import tempfile
import zipfile
from collections.abc import Generator, Mapping
from itertools import islice
from typing import Any, BinaryIO

from flowline import storage
from flowline.io.base import data_node
from flowline.io.errors import DataError, as_data_error, brief
from flowline.io.file import File
from flowline.io.records import is_lazy, items_of

_BATCH_BYTES = 1 << 20


@data_node
class NumPy(File):
    """An array in a `.npy` file, or a dict of arrays in a `.npz` file. Arrays of Python objects are refused.

    >>> NumPy("x.npy").save([[1, 2], [3, 4]])
    >>> NumPy("x.npy").load().shape
    (2, 2)
    """

    def read(self, file: BinaryIO) -> Any:
        import numpy as np

        with as_data_error("Not a whole NumPy file of plain values", ValueError, EOFError, zipfile.BadZipFile):
            if storage.suffix(self._location) != ".npz":
                if file.read(2) == b"PK":
                    raise DataError("It is a zip archive. If it holds named arrays, end its name in .npz.")
                file.seek(0)
                return np.lib.format.read_array(file, allow_pickle=False)
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                named = dict(arrays)
        if others := [name for name, values in named.items() if not isinstance(values, np.ndarray)]:
            raise DataError(f"It is a zip archive of other files than arrays, such as {others[0]!r}.")
        return named

    def write(self, file: BinaryIO, data: Any) -> None:
        import numpy as np

        if storage.suffix(self._location) == ".npz":
            if not isinstance(data, Mapping) or not all(isinstance(name, str) for name in data):
                raise DataError(f"A .npz file holds a dict of named arrays, but got {brief(data)}. Use .npy for one.")
            with zipfile.ZipFile(file, "w") as archive:
                for name, values in data.items():
                    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, _array(values), allow_pickle=False)
        elif is_lazy(data):
            _write_rows(file, data)
        else:
            np.lib.format.write_array(file, _array(data), allow_pickle=False)

    def _rows(self) -> Generator[Any, None, None]:
        import numpy as np

        with self._reading() as file:
            if file.read(8) == np.lib.format.magic(1, 0):
                shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
                if shape and not by_column and not dtype.hasobject and (size := dtype.itemsize * math.prod(shape[1:])):
                    step = max(_BATCH_BYTES // size, 1)
                    for start in range(0, shape[0], step):
                        count = min(step, shape[0] - start)
                        with as_data_error("The file is cut short", TypeError):
                            batch = np.ndarray((count, *shape[1:]), dtype, bytearray(file.read(count * size)))
                        yield from batch
                    return
        yield from super()._rows()


def _array(data: Any) -> Any:
    """Return an array of the same values. NumPy by itself would turn `[1, "a"]` into text."""
    import numpy as np

    with as_data_error("Cannot make one array of this", ValueError):
        array = np.asarray(data)
    if array.dtype.hasobject or np.ma.is_masked(data):
        raise DataError(f"A NumPy file holds no objects or missing values, but got {brief(data)}. Use Parquet.")
    if isinstance(data, list | tuple) and not _of_one_type(data) and array.dtype.kind in "USf":
        given = np.asarray(data, dtype=object)
        if ((given != array.astype(object)) & (given == given)).any():
            raise DataError(f"No one type holds all of {brief(data)} exactly. Convert them, or use Parquet.")
    return array


def _of_one_type(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether these are floats, or arrays of one dtype, so that joining them changes none."""
    import numpy as np

    kinds = set(map(type, items))
    if np.ma.MaskedArray in kinds and any(map(np.ma.is_masked, items)):
        raise DataError("A NumPy file holds no missing values, but got masked arrays. Fill them, or use Parquet.")
    return kinds == {float} or (kinds == {np.ndarray} and len({item.dtype for item in items}) == 1)


def _write_rows(file: BinaryIO, data: Any) -> None:
    """The header comes first and depends on every row, so the rows wait in a temporary file."""
    import numpy as np

    rows = items_of(data, bare=True)
    with tempfile.TemporaryFile() as waiting:
        batches, count, size = 0, 0, 1
        dtype, shape = np.dtype(float), ()
        while batch := list(islice(rows, size)):
            array = _array(batch)
            if batches and (array.shape[1:] != shape or not _alike(array.dtype, dtype)):
                raise DataError(f"Rows of {dtype} {shape} and {array.dtype} {array.shape[1:]} make no one array.")
            dtype, shape = np.result_type(dtype, array.dtype) if batches else array.dtype, array.shape[1:]
            np.save(waiting, array)
            batches, count = batches + 1, count + len(array)
            size = min(max(_BATCH_BYTES // (array[:1].nbytes or 1), 1), 4096)
        header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": (count, *shape)}
        np.lib.format.write_array_header_1_0(file, header)
        waiting.seek(0)
        for _ in range(batches):
            array = np.load(waiting)
            widened = array.astype(dtype, copy=False)
            if array.dtype.kind in "iu" and (widened.astype(array.dtype) != array).any():
                raise DataError("Some rows are integers too large for the floats in others. Convert them.")
            file.write(widened.tobytes())


def _alike(one: Any, other: Any) -> bool:
    return bool(one.kind == other.kind or {one.kind, other.kind} <= set("iufc"))
