"""What a tree is built over: rows, micro-clusters, or the objects of a precomputed matrix."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskcluster.engine.blocks import Block
from daskcluster.engine.memory import Budget
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import all_rows
from daskcluster.engine.scheduler import Scheduler
from daskcluster.hierarchy.summaries import Quantizer
from daskcluster.kernels.distances import Distance
from daskcluster.kernels.kdtree import build_tree
from daskcluster.kernels.means import Means
from daskcluster.kernels.norms import JACCARD
from daskcluster.kernels.triangle import put_rows, row_start
from daskcluster.kernels.values import as_rows, unit_rows

_STRIP = 2**18  # distances measured at a time
_SPARE_BYTES = 2**24  # strips in progress, and the linkage's own arrays


@dataclass(frozen=True, eq=False, repr=False)
class Leaves:
    """Either `points` under a `distance`, or a `given` triangle."""

    weights: np.ndarray
    """All positive."""
    find: Callable[[Block], np.ndarray]
    """The leaf of each of a block's rows."""
    indices: np.ndarray | None = None
    """The row that each leaf is, unless they are micro-clusters."""
    points: np.ndarray | None = None
    distance: Distance | None = None
    given: np.ndarray | None = None
    quantizer: Quantizer | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The matrix of distances between two sets of leaves that have none in common."""
        if self.points is None or self.distance is None:
            return self.looked_up(a[:, None], b)
        return self.distance.between(self.points[a], self.points[b])

    def looked_up(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        assert self.given is not None
        return self.given[row_start(np.maximum(a, b)) + np.minimum(a, b)]

    def by_place(self) -> tuple[np.ndarray, "Leaves"]:
        """An order that keeps near leaves together, where that would save time, and the leaves in it."""
        if self.points is None or len(self) <= 2000 or self.points.shape[1] > 32:
            return np.arange(len(self)), self
        order = build_tree(self.points).order
        return order, replace(self, weights=self.weights[order], points=as_rows(self.points[order]))

    def triangle(self) -> np.ndarray:
        """Every distance, measured on all this process's threads. The caller may overwrite it."""
        if self.given is not None:
            return self.given
        scheduler, n = Scheduler(local=True), len(self)
        require_triangle(scheduler.budget, n)
        triangle = np.empty(row_start(n))
        # Each task writes a part of its own, of about the same size.
        edges = (n * np.sqrt(np.linspace(0, 1, min(1 + n // 1000, 32) + 1))).round().astype(int).tolist()
        scheduler.each("distances", self._measure, list(map(range, edges, edges[1:])), triangle, memory=8 * _STRIP)
        return triangle

    def _measure(self, rows: range, triangle: np.ndarray) -> None:
        assert self.points is not None and self.distance is not None
        step = max(_STRIP // len(self), 64)
        for first in rows[::step]:
            stop = min(first + step, rows.stop)
            put_rows(triangle, first, self.distance.between(self.points[first:stop], self.points[:stop]))


def require_triangle(budget: Budget, n: int, copies: int = 1) -> None:
    spare = min(_SPARE_BYTES, budget.limit // 4)
    fitting = math.isqrt((budget.limit - spare) // (4 * copies))
    advice = f"set max_leaves={fitting} (--max-leaves), which fits" if copies == 1 else ""
    budget.require(8 * copies * row_start(n) + spare, f"the matrix of distances between {n:,} leaves", advice)


def row_leaves(rows: Rows, distance: Distance) -> Leaves:
    """Each row of positive weight is a leaf. The others belong to the nearest."""
    whole = all_rows(rows)
    if whole.weights.all():
        kept, leaves = whole, np.arange(len(whole), dtype=np.int32)
    else:
        kept, leaves = whole[whole.weights > 0], (np.cumsum(whole.weights > 0) - 1).astype(np.int32)
        leaves[whole.weights == 0] = distance.nearest(whole[whole.weights == 0].values, kept.values)[0]
    return Leaves(kept.weights, partial(_by_index, whole.indices, leaves), kept.indices, kept.values, distance)


def _by_index(indices: np.ndarray, leaves: np.ndarray, block: Block) -> np.ndarray:
    return leaves[block.indices if indices[-1] == len(indices) - 1 else indices.searchsorted(block.indices)]


def summary_leaves(quantizer: Quantizer, found: Means, distance: Distance) -> Leaves:
    """Each micro-cluster stands at its mean, brought back to where the distance's embedded rows lie."""
    points = found.means
    if distance.norm == JACCARD:
        points = points >= 0.5
    elif distance.angular or distance.name.startswith(("hellinger", "haversine")):
        points = unit_rows(points)
    return Leaves(found.weights, partial(by_cells, quantizer), None, as_rows(points), distance, None, quantizer)


def by_cells(quantizer: Quantizer, block: Block) -> np.ndarray:
    return quantizer.leaves_of(block.values)


def precomputed_leaves(rows: Rows) -> Leaves:
    """From a square matrix, in two passes. A skipped row's column is left out too."""
    require_triangle(Scheduler(local=True).budget, rows.n_rows, copies=2)
    indices, weights = map(np.concatenate, zip(*rows.collect("weights", _identify), strict=True))
    kept = indices[weights > 0]
    parts = rows.collect("gather", _lower_part, kept, memory=8 * rows.block_rows * len(kept))
    triangle, leaves, probes = map(np.concatenate, zip(*parts, strict=True))
    one_way, other_way = np.einsum("ij,ij->j", probes, _probes(len(kept))[:, ::-1])
    if abs(one_way - other_way) > 1e-7 * (one_way + other_way) / len(kept):
        raise ValueError("a precomputed matrix of distances must be symmetric")
    return Leaves(weights[weights > 0], partial(_by_index, indices, leaves), kept, given=triangle)


def _identify(block: Block) -> tuple[np.ndarray, np.ndarray]:
    return block.indices, block.weights


def _probes(n: int) -> np.ndarray:
    """Two vectors for which `u @ D @ v == v @ D @ u` betrays nearly any asymmetry (Freivalds' test)."""
    return np.random.default_rng(0).random((n, 2))


def _lower_part(block: Block, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The block's run of the triangle, its rows' leaves, and its share of the test of symmetry."""
    values = block.values if len(kept) == block.values.shape[1] else block.values[:, kept]
    if values.min(initial=0) < 0:
        raise ValueError(f"Negative values in data: a precomputed distance is {values.min():g}")
    weighted = block.weights > 0
    leaves = np.where(weighted, kept.searchsorted(block.indices), values.argmin(axis=1)).astype(np.int32)
    run = [np.empty(0), *(values[row, : leaves[row]] for row in np.flatnonzero(weighted))]
    return np.concatenate(run), leaves, (values @ _probes(len(kept)))[weighted]
