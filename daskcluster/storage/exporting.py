"""Labels as a Parquet or CSV table, beside columns of the caller's own."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from daskcluster.engine.fields import Field
from daskcluster.engine.grid import Region, regions_of, row_indices, shape_of, split_pieces
from daskcluster.engine.memory import local_budget
from daskcluster.extras import require
from daskcluster.storage.columns import Cursor, arrow
from daskcluster.storage.converting import as_names, kept_columns, left_out, open_table
from daskcluster.storage.data import Data
from daskcluster.storage.features import listed
from daskcluster.storage.files import check_apart, publishing_file, suffix_of
from daskcluster.storage.frame import Frame
from daskcluster.storage.from_csv import Dialect
from daskcluster.storage.from_parquet import PARQUET_SUFFIXES
from daskcluster.storage.location import Location
from daskcluster.storage.opening import open_labels, per_row_field

_MARK = b"daskcluster"
_CELL_BYTES = 64
_FORMULA = r"^(\s*[=+\-@]|[\t\r\n])"
_NUMBER = r"^\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*$"

Getter = Callable[[Region], Any]
"""A column's values for a region of the samples, flat."""


def export(
    labels: Any,
    path: str | os.PathLike,
    *,
    data: str | os.PathLike | None = None,
    keep: Sequence[str] = (),
    verbatim: bool = False,
    delimiter: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    encoding: str = "utf-8",
    overwrite: bool = False,
    storage_options: dict | None = None,
) -> dict[str, Any]:
    """Write a table with a line for each row: `row`, any coordinates, the kept columns, and `labels`.

    It runs in this process, a batch at a time, and says what was written. The file appears only once it is whole.

    Parameters
    ----------
    labels : the path of a result, or a per-row result
    path : path or URL
        Ending in `.parquet` or `.csv`.
    data : path or URL, optional
        Where the kept columns are: CSV, Parquet, or zarr, with the rows of the fit in the same order.
    keep : sequence of str
        Columns of `data`, copied as they are. Those of a CSV file are copied as text.
    verbatim : bool
        In CSV, text that a spreadsheet would run as a formula gets an apostrophe before it, unless this is true.
        Parquet is always verbatim.
    delimiter, header, skip_rows, encoding
        Of `data`, if it is CSV; see `convert`.
    overwrite : bool
        Replace an earlier output of `export`. Nothing else is ever replaced.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    """
    target, keep = Location.of(path, storage_options), list(dict.fromkeys(as_names(keep)))
    is_parquet = suffix_of(target) in PARQUET_SUFFIXES
    if not is_parquet and suffix_of(target) != ".csv":
        raise ValueError(f"the table's name must end in .parquet or .csv, and {target} does not")
    if bool(keep) != (data is not None) or not isinstance(data, str | os.PathLike | None):
        raise ValueError("give both data= (--data), a path, and keep= (--keep), the columns to copy from it")
    paths = [given for given in (labels, data) if isinstance(given, str | os.PathLike)]
    check_apart(target, *(Location.of(given, storage_options) for given in paths))
    field, frame = open_labels(labels, storage_options)
    getters = {name: getter for name, getter in _coordinates(frame, field.shape).items() if name not in keep}
    source = None
    if data is not None:
        source = open_table(Location.of(data, storage_options), Dialect(delimiter, ".", header, skip_rows, encoding))
        if not source.is_table:
            getters |= {name: _stored_column(Data(source), name, field.shape) for name in keep}
    taken = {*getters, *keep}
    row, label = _unused("row", taken), _unused("labels", taken)
    getters = {row: partial(row_indices, shape=field.shape), **getters, label: partial(_flat, field)}
    batches = _batches(getters, field.shape)
    if source is not None and source.is_table:
        batches = _joined(batches, source.table.batches(kept_columns(source, keep)), field.shape, source.label)
    with publishing_file(target, overwrite, _is_our_parquet if is_parquet else _is_our_csv) as file:
        written = _write_parquet(batches, file) if is_parquet else write_csv(batches, file, verbatim)
    return {"rows": math.prod(field.shape), **written, **(left_out(source) if source else {})}


def _unused(name: str, taken: set[str]) -> str:
    """The caller's columns keep their names, and ours give way."""
    return _unused(f"{name}_", taken) if name in taken else name


def _flat(field: Field, region: Region) -> np.ndarray:
    return field.read(region)[:, 0]


def _coordinates(frame: Frame, shape: tuple[int, ...]) -> dict[str, Getter]:
    """Each dimension's coordinate, or for a map without them, the position along it."""
    dims = frame.names(len(shape))
    getters: dict[str, Getter] = {}
    for axis, dim in enumerate(dims):
        if dim in frame.coords:
            getters[dim] = partial(_coordinate, frame.coords[dim], dims)
        elif len(shape) > 1:
            getters[dim] = partial(_position, axis)
    return getters


def _position(axis: int, region: Region) -> np.ndarray:
    return (np.indices(shape_of(region), sparse=True)[axis] + np.zeros(shape_of(region), int)).ravel() + region[
        axis
    ].start


def _coordinate(coord: Any, dims: tuple[str, ...], region: Region) -> np.ndarray:
    xr = require("xarray", "a store with coordinates")
    part = coord.to_base_variable().isel(dict(zip(dims, region, strict=True)), missing_dims="ignore").compute()
    decoded = xr.decode_cf(xr.Dataset({"values": part}), decode_coords=False)["values"].variable
    return decoded.set_dims(dict(zip(dims, shape_of(region), strict=True))).to_numpy().ravel()


def _stored_column(data: Data, name: str, shape: tuple[int, ...]) -> Getter:
    source = data.source
    if name in source.aside:
        array = source.aside[name].array
        found, getter = array.shape, array.read
    elif name in source.coords or name in source.variables:
        variable = source.coords.get(name, source.variables.get(name))
        spans = [v for v in source.variables.values() if v.dims and set(variable.dims or ()) <= set(v.dims)]
        dims = next((v.dims for v in spans if v.array.shape == shape), None)
        if name in source.coords and dims:
            return partial(_coordinate, variable, dims)
        field = Field.of(variable.data) if name in source.coords else per_row_field(variable, None)
        found, getter = field.shape, partial(_flat, field)
    elif data.has_column(name):
        field = data.per_row(name)
        found, getter = field.shape, partial(_flat, field)
    else:
        names = [n for v in source.variables.values() for n in v.feature_names or ()]
        known = listed(filter(None, [*source.aside, *source.coords, *source.variables, *names]))
        raise ValueError(f"{source.label} has no column {name!r}: it has {known}")
    if found != shape:
        raise ValueError(f"{name!r} of {source.label} has shape {found}, but the labels have {shape}")
    return getter


def _batches(getters: dict[str, Getter], shape: tuple[int, ...]) -> Iterator[Any]:
    """Whole runs of rows, since the first axis is cut first."""
    pa = arrow()
    rows = max(min(local_budget().limit // (2 * _CELL_BYTES * len(getters)), 2**20), 1)
    for region in regions_of(split_pieces(tuple((0, length) for length in shape), rows)):
        yield pa.record_batch([_as_arrow(getter(region)) for getter in getters.values()], names=list(getters))


def _as_arrow(values: np.ndarray) -> Any:
    pa, nulls = arrow(), np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    values = np.ma.getdata(values)
    if values.dtype.kind in "OTU":
        return pa.array(values.astype(object), pa.string(), mask=nulls)
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False), mask=nulls)


def _joined(ours: Iterator[Any], theirs: Iterator[Any], shape: tuple[int, ...], label: str) -> Iterator[Any]:
    """With their columns before our last."""
    pa, cursor, n_rows, seen = arrow(), Cursor(ours), math.prod(shape), 0
    for batch in theirs:
        seen += len(batch)
        for part in cursor.take(len(batch)):
            names, arrays = part.schema.names, part.columns
            yield pa.record_batch(
                [*arrays[:-1], *batch[: len(part)].columns, arrays[-1]], [*names[:-1], *batch.schema.names, names[-1]]
            )
            batch = batch[len(part) :]
    if seen != n_rows:
        raise ValueError(
            f"{label} has {seen:,} rows, but there are {n_rows:,} labels: give the data that was clustered"
        )


def _write_parquet(batches: Iterator[Any], file: Any) -> dict[str, Any]:
    first = next(batches)
    schema = first.schema.with_metadata({_MARK: b"labels"})
    with arrow("parquet").ParquetWriter(file, schema) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)
    return {"columns": schema.names}


def write_csv(batches: Iterator[Any], file: Any, verbatim: bool) -> dict[str, Any]:
    pa, csv, guarded, names = arrow(), arrow("csv"), 0, None
    for batch in batches:
        options = csv.WriteOptions(include_header=names is None)
        names, arrays = batch.schema.names, [_as_cells(*named) for named in zip(batch.schema.names, batch, strict=True)]
        heading = pa.array(names)
        if not verbatim:
            arrays, counts = zip(*map(_as_text, arrays), strict=True)  # type: ignore[assignment]
            heading, guarded = _as_text(heading)[0], guarded + sum(counts)
        csv.write_csv(pa.record_batch(list(arrays), names=heading.to_pylist()), file, options)
    return {"columns": names} | ({"cells_given_an_apostrophe": guarded} if guarded else {})


def _as_cells(name: str, values: Any) -> Any:
    pa = arrow()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_nested(values.type) or "binary" in str(values.type):
        raise ValueError(f"column {name!r} holds {values.type}, which CSV cannot: export to .parquet")
    return values.cast(pa.string()) if "string" in str(values.type) else values


def _as_text(values: Any) -> tuple[Any, int]:
    """With an apostrophe before whatever a spreadsheet would run, and how many got one."""
    pa, pc = arrow(), arrow("compute")
    if values.type != pa.string():
        return values, 0
    runs = pc.and_not(pc.match_substring_regex(values, _FORMULA), pc.match_substring_regex(values, _NUMBER))
    return pc.if_else(runs, pc.binary_join_element_wise("'", values, ""), values), runs.true_count


def _is_our_parquet(file: Any) -> bool:
    try:
        return _MARK in (arrow("parquet").read_schema(file).metadata or {})
    except (arrow().ArrowException, OSError):
        return False


def _is_our_csv(file: Any) -> bool:
    """CSV has no place for a mark, but our first two lines are unlike anyone else's."""
    return re.match(rb'"row_*",(?:"(?:[^"]|"")*",)*"labels_*"\n0,', file.read(2**20)) is not None
