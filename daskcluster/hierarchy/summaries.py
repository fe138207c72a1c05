"""Rows reduced to weighted micro-clusters, in three passes.

The nearest of 20,000 centres is too dear to find for every row. So space is cut into about the square root of that
many cells by k-means, and each cell into micro-clusters by k-means again: a row meets a few hundred centres.
"""

import math
from typing import NamedTuple

import numpy as np

from daskcluster.centroid.lloyd import Lloyd, held_for, move, pass_bytes
from daskcluster.centroid.seeding import sample_size, survey
from daskcluster.engine import progress
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample, sample
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.labels import members_of
from daskcluster.kernels.means import Means, cluster_means, merge_means
from daskcluster.kernels.nearest import nearest, pack, squared_distances
from daskcluster.kernels.seeding import spread_out
from daskcluster.kernels.values import frozen

_ROWS_PER_LEAF = 10
_ITERATIONS = 3


class Quantizer(NamedTuple):
    """Sends a row to its nearest cell, and then to the nearest centre of that cell."""

    cells: np.ndarray  # (cells, d)
    starts: np.ndarray  # (cells + 1,): each cell's run of `centers`
    centers: np.ndarray  # (m, d)
    leaves: np.ndarray  # (m,) int32: each centre's leaf

    @property
    def work_bytes(self) -> int:
        """Of a task that applies it, and sums the rows by leaf."""
        return pass_bytes(int(np.diff(self.starts).max()), self.centers.shape[1]) + 48 * self.centers.size

    def leaves_of(self, values: np.ndarray) -> np.ndarray:
        found = np.empty(len(values), np.int32)
        for cell, members in enumerate(members_of(nearest(values, pack(self.cells)), len(self.cells))):
            if len(members):
                own = slice(self.starts[cell], self.starts[cell + 1])
                found[members] = self.leaves[own][nearest(frozen(values.take(members, 0)), pack(self.centers[own]))]
        return found


def first_sample(rows: Rows, max_leaves: int, draws: Draws) -> Sample:
    return sample(rows, sample_size(math.isqrt(max_leaves), rows.n_features), draws.step("sample"))


def summarize(rows: Rows, drawn: Sample, max_leaves: int, draws: Draws) -> tuple[Quantizer, Means]:
    """At most `max_leaves` micro-clusters, none of them empty, with the exact weight and mean of each."""
    rng = draws.step("choices").generator()
    count = math.isqrt(max_leaves)
    with progress.show_progress(False), held_for(drawn.rows(), count) as few:
        start = drawn.values[spread_out(drawn.values, drawn.weights, count, rng)]
        cells = Lloyd(10, least_gain=1e-3).run(few, start).centers
    # The second sample goes by distance, so small remote groups are in it, and get leaves of their own.
    size = max(min(_ROWS_PER_LEAF * max_leaves, 2**24 // rows.n_features), 2 * max_leaves, len(drawn))
    if len(drawn) < rows.tally.count:
        drawn = survey(rows, drawn, cells, size, draws.step("survey"))[1]
    quantizer = _subdivide(drawn, cells, max_leaves, rng)
    found = rows.reduce("summarize", _summarize_block, merge_means, quantizer, memory=quantizer.work_bytes)
    used = found.weights > 0
    leaves = (np.cumsum(used) - 1).astype(np.int32)
    leaves[~used] = nearest(frozen(quantizer.centers[~used]), pack(found.means[used]))
    return quantizer._replace(leaves=leaves), Means(found.weights[used], found.means[used])


def _subdivide(drawn: Sample, cells: np.ndarray, max_leaves: int, rng: np.random.Generator) -> Quantizer:
    """Half the leaves are shared among the cells by their rows, and half by the root of their inertia."""
    packed = pack(cells)
    labels = nearest(drawn.values, packed)
    counts = np.bincount(labels, minlength=len(cells))
    errors = np.sqrt(np.bincount(labels, drawn.weights * squared_distances(drawn.values, packed, labels), len(cells)))
    shares = counts / counts.sum() + errors / (errors.sum() or 1)
    quotas = np.minimum(counts, 1)
    for _ in range(3):  # what a cell has too few rows for goes to the others
        wanting = shares * (quotas < counts)
        quotas = np.minimum(quotas + ((max_leaves - quotas.sum()) * wanting / (wanting.sum() or 1)).astype(int), counts)
    parts = [
        _micro_centers(drawn[members], quota, rng)
        for members, quota in zip(members_of(labels, len(cells)), quotas, strict=True)
        if quota
    ]
    starts = np.cumsum([0, *map(len, parts)])
    return Quantizer(cells[counts > 0], starts, np.concatenate(parts), np.arange(starts[-1], dtype=np.int32))


def _micro_centers(cell: Sample, count: int, rng: np.random.Generator) -> np.ndarray:
    centers = cell.values[np.unique(spread_out(cell.values, cell.weights, count, rng))].astype(np.float64)
    for _ in range(_ITERATIONS):
        labels = nearest(cell.values, pack(centers))
        centers = move(centers, cluster_means(cell.values, cell.weights, labels, len(centers)), False)
    return centers


def _summarize_block(block: Block, quantizer: Quantizer) -> Means:
    return cluster_means(block.values, block.weights, quantizer.leaves_of(block.values), len(quantizer.centers))
