"""Chunks too large to make a block, decoded once into scratch, where any run of their rows can be read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.fields import Band, StoredArray, Streamed, assemble
from daskcluster.engine.grid import Edges, Region, overlaps, regions_of, shape_of, split_pieces
from daskcluster.engine.scheduler import Scheduler
from daskcluster.engine.scratch import Scratch

DECODE_COPIES = 3
"""A chunk is held as stored, as decoded, and as returned."""


@dataclass(frozen=True, repr=False)
class _SplitArray:
    """One raw object for each chunk, with `row_axis` first."""

    shape: tuple[int, ...]
    dtype: np.dtype
    edges: Edges
    row_axis: int
    scratch: Scratch
    grains: Sequence[Edges] = ()

    def save(self, region: Region, source: StoredArray) -> None:
        position, _, _ = next(overlaps(self.edges, region))
        self.scratch.write(_name(position), np.moveaxis(source.read(region), self.row_axis, 0))

    def save_in_turn(self, chunk: Region, source: Streamed) -> None:
        positions = [position for position, _, _ in overlaps(self.edges, chunk)]
        regions = [
            tuple(slice(axis[i], axis[i + 1]) for axis, i in zip(self.edges, at, strict=True)) for at in positions
        ]
        for position, part in zip(positions, source.read_in_turn(regions), strict=True):
            self.scratch.write(_name(position), part)

    def read(self, index: tuple[slice | np.ndarray, ...]) -> np.ndarray:
        region = tuple(s if isinstance(s, slice) else slice(s.min(), s.max() + 1) for s in index)
        parts = ((self._part(at, inside), place) for at, inside, place in overlaps(self.edges, region))
        picked = tuple(slice(None) if isinstance(s, slice) else s - s.min() for s in index)
        return assemble(region, self.dtype, parts)[picked]

    def _part(self, position: tuple[int, ...], inside: Region) -> np.ndarray:
        lengths = [axis[piece + 1] - axis[piece] for axis, piece in zip(self.edges, position, strict=True)]
        del lengths[self.row_axis]
        rows, stride = inside[self.row_axis], math.prod(lengths)
        (count,) = shape_of((rows,))
        flat = self.scratch.read(_name(position), self.dtype, count * stride, rows.start * stride * self.dtype.itemsize)
        part = np.moveaxis(flat.reshape(count, *lengths), 0, self.row_axis)
        return part[(*inside[: self.row_axis], slice(None), *inside[self.row_axis + 1 :])]


def _name(position: tuple[int, ...]) -> str:
    return ".".join(map(str, position))


def split_band(band: Band, scheduler: Scheduler) -> Band:
    """The same band, read from scratch."""
    chunks = edges = band.grains[-1]
    piece_bytes, row_bytes = band.chunk_bytes, band.stored_width * band.array.dtype.itemsize
    if isinstance(band.array, Streamed):  # its chunks need not fit, since they decode a part at a time
        piece_bytes = min(scheduler.budget.per_task // DECODE_COPIES, 2**24)
        edges = split_pieces(chunks[:1], piece_bytes // row_bytes) + chunks[1:]
    memory = DECODE_COPIES * piece_bytes
    scheduler.budget.require(memory, "decoding one stored chunk", "store the data in smaller chunks")
    split = _SplitArray(band.array.shape, band.array.dtype, edges, band.sample_axes[0], Scratch())
    save = split.save_in_turn if isinstance(band.array, Streamed) else split.save
    scheduler.each("split-chunks", save, regions_of(chunks), band.array, memory=memory)
    return replace(band, array=split)
