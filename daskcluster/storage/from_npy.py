"""NumPy's .npy files as sources, read by byte ranges."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib import format as npy

from daskcluster.engine.grid import Edges, Region, shape_of
from daskcluster.storage.files import open_file, reopened
from daskcluster.storage.location import Location
from daskcluster.storage.sources import UNNAMED, Source, Variable


@dataclass(frozen=True, repr=False)
class NpyArray:
    location: Location
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    offset: int
    size: int
    grains: Sequence[Edges] = ()

    def read(self, index: tuple[slice | np.ndarray, ...]) -> np.ndarray:
        region = tuple(s if isinstance(s, slice) else slice(0, n) for s, n in zip(index, self.shape, strict=True))
        part = self._read(region[::-1], self.shape[::-1]).T if self.fortran_order else self._read(region, self.shape)
        return part[tuple(slice(None) if isinstance(s, slice) else s for s in index)]

    def _read(self, region: Region, shape: tuple[int, ...]) -> np.ndarray:
        """One read for each contiguous run, which starts at the last axis that `region` cuts."""
        part = np.empty(shape_of(region), self.dtype)
        cut = max((axis for axis, length in enumerate(shape) if part.shape[axis] < length), default=0)
        runs = part.reshape(math.prod(part.shape[:cut]), -1).view(np.uint8)
        starts = itertools.product(*(range(s.start, s.stop) for s in region[:cut]), *([s.start] for s in region[cut:]))
        with reopened(self.location, self.size) as file, self.location.accessing("read"):
            for run, start in zip(runs, starts, strict=True):
                file.seek(self.offset + int(np.ravel_multi_index(start, shape)) * self.dtype.itemsize)
                if file.readinto(run) != len(run):
                    raise OSError("it was cut short while it was in use")
        return part


def from_npy(location: Location) -> Source:
    file = open_file(location)
    if file is None:
        raise FileNotFoundError(f"there is no file at {location}")
    with file:
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, fortran_order, dtype = read_header(file)
        except ValueError as error:
            raise ValueError(f"{location} is not a .npy file: {error}") from None
        offset, size = file.tell(), file.size
    if dtype.hasobject:
        raise ValueError(f"{location} holds pickled objects, which are never loaded: save an array of numbers")
    if size < (needed := offset + math.prod(shape) * dtype.itemsize):
        raise OSError(f"{location} is truncated: shape {shape} needs {needed:,} bytes, and it has {size:,}")
    return Source(str(location), {UNNAMED: Variable(NpyArray(location, shape, dtype, fortran_order, offset, size))})
