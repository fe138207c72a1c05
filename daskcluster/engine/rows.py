"""The rows of a data set, and passes over them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

from daskcluster.engine.blocks import FEATURES, MISSING, WEIGHTS, Block, Reader
from daskcluster.engine.fields import Field
from daskcluster.engine.grid import Edges, Region, split_pieces
from daskcluster.engine.lazy import lazy_array
from daskcluster.engine.memory import Budget, Spare
from daskcluster.engine.plan import Plan, plan_blocks, value_bytes
from daskcluster.engine.scheduler import Graph, Job, Scheduler, add_tree, graph_of, literal, unique
from daskcluster.kernels.values import working_type

T = TypeVar("T")

_HELD_SHARE = 0.5
_LONGEST_RUN, _LONGEST_LOCAL_RUN = 16, 4
_RESULT_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Tally:
    """The rows that take part."""

    count: int
    weight: float


class Rows:
    """Rows in blocks. A pass reads, checks and visits each block in one task.

    A pass's function takes a `Block` and the pass's arguments. It may run twice and on any worker, so it changes
    none of them. Beyond `plan.SPARE_ROW_BYTES` a row and one float64 copy of the block, it declares what it
    allocates as `memory`. Rows that are all in this process's memory stay here, on its threads.
    """

    def __init__(self, reader: Reader) -> None:
        self.scheduler = Scheduler(local=all(band.in_memory for band in reader.bands))
        self._plan = plan_blocks(reader, self.scheduler)
        self._held: list | None = None
        self._held_bytes = 0
        self._tally: list[Tally] = []

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None = None) -> "Rows":
        """Rows of a 2-D array in memory, such as a sample."""
        fields = {FEATURES: Field.of(values, (1,))}
        return cls(Reader(fields if weights is None else fields | {WEIGHTS: Field.of(weights)}))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the samples, and so of per-row results."""
        return self._plan.reader.leader.shape

    @property
    def n_rows(self) -> int:
        """Skipped rows included."""
        return math.prod(self.shape)

    @property
    def n_features(self) -> int:
        return self._plan.reader.fields[FEATURES].width

    @property
    def dtype(self) -> np.dtype:
        """Of the stored features as a block has them, before any `transformed` step."""
        return working_type(self._plan.reader.fields[FEATURES].dtype)

    @property
    def row_bytes(self) -> int:
        """What one row's values take in a block."""
        return value_bytes(self._plan.reader)

    @property
    def weighted(self) -> bool:
        return WEIGHTS in self._plan.reader.fields

    @property
    def in_memory(self) -> bool:
        """Whether the input is in this process's memory, so that per-row results are too."""
        return self._plan.reader.leader.in_memory

    @property
    def is_held(self) -> bool:
        return self._held is not None

    @property
    def budget(self) -> Budget:
        return self.scheduler.budget

    @property
    def edges(self) -> Edges:
        return self._plan.edges

    @property
    def regions(self) -> list[Region]:
        """Each block's part of the samples, by `Block.number`."""
        return self._plan.regions

    @property
    def block_rows(self) -> int:
        """The most rows that a block has."""
        return self._plan.block_rows

    @property
    def tally(self) -> Tally:
        """Free after any pass, and a pass of its own before."""
        if not self._tally:
            self.reduce("count-rows", len, max)
        return self._tally[0]

    def transformed(self, step: Callable[[np.ndarray], np.ndarray]) -> "Rows":
        """The same rows, with `step` applied to each block's values as it is read."""
        reader = self._plan.reader
        rows = Rows(replace(reader, steps=(*reader.steps, step)))
        rows._tally = self._tally
        return rows

    def joined(self, **extras: Field) -> "Rows":
        """The same rows, whose blocks also have these `extras`. The blocks may be cut differently."""
        rows = Rows(replace(self._plan.reader, fields={**self._plan.reader.fields, **extras}))
        rows._tally = self._tally
        return rows

    @contextmanager
    def held(self, memo_row_bytes: int = 0, memo_block_bytes: int = 0) -> Iterator["Rows"]:
        """Keep the blocks in memory between passes, if they fit along with what passes put in `Block.memo`."""
        reader, budget = self._plan.reader, self.budget
        extras = sum(8 * source.width for name, source in reader.fields.items() if name != FEATURES)
        row_bytes = (0 if self._are_views() else self.row_bytes) + extras + memo_row_bytes
        size = (self.n_rows * row_bytes + len(self.regions) * memo_block_bytes) // budget.processes
        if self.is_held or size > budget.limit * _HELD_SHARE or size + self._plan.peak_bytes > budget.limit:
            yield self
            return
        job = Job(_keep, (), self._plan.peak_bytes, budget.limit - size)
        if self._is_direct():
            self._held = [job(self._read_here())]
        else:
            graph, keys = self._graph("load", job, self._runs())
            self._held = self.scheduler.hold("load", graph, keys, brief=self.in_memory)
        self._held_bytes = size
        try:
            yield self
        finally:
            self._held, self._held_bytes = None, 0

    def reduce(
        self, name: str, function: Callable[..., T], combine: Callable[[T, T], T], *args: Any, memory: int = 0
    ) -> T:
        """One pass: `function(block, *args)` for every block, combined in the blocks' order by a tree.

        `combine` returns a new value. `memory` includes a few partial results, if those are large.
        """
        merge = partial(_merge, combine)
        job = self._job(name, _fold, (function, merge, args), memory)
        if self._is_direct():
            result, tally = job(self._held[0] if self._held else self._read_here())
        else:
            graph, keys = self._held_graph(name, job) if self._held else self._graph(name, job, self._runs())
            total = add_tree(graph, keys, merge)
            brief = self.is_held or self.in_memory
            [(result, tally)] = self.scheduler.compute(name, graph, [total], keys, brief=brief)
        self._tally[:] = [tally]
        if not tally.count:
            raise ValueError(f"all {self.n_rows} rows are masked or missing, so none is left to use")
        if not tally.weight:
            raise ValueError(f"sample_weight is zero for all {tally.count} rows: some weight must be non-zero")
        return result

    def collect(self, name: str, function: Callable[..., T], *args: Any, memory: int = 0) -> list[T]:
        """One pass: the list of `function(block, *args)`, by `Block.number`."""
        return self.reduce(name, _listed, list.__add__, function, args, memory=memory)

    def map(
        self,
        name: str,
        function: Callable[..., np.ndarray],
        *args: Any,
        dtype: Any = np.int32,
        width: int | None = None,
        fill: Any = MISSING,
        memory: int = 0,
    ) -> Any:
        """A per-row result in the samples' shape, with a last axis if `width` is given, and `fill` where skipped.

        It is a NumPy array for input in memory, and otherwise a Dask array that reads the input again, unless it
        finds its blocks in a `Spare`. A result with a `width` may use smaller blocks than passes do, and then
        `Block.number` differs.
        """
        tail, dtype = (() if width is None else (width,)), np.dtype(dtype)
        plan, row_bytes = self._plan, 2 * (width or 1) * max(dtype.itemsize, 8)
        if width is not None:
            fitting = max(min(self.budget.per_task, 2 * _RESULT_BYTES) // row_bytes, 1)
            plan = Plan(plan.reader, split_pieces(plan.edges, fitting))
        memory += plan.block_rows * row_bytes
        visit, alone = partial(_expand, function, dtype, fill), [[n] for n in range(len(plan.regions))]
        from_held = self.is_held and width is None and self.scheduler.shares_memory

        def now() -> np.ndarray:
            result = np.empty(self.shape + tail, dtype)
            job = self._job(name, _fill, (result, visit, args), memory)
            if self._is_direct() and len(plan.regions) == 1:
                job(self._held[0] if self._held and from_held else self._read_here())
            else:
                runs = _runs_of(len(alone), self.budget.slots, _LONGEST_LOCAL_RUN)
                graph, keys = self._held_graph(name, job) if from_held else self._graph(name, job, runs, plan)
                self.scheduler.compute(name, graph, keys, keys, brief=True)
            return result

        if self.in_memory and self.scheduler.shares_memory:
            return now()
        self.budget.require(memory + plan.peak_bytes, f"the step '{name}'")
        job = Job(_only, (visit, args), memory + plan.peak_bytes, self.budget.limit)
        # A Dask array's chunks would be computed again in any case.
        saves_a_read = from_held and not self._has_lazy_input()
        spare = Spare(now() if saves_a_read and self.n_rows * dtype.itemsize <= self.budget.limit // 8 else None)
        graph, keys = self._graph(name, job, alone, plan, partial(_recall_or_read, spare))
        lazy = lazy_array(name, graph, keys, plan.edges, tail, dtype)
        return lazy.compute() if self.in_memory else lazy

    def _job(self, name: str, function: Callable[..., Any], args: tuple, memory: int) -> Job:
        memory += self._plan.work_bytes if self.is_held else self._plan.peak_bytes
        self.budget.require(memory, f"the step '{name}'")
        return Job(function, args, memory, self.budget.limit - self._held_bytes)

    def _are_views(self) -> bool:
        """Whether blocks can share the caller's memory."""
        reader = self._plan.reader
        band, *others = reader.leader.bands
        plain = not (others or reader.steps or reader.skip_missing or band.decode or band.columns)
        return (
            plain
            and band.in_memory
            and band.feature_axes == (band.array.ndim - 1,)
            and band.array.flags.c_contiguous
            and band.array.dtype == self.dtype
            and set(reader.fields) <= {FEATURES, WEIGHTS}
        )

    def _has_lazy_input(self) -> bool:
        return any(band.is_lazy for band in self._plan.reader.bands)

    def _is_direct(self) -> bool:
        """One block in this process needs no scheduler."""
        return len(self.regions) == 1 and all(band.in_memory for band in self._plan.reader.bands)

    def _read_here(self) -> Iterator[Block]:
        yield self._plan.reader.read(0, self.regions[0])

    def _runs(self) -> list[Sequence[int]]:
        """The blocks of each task. Blocks from a Dask array go alone, since a task's inputs arrive together."""
        longest = 1 if self._has_lazy_input() else _LONGEST_RUN
        return _runs_of(len(self.regions), self.budget.slots, longest, turns=4)

    def _graph(
        self, name: str, job: Job, runs: Sequence[Sequence[int]], plan: Plan | None = None, read: Any = None
    ) -> tuple[Graph, list]:
        """A task for each run of blocks, which reads them one by one for `job`."""
        plan = plan or self._plan
        bands, token, shared = plan.reader.bands, unique(name), unique("arguments")
        graph: Graph = {shared: DataNode(shared, (job, plan.reader.with_bands(lambda band: band.for_tasks())))}
        for array in {band.array.name: band.array for band in bands if band.is_lazy}.values():
            graph |= graph_of(array)
        keys = [(token, i) for i in range(len(runs))]
        for key, run in zip(keys, runs, strict=True):
            regions = [(number, plan.regions[number]) for number in run]
            delivered = List(*(List(*(band.argument(region) for band in bands)) for _, region in regions))
            graph[key] = Task(key, read or _read_for, TaskRef(shared), literal(regions), delivered)
        return graph, keys

    def _held_graph(self, name: str, job: Job) -> tuple[Graph, list]:
        assert self._held
        token, shared = unique(name), unique("arguments")
        graph: Graph = {shared: DataNode(shared, job)}
        keys = [(token, i) for i in range(len(self._held))]
        for key, run in zip(keys, self._held, strict=True):
            graph[key] = Task(key, Job.__call__, TaskRef(shared), self.scheduler.refer(run))
        return graph, keys


def _runs_of(count: int, slots: int, longest: int, turns: int = 1) -> list[Sequence[int]]:
    """Even runs of blocks: the same number for each slot, and at least `turns` if there are enough."""
    tasks = min(count, slots * max(turns, -(-count // (longest * slots))))
    return [range(count * task // tasks, count * (task + 1) // tasks) for task in range(tasks)]


def _read_for(shared: tuple[Job, Reader], regions: list[tuple[int, Region]], delivered: list) -> Any:
    job, reader = shared
    return job(reader.read(*place, parts) for place, parts in zip(regions, delivered, strict=True))


def _recall_or_read(spare: Spare, shared: tuple, regions: list[tuple[int, Region]], delivered: list) -> np.ndarray:
    [(_, region)], whole = regions, spare.array
    return _read_for(shared, regions, delivered) if whole is None else whole[region].copy()


def _keep(blocks: Iterator[Block]) -> list[Block]:
    return [replace(block, memo={}) for block in blocks]


def _fold(blocks: Iterator[Block], function: Callable, merge: Callable, args: tuple) -> tuple[Any, Tally]:
    total = None
    for block in blocks:
        part = function(block, *args), Tally(len(block), block.weight)
        total = part if total is None else merge(total, part)
        del block  # before the next is read
    assert total is not None
    return total


def _merge(combine: Callable, a: tuple[Any, Tally], b: tuple[Any, Tally]) -> tuple[Any, Tally]:
    return combine(a[0], b[0]), Tally(a[1].count + b[1].count, a[1].weight + b[1].weight)


def _listed(block: Block, function: Callable, args: tuple) -> list:
    return [function(block, *args)]


def _expand(function: Callable, dtype: np.dtype, fill: Any, block: Block, args: tuple) -> np.ndarray:
    return block.expand(function(block, *args).astype(dtype, copy=False), fill)


def _only(blocks: Iterator[Block], visit: Callable, args: tuple) -> np.ndarray:
    return visit(next(blocks), args)


def _fill(blocks: Iterator[Block], result: np.ndarray, visit: Callable, args: tuple) -> None:
    for block in blocks:
        result[block.region] = visit(block, args)
