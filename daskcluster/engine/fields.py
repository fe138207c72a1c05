"""Arrays with something for every row (features, weights, labels), and how a block of each is read."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import dask.array as da
import numpy as np
from dask.task_spec import List, TaskRef

from daskcluster.engine.grid import Edges, Region, edges_of, largest_piece, overlaps, shape_of
from daskcluster.engine.scheduler import literal

_TILE_BYTES = 2**18


class StoredArray(Protocol):
    """An array that a task reads for itself. It must pickle small, and fail where it cannot see its data."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def grains(self) -> Sequence[Edges]:
        """The units that can be read without waste, coarsest first; none if any region can."""

    def read(self, index: tuple[slice | np.ndarray, ...]) -> np.ndarray:
        """A slice of every axis, or of all but one, which has a list of positions."""


@runtime_checkable
class Streamed(Protocol):
    """A `StoredArray` whose chunks can be decoded a part at a time, from their start."""

    def read_in_turn(self, regions: Sequence[Region]) -> Iterator[np.ndarray]:
        """Regions that follow each other along the first axis."""


def assemble(region: Region, dtype: np.dtype, parts: Iterable[tuple[np.ndarray, Region]]) -> np.ndarray:
    """Put parts in their places. A part that fills the region is not copied."""
    whole = None
    for part, place in parts:
        if part.shape == shape_of(region):
            return part
        if whole is None:
            whole = np.empty(shape_of(region), dtype)
        whole[place] = part
    assert whole is not None
    return whole


@dataclass(frozen=True, repr=False)
class _Delivered:
    """Stands, in a task, for an array whose parts arrive as the task's arguments."""

    shape: tuple[int, ...]
    dtype: np.dtype
    edges: Edges | None


@dataclass(frozen=True, eq=False, repr=False)
class Band:
    """One array's share of a field. The axes that are not `feature_axes` are the samples."""

    array: Any
    """A NumPy array, a Dask array or a `StoredArray`."""
    feature_axes: tuple[int, ...] = ()
    columns: tuple[int, ...] | None = None
    """Positions among the flattened features, in the order wanted."""
    decode: Callable[[np.ndarray], np.ndarray] | None = None
    sample_order: tuple[int, ...] | None = None
    """The sample axes, where their order is not the array's."""

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.array, da.Array)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.array, np.ndarray)

    @property
    def sample_axes(self) -> tuple[int, ...]:
        axes = self.sample_order or range(len(self.array.shape))
        return tuple(axis for axis in axes if axis not in self.feature_axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the samples."""
        return tuple(self.array.shape[axis] for axis in self.sample_axes)

    @property
    def stored_width(self) -> int:
        return math.prod(self.array.shape[axis] for axis in self.feature_axes)

    @property
    def width(self) -> int:
        return self.stored_width if self.columns is None else len(self.columns)

    @cached_property
    def dtype(self) -> np.dtype:
        """After decoding."""
        return self.decode(np.zeros((1, 1), self.array.dtype)).dtype if self.decode else self.array.dtype

    @cached_property
    def grains(self) -> Sequence[Edges]:
        if self.is_lazy:
            return [edges_of(self.array.chunks)]
        return [] if self.in_memory else self.array.grains

    @cached_property
    def sample_grains(self) -> list[Edges]:
        return [tuple(grain[axis] for axis in self.sample_axes) for grain in self.grains]

    @cached_property
    def chunk_bytes(self) -> int:
        """What decoding the smallest stored unit yields. A Dask array's chunks are its owner's affair."""
        if self.is_lazy or not self.grains:
            return 0
        return math.prod(largest_piece(self.grains[-1])) * self.array.dtype.itemsize

    @property
    def row_bytes(self) -> int:
        """What reading takes for each row: the bytes as stored, as decoded, and in their place."""
        picked = len(self.feature_axes) == 1 and not self.is_lazy and bool(self.in_memory or self.grains)
        width = self.stored_width if self.columns is None or not picked else self.width
        if self.columns is not None and picked and self.grains:  # a chunk is decoded whole
            chunk_width = largest_piece(self.grains[-1])[self.feature_axes[0]]
            width = min(self.stored_width, width * chunk_width)
        stored = width * self.array.dtype.itemsize * (1 if self.in_memory or self.is_lazy else 3)
        return stored + (2 * self.width * self.dtype.itemsize if self.decode else 0)

    def sized(self) -> "Band":
        """With unknown chunk sizes computed, leaving the caller's array as it is."""
        if self.is_lazy and math.isnan(self.array.size):
            return replace(self, array=self.array.copy().compute_chunk_sizes())
        return self

    def for_tasks(self) -> "Band":
        """Without the data or the graph, for which `argument` stands in."""
        if not (self.is_lazy or self.in_memory):
            return self
        edges = self.grains[0] if self.is_lazy else None
        return replace(self, array=_Delivered(self.array.shape, self.array.dtype, edges))

    def argument(self, region: Region) -> Any:
        """What a task needs for `region`, as Dask's graph states it."""
        if self.is_lazy:
            pieces = overlaps(self.grains[0], self._index(region))
            return List(*(TaskRef((self.array.name, *position)) for position, _, _ in pieces))
        return literal(self.array[self._index(region)]) if self.in_memory else None

    def read(self, region: Region, delivered: Any = None) -> np.ndarray:
        """The region's samples as `(rows, width)`."""
        index, columns = self._index(region), self.columns
        if self.in_memory:
            part = self.array[index]
        elif self.is_lazy:  # on the client
            part = dense(self.array[index].compute())
        elif isinstance(self.array, _Delivered):
            part = delivered if self.array.edges is None else self._join(index, delivered)
        elif columns is not None and len(self.feature_axes) == 1:
            picked = [np.array(columns) if axis in self.feature_axes else s for axis, s in enumerate(index)]
            part, columns = self.array.read(tuple(picked)), None
        else:
            part = dense(self.array.read(index))
        rows = part.transpose(self.sample_axes + self.feature_axes).reshape(math.prod(shape_of(region)), -1)
        if columns is not None:
            rows = rows[:, list(columns)]
        return self.decode(rows) if self.decode else rows

    def _index(self, region: Region) -> Region:
        spans = dict(zip(self.sample_axes, region, strict=True))
        return tuple(spans.get(axis, slice(0, length)) for axis, length in enumerate(self.array.shape))

    def _join(self, index: Region, chunks: list) -> np.ndarray:
        pieces = zip(chunks, overlaps(self.array.edges, index), strict=True)
        parts = ((dense(chunk)[inside], place) for chunk, (_, inside, place) in pieces)
        return assemble(index, self.array.dtype, parts)


def dense(array: Any) -> np.ndarray:
    """A plain array, with NaN where a masked array is masked, or None if it is not of numbers."""
    if np.ma.is_masked(array):
        if array.dtype.kind not in "biufc":
            return np.where(array.mask, np.array(None), array.data.astype(object))
        return array.astype(np.result_type(array.dtype, np.float32)).filled(np.nan)
    return np.asarray(array)


@dataclass(frozen=True, eq=False, repr=False)
class Field:
    """Bands over the same samples, side by side."""

    bands: tuple[Band, ...]

    @classmethod
    def of(cls, array: Any, feature_axes: tuple[int, ...] = ()) -> "Field":
        return cls((Band(array, feature_axes),))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.bands[0].shape

    @property
    def width(self) -> int:
        return sum(band.width for band in self.bands)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(band.dtype for band in self.bands))

    @property
    def in_memory(self) -> bool:
        return all(band.in_memory for band in self.bands)

    def with_bands(self, change: Callable[[Band], Band]) -> "Field":
        return Field(tuple(map(change, self.bands)))

    def read(self, region: Region, delivered: Sequence | None = None) -> np.ndarray:
        parts = [
            band.read(region, given)
            for band, given in zip(self.bands, delivered or [None] * len(self.bands), strict=True)
        ]
        return parts[0] if len(parts) == 1 else _side_by_side(parts)


def _side_by_side(parts: Sequence[np.ndarray]) -> np.ndarray:
    """A tile at a time: whole columns would each sweep the result through the cache."""
    width = sum(part.shape[1] for part in parts)
    rows = np.empty((len(parts[0]), width), np.result_type(*{part.dtype for part in parts}))
    step = max(_TILE_BYTES // (width * rows.itemsize), 512)
    for start in range(0, len(rows), step):
        np.concatenate([part[start : start + step] for part in parts], axis=1, out=rows[start : start + step])
    return rows
