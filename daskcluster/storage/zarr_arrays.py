"""A zarr array that each task opens for itself."""

import contextlib
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, StorePath, WrapperStore
from zarrs import ZarrsCodecPipeline

from daskcluster.engine.grid import Edges, Region, regular_edges
from daskcluster.engine.lazy import from_regions
from daskcluster.storage.location import Location

_SHORTEST_RUN_BYTES = 64


class _WholeFrames(WrapperStore):
    """Blosc trusts the length in a frame's header, and would decode whatever memory follows a truncated one."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        stored = await super().get(key, prototype, byte_range)
        if stored is not None and not key.endswith(("zarr.json", ".zarray", ".zattrs", ".zgroup")):
            header = stored[:16].to_bytes()
            if len(header) < 16 or len(stored) < int.from_bytes(header[12:], "little"):
                raise ValueError(f"{key} is truncated")
        return stored


def _suits_zarrs(array: Any) -> bool:
    """zarrs decodes a folder's chunks up to ten times faster than zarr, but is slower to interleave thin ones."""
    if type(array.store) is not LocalStore or array.dtype.kind not in "biuf" or not array.dtype.isnative:
        return False
    if (
        not array.shape
        or array.order != "C"
        or array.chunks[-1] < min(array.shape[-1], _SHORTEST_RUN_BYTES // array.dtype.itemsize)
    ):
        return False
    with warnings.catch_warnings(action="ignore"):  # about codecs that it lacks
        return ZarrsCodecPipeline.from_array_metadata_and_store(array.metadata, array.store).impl is not None


@dataclass(frozen=True, repr=False)
class ZarrArray:
    """A pickled `zarr.Array` reads as zeros where its folder is absent. This fails there instead."""

    place: Any
    """A `Location`, or the caller's own store and the path within it."""
    label: str
    shape: tuple[int, ...]
    dtype: np.dtype
    units: tuple[tuple[int, ...], ...]
    """The shape of a shard, if there are shards, and of a chunk."""
    zarr_format: int
    blosc: bool
    """Whether each stored chunk is one Blosc frame."""
    by_zarrs: bool

    @classmethod
    def of(cls, array: Any, location: Location | None = None) -> "ZarrArray":
        if location is None and type(array.store) is LocalStore:
            location = Location.of(array.store.root / array.path)
        label = str(location) if location else f"the zarr array {array.name!r}"
        units = tuple(unit for unit in (array.shards, array.chunks) if unit is not None)
        place = location or (array.store, array.path)
        blosc = not array.shards and any("blosc" in type(codec).__name__.lower() for codec in array.compressors[-1:])
        zarr_format = array.metadata.zarr_format
        return cls(place, label, array.shape, array.dtype, units, zarr_format, blosc, _suits_zarrs(array))

    @property
    def grains(self) -> list[Edges]:
        return [regular_edges(self.shape, unit) for unit in self.units]

    def read(self, index: tuple[slice | np.ndarray, ...]) -> np.ndarray:
        sliced = all(isinstance(s, slice) for s in index)
        array = self._open(self.by_zarrs and sliced)
        try:
            return np.asarray(array[index] if sliced else array.oindex[index])
        except MemoryError:
            raise
        except Exception as error:  # each codec has its own kind
            raise OSError(f"cannot read {self.label}, which may have a damaged chunk: {error}") from error

    def write(self, region: Region, values: np.ndarray) -> None:
        self._open()  # or a worker that cannot see the array would start a folder of its own
        store = self.place.store(read_only=False)
        zarr.open_array(store, mode="r+", zarr_format=self.zarr_format)[region] = values

    def lazy(self) -> Any:
        """As a Dask array, under a name that no earlier contents of the store have had."""
        if not self.shape or 0 in self.shape:
            return self.read(())
        return from_regions("read-zarr", _read_region, self.grains[0], self, dtype=self.dtype)

    def _open(self, by_zarrs: bool = False) -> Any:
        store, path = (self.place.store(), "") if isinstance(self.place, Location) else self.place
        place, array = StorePath(_WholeFrames(store) if self.blosc else store, path), None
        # Dask cannot carry zarr's own error from a worker, even as the context of ours.
        with contextlib.suppress(FileNotFoundError):
            array = zarr.open_array(place, mode="r", zarr_format=self.zarr_format)
        if array is None:
            raise FileNotFoundError(
                f"a worker cannot see {self.label}: it must stay in place, on storage that every worker "
                "shares (the same mounted path, or a URL)"
            )
        if array.shape != self.shape or not np.can_cast(array.dtype, self.dtype, "equiv"):
            raise OSError(f"{self.label} changed from shape {self.shape} to {array.shape} while it was in use")
        if by_zarrs:  # zarr's setting for this is process-wide, and is the caller's
            pipeline = ZarrsCodecPipeline.from_array_metadata_and_store(array.metadata, store)
            object.__setattr__(array.async_array, "codec_pipeline", pipeline)
        return array


def _read_region(_: int, region: Region, array: ZarrArray) -> np.ndarray:
    return array.read(region)
