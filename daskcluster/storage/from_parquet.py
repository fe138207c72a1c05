"""Parquet files and folders as sources. Rows are in the files' natural order: part.2 before part.10."""

import itertools
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import unquote

import numpy as np

from daskcluster.engine.grid import Edges, Region, edges_of, overlaps
from daskcluster.storage.columns import (
    OBJECTS,
    Column,
    Cursor,
    arrow,
    as_matrix,
    check_distinct,
    common_type,
    holds_embeddings,
    number_type,
)
from daskcluster.storage.files import reopened, suffix_of
from daskcluster.storage.location import Location
from daskcluster.storage.sources import Source, Variable

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
# A batch stays in the processor's cache while its columns are turned into rows.
_BATCH_VALUES = 2**19
_PAGE_BYTES = 2**16
_REQUEST_BYTES = 2**21
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, repr=False)
class _File:
    location: Location = field(compare=False)
    size: int
    partition: dict[str, str] = field(compare=False)
    """From folders named like `country=FR`."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """New at each opening, so that no footer is remembered from an earlier file of this name."""

    @contextmanager
    def open(self, footer: Any = None) -> Iterator[Any]:
        with reopened(self.location, self.size) as file:
            # A buffer at a time, so that a large row group is never whole in memory.
            source, buffer = (self.location.url, _PAGE_BYTES) if self.location.is_local else (file, _REQUEST_BYTES)
            with (
                self.location.accessing("read"),
                arrow("parquet").ParquetFile(
                    source, metadata=footer, buffer_size=buffer, pre_buffer=False, page_checksum_verification=True
                ) as opened,
            ):
                yield opened


@lru_cache(maxsize=4)
def _footer(file: _File) -> Any:
    with file.open() as opened:
        return opened.metadata


@dataclass(frozen=True, repr=False)
class ParquetTable:
    label: str
    schema: Any
    """Types that hold every file's values."""
    groups: tuple[tuple[_File, int], ...]
    """Each row group that has rows: its file, and its number there."""
    edges: Edges

    @property
    def names(self) -> list[str]:
        return list(self.schema.names)

    @property
    def n_rows(self) -> int:
        return self.edges[0][-1]

    def batches(self, columns: Sequence[Column], rows: slice | None = None) -> Iterator[Any]:
        pa, names = arrow(), list(dict.fromkeys(column.name for column in columns))
        schema = pa.schema([pa.field(name, self.schema.field(name).type) for name in names])
        size = min(max(_BATCH_VALUES // sum(column.width for column in columns), 2 * len(names), 64), 2**16)
        for (group,), (inside,), _ in overlaps(self.edges, (rows or slice(0, self.n_rows),)):
            file, number = self.groups[group]
            stored, start = [name for name in names if name not in file.partition], 0
            with file.open(_footer(file)) as opened:
                if absent := set(stored) - set(opened.schema_arrow.names):
                    raise ValueError(f"it lacks the column {min(absent)!r}, which other files have")
                for batch in opened.iter_batches(size, [number], stored, use_threads=False):
                    part = batch[max(inside.start - start, 0) : inside.stop - start]
                    if len(part):
                        yield part if part.schema == schema else _completed(part, schema, file.partition)
                    if (start := start + len(batch)) >= inside.stop:
                        break


def _completed(batch: Any, schema: Any, partition: dict[str, str]) -> Any:
    pa, arrays = arrow(), []
    for name, kind in zip(schema.names, schema.types, strict=True):
        if name in partition:
            value = None if partition[name] == _NO_PARTITION else partition[name]
            arrays.append(pa.repeat(pa.scalar(value, kind), len(batch)))
        else:
            arrays.append(batch.column(name).cast(kind))
    return pa.record_batch(arrays, schema=schema)


@dataclass(frozen=True, repr=False)
class ParquetArray:
    """Some columns of a table, side by side."""

    table: ParquetTable
    columns: tuple[Column, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.table.n_rows, sum(column.width for column in self.columns)

    @cached_property
    def dtype(self) -> np.dtype:
        return common_type(self.columns)

    @property
    def grains(self) -> list[Edges]:
        return [(self.table.edges[0], (0, self.shape[1]))]

    def read(self, index: tuple[Any, ...]) -> np.ndarray:
        return next(self.read_in_turn([index]))

    def read_in_turn(self, regions: Sequence[Region]) -> Iterator[np.ndarray]:
        cursor = Cursor(self.table.batches(self.columns, slice(regions[0][0].start, regions[-1][0].stop)))
        for rows, features in regions:
            count = rows.stop - rows.start
            matrix = as_matrix(cursor.take(count), self.columns, count, rows.start)
            if len(matrix) < count:
                raise OSError(f"{self.table.label} has fewer rows than its metadata says")
            yield matrix[:, features]


def parquet_files(location: Location) -> list[_File]:
    """The file at `location`, those that its `*` matches, or those in the folder, if that is a Parquet folder."""
    files, root = location.files()
    files.invalidate_cache()
    if files.isfile(root):
        return [_File(location, files.size(root), {})] if suffix_of(location) in PARQUET_SUFFIXES else []
    if "*" in root and not files.exists(root):
        found = files.glob(root, detail=True)
        while "*" in root:
            root, location = os.path.dirname(root), location.parent
    else:
        found = files.find(root, detail=True)
    sizes = {name.removeprefix(root).lstrip("/"): info["size"] for name, info in found.items()}
    # Writers leave _SUCCESS, _metadata and checksums beside the data. Some give the data no suffix.
    shown = [name for name in sizes if not re.search(r"(^|/)[._][^=/]*(/|$)", name) and not name.endswith("/")]
    names = [name for name in shown if name.lower().endswith(PARQUET_SUFFIXES)]
    if names or suffix_of(location) in PARQUET_SUFFIXES:
        names += [name for name in shown if not os.path.splitext(name)[1] and found[f"{root}/{name}"]["type"] == "file"]
    return [_File(location / name, _size(location / name, sizes[name]), _partition(name)) for name in _natural(names)]


def _size(location: Location, listed: int) -> int:
    """A listing gives a symbolic link's own size."""
    return os.path.getsize(location.url) if location.is_local else listed


def _natural(names: list[str]) -> list[str]:
    def key(name: str) -> tuple[list, str]:
        return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]+)", name))], name

    return sorted(names, key=key)


def _partition(name: str) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    return {unquote(key): unquote(value) for key, equals, value in pairs if equals}


def from_parquet(location: Location, files: list[_File]) -> Source:
    """It reads each file's footer, and the first list of a column whose type gives no length."""
    pa, label = arrow(), str(location)
    schemas, groups, lengths, with_nulls, index = [], [], [], set(), set()
    for file in files:
        footer = _footer(file)
        schema = footer.schema.to_arrow_schema()
        check_distinct(schema.names, str(file.location))
        file = replace(file, partition={key: v for key, v in file.partition.items() if key not in schema.names})
        index |= {name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)}
        index |= set(file.partition)
        schemas.append(pa.schema([*schema, *(pa.field(key, pa.string()) for key in file.partition)]))
        with_nulls |= _integers_with_nulls(footer)
        for number in range(footer.num_row_groups):
            if count := footer.row_group(number).num_rows:
                groups.append((file, number))
                lengths.append(count)
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"the files of {label} disagree about a column: {error}") from None
    table = ParquetTable(label, schema, tuple(groups), edges_of([lengths or [0]]))
    columns = {item.name: _described(table, item, item.name in with_nulls) for item in schema}

    def gather(chosen: Sequence[Column]) -> list[Variable]:
        return [Variable(ParquetArray(table, tuple(chosen)), feature_axes=(1,))]

    return Source.of_table(label, columns, gather, aside=index, table=table)


def _integers_with_nulls(footer: Any) -> set[str]:
    """Or for which the footer does not say."""
    found = set()
    leaves = [footer.schema.column(i) for i in range(footer.num_columns)]
    nullable = [i for i, leaf in enumerate(leaves) if leaf.max_definition_level and leaf.physical_type[0] in "IB"]
    for group, i in itertools.product(map(footer.row_group, range(footer.num_row_groups)), nullable):
        statistics = group.column(i).statistics
        if statistics is None or not statistics.has_null_count or statistics.null_count:
            found |= {leaves[i].path, leaves[i].path.rpartition(".list.")[0]}
    return found


def _described(table: ParquetTable, item: Any, has_nulls: bool) -> Column:
    if not holds_embeddings(item.type):
        return Column(item.name, number_type(item.type, has_nulls))
    length = getattr(item.type, "list_size", None)
    if length is None:
        batches = table.batches([Column(item.name, OBJECTS, _BATCH_VALUES)])
        lengths = (n for batch in batches for n in batch.column(0).value_lengths().to_pylist())
        length = next(filter(None, lengths), None)
    return Column(item.name, number_type(item.type.value_type, has_nulls) if length else OBJECTS, length or None)
