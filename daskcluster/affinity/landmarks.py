"""Landmarks: a few points that stand for all the rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from daskcluster.base import either, integer, one_of
from daskcluster.centroid.lloyd import Lloyd, held_for, place
from daskcluster.engine import progress
from daskcluster.engine.memory import local_budget
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample, join, sample
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.few_nearest import few_nearest
from daskcluster.kernels.nearest import pack
from daskcluster.kernels.values import frozen

AUTO_OR_COUNT = either(one_of("auto"), integer(2))
SMALL = 2000
"""Up to this many rows, every one is a landmark by default."""
FEW_FEATURES = 3
_ITERATIONS = 5
_LATTICE_NEIGHBORS = 5


class Landmarks(NamedTuple):
    points: np.ndarray
    """Distinct, in float64."""
    counts: np.ndarray
    """How many rows of `drawn` are nearest to each."""
    lone: np.ndarray
    """Which are known to stand for a single row."""
    drawn: Sample
    complete: bool
    """Whether every row is one of the points."""

    def n_neighbors(self, given: Any) -> int:
        """A graph of `m` scattered points holds together from about `log(m)` neighbours.

        In few dimensions k-means centres are close to a lattice, which needs fewer.
        """
        if given != "auto":
            return int(given)
        if not self.complete and self.points.shape[1] <= FEW_FEATURES:
            return _LATTICE_NEIGHBORS
        return 1 + max(math.ceil(math.log(len(self.points))), 1)

    def gamma(self, given: float | None) -> float:
        """By default, the narrowest kernel that the graph can carry.

        Among rows, it falls to `1 / e` at a typical row's last neighbour. Among landmarks, a typical row and a
        typical landmark both keep `1 / e**2` to the nearest landmark.
        """
        if given is not None or len(self.points) == 1:
            return float(given or 1)
        if self.complete:
            return 1 / self._typical_square(self.drawn.values, self.n_neighbors("auto"))
        return 2 / max(self._typical_square(self.drawn.values, 1), self._typical_square(frozen(self.points), 2))

    def _typical_square(self, values: np.ndarray, rank: int) -> float:
        return float(np.median(few_nearest(values, pack(self.points), min(rank, len(self.points)))[1][:, -1]))


def choose_landmarks(
    rows: Rows, n_landmarks: Any, usual: int, n_groups: int, draws: Draws, also: Sample | None = None
) -> Landmarks:
    """In one pass: every distinct row if they are few, and otherwise k-means centres of a sample and `also`.

    `"auto"` is `usual`, or 20 for each of `n_groups` if that is more. It is also no more than a quarter of the
    rows, so that each landmark is an average.
    """
    auto = n_landmarks == "auto"
    count = max(usual, 20 * n_groups) if auto else int(n_landmarks)
    size = max(min(max(20 * count, 20_000), 2**23 // rows.n_features), 5 * count, SMALL)
    drawn = sample(rows, size, draws.step("sample"))
    whole = len(drawn) == rows.tally.count
    if also is not None and not whole:
        drawn = join([drawn, also[~np.isin(also.indices, drawn.indices)]])
    if auto:
        count = len(drawn) if len(drawn) <= SMALL else max(min(count, len(drawn) // 4), n_groups)
    complete = whole and len(drawn) <= count
    with progress.show_progress(False):
        points = drawn.values if complete else _centers(drawn, count, draws.step("centers").generator())
        points = np.unique(points, axis=0).astype(np.float64)
        counts = np.bincount(place(drawn.rows(), points).labels, minlength=len(points))
    points, counts = points[counts > 0], counts[counts > 0]
    return Landmarks(points, counts, (counts == 1) & whole, drawn, complete)


def _centers(drawn: Sample, count: int, rng: np.random.Generator) -> np.ndarray:
    """Half start where the rows are, and half by squared distance, which covers small and sparse groups."""
    chosen = new = rng.permutation(len(drawn))[: count - count // 2]
    squared = np.full(len(drawn), np.inf)
    with held_for(drawn.rows(), count) as rows:
        for size in (count // 4, count // 2 - count // 4):
            if len(new):
                squared = np.minimum(squared, place(rows, drawn.values[new]).squared)
            luck = squared / rng.exponential(size=len(drawn))
            new = np.argsort(-luck, kind="stable")[: min(size, np.count_nonzero(luck))]
            chosen = np.concatenate([chosen, new])
        return Lloyd(_ITERATIONS).run(rows, np.unique(drawn.values[chosen], axis=0)).centers


def require_squares(side: int, copies: int, advice: str) -> None:
    """Refuse work on the client with `copies` float64 matrices of this side, if they cannot fit."""
    local_budget().require(8 * copies * side**2, f"a graph of {side:,} nodes", advice)
