"""The spatial shuffle: rows regrouped into partitions of nearby rows, and per-row results brought back in order."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.engine.blocks import MISSING, WEIGHTS, Block
from daskcluster.engine.exchange import Exchange, Outbox
from daskcluster.engine.grid import Region, shape_of
from daskcluster.engine.lazy import from_regions
from daskcluster.engine.memory import local_budget
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import even_sample
from daskcluster.engine.scratch import AnyScratch, MemoryScratch, Scratch
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.splits import Splits, choose_splits, locate

POINT, INDEX = "point", "index"
Place = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Gives rows' points in space, from their values and indices."""

# Partitions of this size stay in the processor's cache. Wide ones are smaller, so that progress shows early.
_ROWS, _VALUES = 2**18, 2**23
_FEWEST_ROWS = 2**13
# Reads number blocks times destinations, so more partitions than this are reached in two rounds.
_ONE_ROUND = 256
_SAMPLED = 512  # rows for each partition, which leaves their sizes within a fifth of the mean
_HEADROOM = 1.4


@dataclass(frozen=True, repr=False)
class Partitions:
    """What tasks see of a shuffle."""

    boxes: np.ndarray
    """`(partitions, 2, d)`: each one's closed part of space. Rows on a shared face may be on either side."""
    exchanges: Sequence[Exchange]
    width: int
    """How many partitions each exchange delivers to."""

    def read(self, partition: int) -> np.ndarray:
        """Records of `POINT`, `INDEX`, `WEIGHTS` if the rows have them, and each extra."""
        return self.exchanges[partition // self.width].receive(partition % self.width)

    def answer(self, topic: str, partition: int, values: np.ndarray) -> None:
        """Leave a value for each record, for `Shuffle.gather`."""
        self.exchanges[partition // self.width].answer(topic, partition % self.width, values)


class Shuffle:
    """Shuffles the rows, in one pass after one for a sample.

    A task on a partition may take `row_bytes` for each row of the largest, and `fixed_bytes`. The caller keeps up
    to `kept_row_bytes` for each row in `scratch`. All of it stays in memory if it fits there.
    """

    def __init__(self, rows: Rows, place: Place, row_bytes: int, fixed_bytes: int, kept_row_bytes: int) -> None:
        self._rows, self._sent_bytes = rows, 8 * rows.n_features + 32
        kept = rows.n_rows * (self._sent_bytes + kept_row_bytes)
        self.in_memory = rows.scheduler.shares_memory and kept <= rows.budget.limit // 2
        self._cargo, self._ledger, self.scratch = self._new_scratch(), self._new_scratch(), self._new_scratch()

        fitting = max(rows.budget.per_task - fixed_bytes, rows.budget.per_task // 4) / row_bytes / _HEADROOM
        splits, boxes = self._splits(place, self._count(max(int(fitting), 1)))
        count = len(boxes)
        width = count if count <= _ONE_ROUND else math.isqrt(count - 1) + 1
        self._relayed = width < count
        self._deliver(place, splits, boxes, width)
        self.sizes = np.concatenate([exchange.sizes for exchange in self.partitions.exchanges])[:count]
        self.task_bytes = int(self.sizes.max()) * row_bytes + fixed_bytes

    def __len__(self) -> int:
        return len(self.sizes)

    def each(self, name: str, function: Callable[..., Any], *args: Any, memory: int = 0, combine: Any = None) -> Any:
        """`function(partition, *args)` for every partition, as `Scheduler.each` runs it."""
        memory += self.task_bytes
        return self._rows.scheduler.each(name, function, range(len(self)), *args, memory=memory, combine=combine)

    def received(self) -> None:
        """Free the records, once no task will `read` them again."""
        self._cargo.close()

    def gather(self, topic: str, dtype: Any, fill: Any = MISSING) -> Any:
        """The answers as a per-row result, as `Rows.map` gives one. A lazy result reads scratch, not the input."""
        rows, dtype = self._rows, np.dtype(dtype)
        if self._relayed:
            self._each_parcel("relay-back", _relay_back, self.partitions.exchanges, topic, dtype)
        # The ledger is deleted with its last reference, which `_first` has.
        args, memory = (self._first, topic, dtype, fill), rows.block_rows * (2 * dtype.itemsize + 16)
        if not (rows.in_memory and rows.scheduler.shares_memory):
            lazy = from_regions(topic, _answers, rows.edges, *args, dtype=dtype, memory=memory)
            return lazy.compute() if rows.in_memory else lazy
        result = np.empty(rows.shape, dtype)
        rows.scheduler.each("restore-order", _fill, list(enumerate(rows.regions)), result, args, memory=memory)
        return result

    def _new_scratch(self) -> AnyScratch:
        return MemoryScratch() if self.in_memory else Scratch()

    def _count(self, fitting: int) -> int:
        n_rows, slots = self._rows.n_rows, self._rows.budget.slots
        size = min(_ROWS, max(_VALUES // self._rows.n_features, _FEWEST_ROWS))
        if not self.in_memory and size * self._rows.n_features < _VALUES:
            size = max(size, -(-n_rows // _ONE_ROUND))
        count = max(-(-n_rows // min(size, fitting)), min(2 * slots, n_rows // _FEWEST_ROWS))
        return count if count < slots else -(-count // slots) * slots

    def _splits(self, place: Place, count: int) -> tuple[Splits, np.ndarray]:
        """They depend on the memory limit, so no answer may depend on them."""
        if count == 1:
            return choose_splits(np.empty((0, 1)), np.empty(0), 1)
        budget, row_bytes = local_budget(), 4 * (8 * self._rows.n_features + 16)
        budget.require(32 * count * row_bytes, f"planning {count:,} partitions")
        drawn = even_sample(self._rows, min(_SAMPLED * count, budget.limit // row_bytes), Draws((0,)).step("splits"))
        count = -(-count * self._rows.tally.count // self._rows.n_rows)
        return choose_splits(place(drawn.values, drawn.indices), drawn.indices, max(min(count, len(drawn)), 1))

    def _deliver(self, place: Place, splits: Splits, boxes: np.ndarray, width: int) -> None:
        rows, groups = self._rows, -(-len(boxes) // width)
        outbox = Outbox("rows", groups if self._relayed else width, self._cargo, self._ledger)
        memory = 2 * rows.block_rows * self._sent_bytes
        sent = rows.collect("shuffle", _send, place, splits, width if self._relayed else 1, outbox, memory=memory)
        dtype, parcel_rows = sent[0][0], max(min(rows.budget.per_task, 2**28) // (4 * self._sent_bytes), 1)
        self._first = Exchange(outbox, dtype, [counts for _, counts in sent], parcel_rows if self._relayed else None)
        exchanges = [self._first]
        if self._relayed:
            first_cargo, self._cargo = self._cargo, self._new_scratch()
            outboxes = [Outbox(f"group{group}", width, self._cargo, self._ledger) for group in range(groups)]
            relayed = self._each_parcel("relay", _relay, outboxes, splits)
            exchanges = [Exchange(box, dtype, counts) for box, counts in zip(outboxes, relayed, strict=True)]
            first_cargo.close()
        self.partitions = Partitions(boxes, exchanges, width)

    def _each_parcel(self, name: str, function: Callable[..., Any], *args: Any) -> list[list]:
        """Over the first round's parcels, with the results by group."""
        sizes = [self._first.parcel_sizes(group) for group in range(len(self._first.sizes))]
        parcels = [(group, parcel, size) for group, run in enumerate(sizes) for parcel, size in enumerate(run)]
        memory = 3 * max(map(max, sizes)) * self._sent_bytes
        results = iter(self._rows.scheduler.each(name, function, parcels, self._first, *args, memory=memory))
        return [[next(results) for _ in run] for run in sizes]


def _send(block: Block, place: Place, splits: Splits, width: int, outbox: Outbox) -> tuple[np.dtype, np.ndarray]:
    indices = block.indices
    columns = {POINT: place(block.values, indices), INDEX: indices, **block.extras}
    if block.given_weights is not None:
        columns[WEIGHTS] = block.given_weights
    records = np.empty(len(block), [(name, column.dtype, column.shape[1:]) for name, column in columns.items()])
    for name, column in columns.items():
        records[name] = column
    destinations = locate(splits, columns[POINT], indices) // width
    places = None if block.valid is None else np.flatnonzero(block.valid)
    return records.dtype, outbox.send(block.number, records, destinations, places)


def _relay(item: tuple[int, int, int], first: Exchange, outboxes: list[Outbox], splits: Splits) -> np.ndarray:
    group, parcel, _ = item
    records, outbox = first.receive(group, parcel), outboxes[group]
    return outbox.send(parcel, records, locate(splits, records[POINT], records[INDEX]) % outbox.n_destinations)


def _relay_back(item: tuple[int, int, int], first: Exchange, seconds: list[Exchange], topic: str, dtype: Any) -> None:
    group, parcel, size = item
    first.answer(topic, group, seconds[group].answers(topic, parcel, np.empty(size, dtype)), parcel)


def _answers(number: int, region: Region, first: Exchange, topic: str, dtype: np.dtype, fill: Any) -> np.ndarray:
    shape = shape_of(region)
    return first.answers(topic, number, np.full(math.prod(shape), fill, dtype)).reshape(shape)


def _fill(block: tuple[int, Region], result: np.ndarray, args: tuple) -> None:
    result[block[1]] = _answers(*block, *args)
