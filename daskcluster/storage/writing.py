"""Arrays of any kind written into a new group, the lazy ones together in one computation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from zarr.codecs import BloscCodec

from daskcluster.engine.blocks import MISSING
from daskcluster.engine.grid import Region
from daskcluster.engine.lazy import evenly_chunked, write_arrays
from daskcluster.storage.location import Location
from daskcluster.storage.publishing import tidy_if_discarded
from daskcluster.storage.zarr_arrays import ZarrArray

_SMALL_BYTES = 2**23


def plain(result: Any) -> Any:
    """The NumPy or Dask array inside a result, which may be a DataArray or a Series."""
    if hasattr(result, "to_dask_array"):
        return result.to_dask_array()
    if hasattr(result, "coords"):
        return result.data
    return result if hasattr(result, "__dask_graph__") else np.asarray(result)


class ArrayWriter:
    """Call `add` for each array, and then `finish`."""

    def __init__(self, group: Any, location: Location) -> None:
        self._group, self._location = group, location
        self._pending: dict[bool, list[tuple[Any, Callable]]] = {True: [], False: []}

    def add(self, path: str, array: Any, dims: tuple[str, ...] | None = None, attrs: dict | None = None) -> None:
        in_memory = isinstance(array, np.ndarray)
        small = in_memory and array.nbytes <= _SMALL_BYTES
        array = array if small else evenly_chunked(array)
        stored = self._group.create_array(
            path,
            shape=array.shape,
            chunks=tuple(max(length, 1) for length in (array.shape if small else array.chunksize)),
            dtype=str if array.dtype.kind in "OU" else array.dtype,
            # Never zero, or a lost chunk would read as cluster 0.
            fill_value={"i": MISSING, "f": np.nan}.get(array.dtype.kind),
            compressors=BloscCodec(cname="lz4", shuffle="shuffle"),
            dimension_names=dims,
            attributes=attrs,
            config={"write_empty_chunks": True},
        )
        if small:
            stored[...] = array
        else:
            write = partial(_write, ZarrArray.of(stored, self._location / path), self._location)
            self._pending[in_memory].append((array, write))

    def finish(self) -> None:
        for in_memory, targets in self._pending.items():
            if targets:
                write_arrays("write", targets, local=in_memory)


def _write(array: ZarrArray, draft: Location, region: Region, values: np.ndarray) -> None:
    try:
        array.write(region, values)
    finally:
        tidy_if_discarded(draft)
