"""FasterPAM (Schubert and Rousseeuw 2021) on weighted rows in memory, with no matrix of distances."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskcluster.engine.memory import local_budget
from daskcluster.engine.samples import Sample
from daskcluster.engine.scheduler import Scheduler
from daskcluster.kernels.distances import Distance
from daskcluster.kernels.medoids import Service, best_swaps, offer
from daskcluster.kernels.values import as_rows, frozen

Measure = Callable[[np.ndarray, Sample], np.ndarray]
"""The C-ordered float64 distances from some rows' values to the rows of a sample."""

_STRIP = 2**19  # distances held at a time
_LEAST_STRIP_ROWS = 8
_WIDE = 64  # features from which a strip is worth a task
# A smaller share of the cost may be rounding, on which swaps could cycle.
_LEAST_GAIN = 1e-11


def measure_by(distance: Distance) -> Measure:
    """The sample must be `embedded`, and the other rows not, so that medoids stay as they were read."""
    return partial(_between, distance)


def embedded(distance: Distance, drawn: Sample) -> Sample:
    return replace(drawn, values=as_rows(distance.embed(drawn.values)))


def _between(distance: Distance, values: np.ndarray, served: Sample) -> np.ndarray:
    return distance.between(distance.embed(values), served.values)


def look_up(values: np.ndarray, served: Sample) -> np.ndarray:
    """The `Measure` for rows of a matrix of distances."""
    return values.take(served.indices, axis=1).astype(np.float64, copy=False)


def strips(count: int, width: int) -> list[slice]:
    """Cut `count` rows of `width` distances into pieces that stay in the cache."""
    step = max(_STRIP // max(width, 1), _LEAST_STRIP_ROWS)
    return [slice(start, start + step) for start in range(0, count, step)]


def strip_bytes(width: int) -> int:
    """A strip, a copy of it, and the state of the rows across it."""
    return 16 * max(_STRIP, _LEAST_STRIP_ROWS * width) + 64 * width


def plus_plus(measure: Measure, drawn: Sample, served: Sample, k: int, rng: np.random.Generator) -> Sample:
    """Greedy k-medoids++: `k` different rows, each the best of a few drawn by weight times distance.

    `served` is `drawn` as `measure` takes it.
    """
    least, taken = np.full(len(served), np.inf), np.zeros(len(served), bool)
    chances, n_trials = served.weights, 2 + int(np.log(k))
    for _ in range(k):
        trials = rng.choice(len(served), n_trials, p=chances / chances.sum())
        reached = np.minimum(measure(drawn.values[trials], served), least)
        best = np.argmin(reached @ served.weights)
        least, taken[trials[best]] = reached[best], True
        chances = served.weights * least * ~taken
        if not chances.any():
            chances = served.weights * ~taken
    return drawn[taken]


def by_lot(drawn: Sample, odds: np.ndarray, count: int, rng: np.random.Generator) -> Sample:
    """Up to `count` different rows, drawn in proportion to `odds`."""
    able = np.flatnonzero(odds > 0)
    return drawn[able[np.argsort(rng.exponential(size=len(able)) / odds[able])[:count]]]


@dataclass
class Swapper:
    """Medoids, and how they serve some weighted rows."""

    measure: Measure
    served: Sample
    medoids: Sample

    def __post_init__(self) -> None:
        n = len(self.served)
        local_budget().require(strip_bytes(n), f"swapping medoids among {n:,} rows")
        labels, distances = np.zeros((2, n), np.int32), np.empty((2, n))
        self.service = Service(frozen(self.served.weights), labels[0], distances[0], distances[1], labels[1])
        self._serve(np.arange(n))

    @property
    def cost(self) -> float:
        return float(self.service.weights @ self.service.nearest)

    def improve(self, candidates: Sample, max_sweeps: int) -> tuple[int, bool]:
        """Make each swap that lowers the cost as soon as it is seen, until every candidate has failed in turn.

        Returns the sweeps begun, and whether that end was reached.
        """
        pieces = [candidates[piece] for piece in strips(len(candidates), len(self.served))]
        turns = itertools.islice(itertools.cycle(pieces), max_sweeps * len(pieces))
        idle = visits = 0
        for piece, distances in self._measured(turns, len(pieces)):
            idle, visits = 0 if self._try(piece, distances) else idle + 1, visits + 1
            if idle == len(pieces):
                break
        return -(-visits // max(len(pieces), 1)), idle == len(pieces)

    def prospects(self, candidates: Sample) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's best change in cost, and the medoid that it would replace."""
        scheduler, n = Scheduler(local=True), len(self.served)
        shares = np.array_split(candidates.values, scheduler.budget.threads if len(candidates) * n > _STRIP else 1)
        arguments = (self.measure, self.served, self.service, len(self.medoids))
        changes, leavers = zip(
            *scheduler.each("try-swaps", prospects, shares, *arguments, memory=strip_bytes(n)), strict=True
        )
        return np.concatenate(changes), np.concatenate(leavers)

    def _measured(self, pieces: Iterator[Sample], most: int) -> Iterator[tuple[Sample, np.ndarray]]:
        """Swaps go one by one, but change no distance, so the threads measure a few pieces ahead."""
        scheduler = Scheduler(local=True)
        ahead = max(
            min(most, 2 * scheduler.budget.threads, scheduler.budget.limit // (4 * strip_bytes(len(self.served)))), 1
        )
        if self.served.values.shape[1] < _WIDE:
            ahead = 1
        while some := list(itertools.islice(pieces, ahead)):
            values = [piece.values for piece in some]
            yield from zip(some, scheduler.each("distances", self.measure, values, self.served), strict=True)

    def _try(self, candidates: Sample, distances: np.ndarray) -> bool:
        done, swapped = 0, False
        while done < len(candidates):
            enough = -_LEAST_GAIN * self.cost
            changes, leavers = best_swaps(distances[done:], self.service, len(self.medoids), enough)
            done += len(changes)
            if changes[-1] < enough:
                self._swap(leavers[-1], candidates[done - 1 : done], distances[done - 1 : done])
                swapped = True
        return swapped

    def _swap(self, leaver: int, newcomer: Sample, distances: np.ndarray) -> None:
        values, indices = self.medoids.values.copy(), self.medoids.indices.copy()
        values[leaver], indices[leaver] = newcomer.values[0], newcomer.indices[0]
        self.medoids = Sample(frozen(values), self.medoids.weights, indices, {})
        bereft = np.flatnonzero((self.service.labels == leaver) | (self.service.runners_up == leaver))
        offer(distances, np.arange(len(self.served)), int(leaver), self.service)
        self._serve(bereft)

    def _serve(self, rows: np.ndarray) -> None:
        """Find these rows' two nearest medoids afresh."""
        self.service.nearest[rows] = self.service.second[rows] = np.inf
        some = self.served[rows]
        for piece in strips(len(self.medoids), len(rows)):
            offer(self.measure(self.medoids.values[piece], some), rows, piece.start, self.service)


def prospects(
    values: np.ndarray, measure: Measure, served: Sample, service: Service, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """`best_swaps` for any number of candidates."""
    changes, leavers = np.empty(len(values)), np.empty(len(values), np.int32)
    for piece in strips(len(values), len(served)):
        changes[piece], leavers[piece] = best_swaps(measure(values[piece], served), service, k)
    return changes, leavers
