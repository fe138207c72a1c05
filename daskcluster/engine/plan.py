"""Choosing blocks from the input's chunks and the memory limit."""

import math
from dataclasses import dataclass
from functools import cached_property

from daskcluster.engine.blocks import FEATURES, Reader
from daskcluster.engine.fields import Band
from daskcluster.engine.grid import Edges, Region, largest_piece, merge_pieces, regions_of, split_pieces
from daskcluster.engine.memory import Budget
from daskcluster.engine.scheduler import Scheduler
from daskcluster.engine.split import DECODE_COPIES, split_band
from daskcluster.kernels.values import working_type

SPARE_ROW_BYTES = 64
"""A pass may use this much for each row, and one float64 copy of the block, without declaring it."""
# Larger reads are slower: they leave the processor's cache and the allocator's free lists.
_READ_BYTES = 16 * 2**20
_LAZY_BYTES = 128 * 2**20
# Data in memory is cut for the threads' sake alone.
_VIEW_BYTES = 64 * 2**20
_SMALLEST_BYTES = 2**20


@dataclass(frozen=True, repr=False)
class Plan:
    reader: Reader
    edges: Edges

    @cached_property
    def regions(self) -> list[Region]:
        return regions_of(self.edges)

    @cached_property
    def block_rows(self) -> int:
        return math.prod(largest_piece(self.edges))

    @cached_property
    def work_bytes(self) -> int:
        """The peak of a pass over a block that is already read."""
        return self.block_rows * _work_row_bytes(self.reader)

    @cached_property
    def peak_bytes(self) -> int:
        """The peak of reading a block and passing over it. A chunk is decoded whole, however little is used."""
        bands = self.reader.bands
        reading = self.block_rows * sum(band.row_bytes for band in bands)
        return max(reading, DECODE_COPIES * max(band.chunk_bytes for band in bands)) + self.work_bytes


def value_bytes(reader: Reader) -> int:
    """What one row's features take in a block."""
    features = reader.fields.get(FEATURES)
    if features is None:
        return 0
    return features.width * (8 if reader.steps else working_type(features.dtype).itemsize)


def _work_row_bytes(reader: Reader) -> int:
    width = reader.fields[FEATURES].width if FEATURES in reader.fields else 0
    return value_bytes(reader) + 8 * width + SPARE_ROW_BYTES


def _row_bytes(reader: Reader) -> int:
    return sum(band.row_bytes for band in reader.bands) + _work_row_bytes(reader)


def plan_blocks(reader: Reader, scheduler: Scheduler) -> Plan:
    """Blocks of whole chunks where chunks are small, and of parts of chunks where they are not."""
    budget = scheduler.budget
    reader = reader.with_bands(lambda band: band.sized())
    _check_shapes(reader)
    row_bytes = _row_bytes(reader)
    reader = reader.with_bands(
        lambda band: split_band(band, scheduler) if _too_large(band, row_bytes, budget) else band
    )
    target, shape = _target_rows(reader, budget, _READ_BYTES), reader.leader.shape
    # The band with the largest chunks decides, so that each of those is decoded once.
    band = max(reader.bands, key=lambda band: (_chunk_rows(band), band.is_lazy))
    if not band.grains:
        return Plan(reader, split_pieces(tuple((0, length) for length in shape), target))
    grains = band.sample_grains
    grain = next((grain for grain in grains if math.prod(largest_piece(grain)) <= target), grains[-1])
    edges = merge_pieces(grain, target)
    # A Dask chunk is in memory already, so it is cut only where it must be, which keeps graphs small.
    return Plan(reader, split_pieces(edges, _target_rows(reader, budget, _LAZY_BYTES)) if band.is_lazy else edges)


def _chunk_rows(band: Band) -> int:
    """How many rows a stored chunk spans."""
    return math.prod(largest_piece(band.sample_grains[-1])) if band.chunk_bytes else 0


def _too_large(band: Band, row_bytes: int, budget: Budget) -> bool:
    if band.array.dtype.kind in "OT":  # text has no raw bytes to put in scratch
        return False
    return _chunk_rows(band) > 1 and _chunk_rows(band) * row_bytes > budget.limit * 0.6


def _target_rows(reader: Reader, budget: Budget, block_bytes: int) -> int:
    n_rows = math.prod(reader.leader.shape)
    size = max(value_bytes(reader), 16)
    fitting = max(budget.per_task // _row_bytes(reader), 1)
    if not all(band.in_memory for band in reader.bands):
        shared = max(-(-n_rows // (2 * budget.slots)), _SMALLEST_BYTES // size)
        return max(min(block_bytes // size, fitting, shared), 1)
    # A power of two that depends on the shape alone: threads share it evenly, and sums keep their order.
    total = n_rows * size
    blocks = max(total / _VIEW_BYTES, min(math.sqrt(total / _SMALLEST_BYTES), 64) * 0.75, 1)
    return min(-(-n_rows // 2 ** math.ceil(math.log2(blocks))), fitting)


def _check_shapes(reader: Reader) -> None:
    first, shape = next(iter(reader.fields)), reader.leader.shape
    if not math.prod(shape):
        raise ValueError(f"{first} has no rows: its samples have shape {shape}")
    for name, source in reader.fields.items():
        for band in source.bands:
            if band.shape != shape:
                raise ValueError(f"{name} has shape {band.shape}, but the samples of {first} have shape {shape}")
