"""CSV, Parquet and .npy files rewritten as zarr, a chunk at a time and in row order."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from zarr.codecs import BloscCodec

from daskcluster.engine import progress
from daskcluster.engine.grid import largest_piece, regions_of, regular_edges, shape_of, split_pieces
from daskcluster.engine.memory import local_budget
from daskcluster.storage.columns import OBJECTS, Column, Cursor, arrow, as_matrix, common_type, number_type
from daskcluster.storage.features import choose_features, listed, numeric_columns
from daskcluster.storage.files import check_apart
from daskcluster.storage.from_csv import CsvTable, Dialect
from daskcluster.storage.from_zarr import CONVERTED, CONVERTED_FEATURES, CONVERTED_NAMES
from daskcluster.storage.location import Location
from daskcluster.storage.opening import from_path, is_csv
from daskcluster.storage.publishing import mark, publishing
from daskcluster.storage.sources import Source

# A block is a few of these, and one is still worth a request to an object store.
_CHUNK_BYTES = 2**22
_CHUNK_ROWS = 2**18
_CHUNK_COPIES = 6


def convert(
    source: str | os.PathLike,
    path: str | os.PathLike,
    *,
    columns: Sequence[str | int] | None = None,
    keep: Sequence[str] = (),
    feature_axis: Any = None,
    dtype: Any = None,
    delimiter: str | None = None,
    decimal: str = ".",
    header: bool | None = None,
    skip_rows: int | None = None,
    encoding: str = "utf-8",
    overwrite: bool = False,
    storage_options: dict | None = None,
) -> dict[str, Any]:
    """Rewrite a CSV, Parquet or `.npy` file as a zarr store that is quick to cluster, and say what was written.

    It runs in this process, holds a few chunks in memory, and keeps the rows' order. The store appears at `path`
    only once it is whole.

    Parameters
    ----------
    source, path : path or URL
    columns : sequence, optional
        The features, in order. By default every column that is not kept, nor an index, nor without a name.
    keep : sequence of str
        Columns to store beside the features, such as ids and weights. They are never features, unless `columns`
        lists them too. `export` copies them, and `sample_weight`, `mask` and `y` can name them.
    feature_axis : int or sequence of int, optional
        Of a `.npy` file with more than two dimensions.
    dtype : {"float16", "float32", "float64"}, optional
        Round the features to this type. By default they keep their own, and text becomes float64.
    delimiter, decimal, header, skip_rows, encoding
        Of a CSV file. The delimiter, the header and any title above it are found unless given.
    overwrite : bool
        Replace an earlier output of `convert`. Nothing else is ever replaced.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    """
    given, target = Location.of(source, storage_options), Location.of(path, storage_options)
    check_apart(target, given)
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise ValueError(f"dtype must be float16, float32 or float64, not {dtype}")
    opened = open_table(given, Dialect(delimiter, decimal, header, skip_rows, encoding))
    columns, keep = None if columns is None else as_names(columns), as_names(keep)
    if opened.is_table and feature_axis is not None:
        raise ValueError(f"{opened.label} is a table, whose features are its columns: leave out feature_axis")
    if keep and not opened.is_table:
        raise ValueError(f"{opened.label} is an array, and has no columns to keep")
    with publishing(target, overwrite, kind=CONVERTED) as (group, _):
        if opened.is_table:
            features, kept = _chosen(opened, columns, keep)
            stored = _copy_table(opened.table, features, kept, dtype, group)
        else:
            stored = _copy_array(opened, feature_axis, columns, dtype, group)
        mark(group, CONVERTED)
    return stored.summary | {"kept": keep} | left_out(opened)


def as_names(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


def open_table(location: Location, dialect: Dialect) -> Source:
    """Any stored input, CSV too, which can only be read through `Source.table`."""
    if is_csv(location):
        table = CsvTable(location, dialect)
        return Source.of_table(table.label, table.columns, list, table.unnamed, table=table)
    if dialect != Dialect():
        raise ValueError(
            f"{location} is not a CSV file: delimiter, decimal, header, skip_rows and encoding are for one"
        )
    return from_path(location)


def left_out(source: Source) -> dict[str, Any]:
    """What reading a CSV file to its end passed over."""
    if not isinstance(table := source.table, CsvTable):
        return {}
    found = {"titles_left_out": table.titles, "blank_rows_left_out": table.blank_rows}
    return {name: value for name, value in found.items() if value}


def kept_columns(source: Source, names: Sequence[str]) -> list[Column]:
    known = {**source.aside, **source.variables}
    if absent := [name for name in names if name not in known]:
        raise ValueError(f"{source.label} has no column {absent[0]!r}: it has {listed(known)}")
    return [known[name] for name in dict.fromkeys(names)]


def _chosen(source: Source, columns: list[str] | None, keep: list[str]) -> tuple[list[Column], list[Column]]:
    kept = kept_columns(source, keep)
    names = [name for name in source.variables if name not in keep] if columns is None else columns
    if isinstance(source.table, CsvTable):
        numbers = {name: Column(name, np.dtype(np.float64)) for name in source.table.names}
        source = replace(source, variables=numbers, aside={})
    return numeric_columns(source, names), kept


def _chunk_rows(width: int, dtype: np.dtype) -> int:
    budget, row_bytes = local_budget(), width * dtype.itemsize
    budget.require(_CHUNK_COPIES * row_bytes, "converting one row")
    return max(min(min(_CHUNK_BYTES, budget.limit // _CHUNK_COPIES) // row_bytes, _CHUNK_ROWS), 1)


def _create(group: Any, name: str, shape: tuple, chunks: tuple, dtype: Any, **options: Any) -> Any:
    codec = BloscCodec(cname="lz4", shuffle="shuffle")
    fill_value = np.nan if np.dtype(dtype).kind == "f" else None  # so that a lost chunk is not read as zeros
    return group.create_array(
        name, shape=shape, chunks=chunks, dtype=dtype, compressors=codec, fill_value=fill_value, **options
    )


class _Features:
    """The array of features, with the samples' axes first."""

    def __init__(self, group: Any, shape: tuple, chunks: tuple, dtype: Any, names: Sequence[str] | None) -> None:
        dims = ["row"] if len(shape) == 2 else [f"dim_{axis}" for axis in range(len(shape) - 1)]
        options = {"dimension_names": [*dims, "feature"], "attributes": {CONVERTED_NAMES: names and list(names)}}
        self.array = _create(group, CONVERTED_FEATURES, shape, chunks, dtype, **options)
        self._names, self._missing = names, 0

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """`values` are rows that are about to be written."""
        with np.errstate(over="ignore"):
            rounded = values.astype(self.array.dtype, copy=False)
        finite = np.isfinite(rounded)
        if not finite.all():
            if len(lost := values[np.isfinite(values) & ~finite]):
                raise ValueError(f"the value {lost[0]:g} is too large for {rounded.dtype}: choose a wider dtype")
            self._missing += int(np.count_nonzero(~finite.all(axis=1)))
        return rounded

    @property
    def summary(self) -> dict[str, Any]:
        *samples, width = self.array.shape
        return {
            "rows": math.prod(samples),
            "features": list(self._names) if self._names else width,
            "dtype": str(self.array.dtype),
            "chunks": list(self.array.chunks),
            "rows_with_missing_values": self._missing,
        }


def _copy_array(source: Source, feature_axis: Any, columns: list[str] | None, dtype: Any, group: Any) -> _Features:
    chosen = choose_features(source, feature_axis, columns, None)
    field = chosen.field
    if not math.prod(field.shape):
        raise ValueError(f"{source.label} has no rows")
    dtype = np.dtype(dtype or field.dtype).newbyteorder("=")
    rows = _chunk_rows(sum(band.stored_width for band in field.bands), field.dtype)
    chunk = largest_piece(split_pieces(tuple((0, length) for length in field.shape), rows))
    stored = _Features(group, (*field.shape, field.width), (*chunk, field.width), dtype, chosen.names)
    regions = regions_of(regular_edges(field.shape, chunk))
    for region in _shown(regions, len(regions)):
        stored.array[region] = stored.rounded(field.read(region)).reshape(*shape_of(region), field.width)
    return stored


def _shown(items: Any, total: int | None) -> Iterator[Any]:
    if not progress.is_shown() or total is None:
        yield from items
        return
    with progress.bar("convert", total, brief=True) as advance:
        for item in items:
            yield item
            advance()


def _copy_table(table: Any, features: list[Column], kept: list[Column], dtype: Any, group: Any) -> _Features:
    names = [name for column in features for name in column.feature_names]
    step = _chunk_rows(len(names), common_type(features))
    stored = _Features(group, (0, len(names)), (step, len(names)), dtype or common_type(features), names)
    cursor, n_rows = Cursor(table.batches(features)), getattr(table, "n_rows", None)
    chunks = iter(lambda: list(cursor.take(step)), [])
    for batches in _shown(chunks, n_rows and -(-n_rows // step)):
        stored.array.append(stored.rounded(as_matrix(batches, features, step, stored.array.shape[0])))
    if not stored.array.shape[0]:
        raise ValueError(f"{table.label} has no rows")
    if kept:
        _copy_kept(table, kept, stored.array.shape[0], group.create_group("obs"))
    return stored


def _copy_kept(table: Any, kept: list[Column], n_rows: int, group: Any) -> None:
    """Each as AnnData stores a column that may have nulls. Numbers keep their type, and the rest become text."""
    pa, step = arrow(), min(n_rows, 2**16)
    kinds = _stored_types(table, kept)
    arrays = []
    for number, column in enumerate(kept):
        is_plain = re.fullmatch("[a-z][a-z0-9_]{0,99}", column.name)  # a name from a file is no safe path
        attributes = {"encoding-type": "nullable", "column": column.name}
        node = group.create_group(column.name if is_plain else f"_{number}", attributes=attributes)
        dtype = number_type(kinds[column.name], False)
        values = _create(node, "values", (n_rows,), (step,), str if dtype == OBJECTS else dtype)
        arrays.append((values, _create(node, "mask", (n_rows,), (step,), bool)))
    cursor = Cursor(table.batches(kept))
    for start in range(0, n_rows, step):
        rows = pa.Table.from_batches(list(cursor.take(step)))
        for column, (values, nulls) in zip(kept, arrays, strict=True):
            cells = rows.column(column.name).cast(kinds[column.name])
            nulls[start : start + step] = cells.is_null().to_numpy()
            if cells.null_count:
                cells = cells.fill_null(pa.scalar("" if cells.type == pa.string() else 0).cast(cells.type))
            values[start : start + step] = cells.to_numpy()


def _stored_types(table: Any, kept: list[Column]) -> dict[str, Any]:
    pa = arrow()
    if isinstance(table, CsvTable):
        whole = kept
        for batch in table.batches(kept):
            if not (whole := [column for column in whole if _is_whole(batch.column(column.name))]):
                break
        return {column.name: pa.int64() if column in whole else pa.string() for column in kept}
    kinds = {}
    for column in kept:
        kind = table.schema.field(column.name).type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if pa.types.is_nested(kind) or "binary" in str(kind):
            raise ValueError(f"column {column.name!r} holds {kind}, which cannot be kept: export it from the Parquet")
        kinds[column.name] = pa.string() if number_type(kind, False) == OBJECTS or pa.types.is_decimal(kind) else kind
    return kinds


def _is_whole(text: Any) -> bool:
    """Whether integers would give back the very same text, which `007` and `+1` would not."""
    pc = arrow("compute")
    return bool(
        pc.all(pc.match_substring_regex(text, "^(0|-?[1-9][0-9]{0,17})$").fill_null(False), min_count=0).as_py()
    )
