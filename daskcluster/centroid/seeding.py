"""Starting centres: from a sample, checked by a round that sees every row."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskcluster.centroid.lloyd import Lloyd, as_centers, assign, held_for, move, pass_bytes, place
from daskcluster.centroid.swaps import improve
from daskcluster.engine import progress
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample, join, pick_by_chance, require_room, sample
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.lloyd import sweep
from daskcluster.kernels.means import Means, merge_means
from daskcluster.kernels.nearest import Centers, pack
from daskcluster.kernels.seeding import kmeans_plus_plus, spread_out

INITS = ("k-means||", "k-means++", "random")
_ROUNDS = 4
_MOST_GLIDES = 80
_MOMENTUM = 0.9


class Start(NamedTuple):
    centers: np.ndarray
    sample: Sample | None
    """The rows that chose them, unless they were given."""


def sample_size(k: int, d: int) -> int:
    """400 rows a centre, and at least 20,000; past 32 MB of float32, as few as 32 a centre."""
    return max(min(max(400 * k, 20_000), 2**23 // d), 32 * k, 1000)


def large_sample_size(rows: Rows) -> int:
    """A thirty-second of the data's size as float32, up to 48 MB, counting 32 bytes of state for each row."""
    row_bytes = 4 * rows.n_features
    return min(rows.n_rows * row_bytes // 32, 48_000_000) // (row_bytes + 32)


@dataclass(frozen=True)
class Seeder:
    k: int
    spherical: bool
    size: int
    """Of the samples."""

    def start(self, rows: Rows, init: Any, draws: Draws) -> Start:
        """`init` is one of `INITS`, or a function as scikit-learn takes."""
        drawn = sample(rows, self.size, draws.step("sample"))
        rng = draws.step("choices").generator()
        if callable(init):
            legacy = np.random.RandomState(rng.integers(2**32))
            return Start(np.asarray(init(drawn.values, self.k, random_state=legacy), np.float64), drawn)
        if init == "random":
            order = np.argsort(rng.exponential(size=len(drawn)) / drawn.weights)
            return Start(drawn.values[np.resize(order, self.k)].astype(np.float64), drawn)
        whole = rows.n_rows <= self.size or len(drawn) == rows.tally.count
        with progress.show_progress(False):
            centers = self._plus_plus(drawn, rng) if init == "k-means++" else self._scalable(drawn, rng)
        if whole:
            return Start(centers, drawn)
        size = self.size if init == "k-means++" else max(self.size, large_sample_size(rows))
        clusters, coreset = survey(rows, drawn, centers, size, draws.step("survey"))
        if init == "k-means++":
            return Start(self._plus_plus(coreset, rng), coreset)
        # The round was also an exact iteration, which the sample betters only by more than fitting its noise would.
        centers = move(centers, clusters, self.spherical)
        with progress.show_progress(False):
            swapped, any_swap = improve(coreset, centers, self.spherical, rng)
            glided, gain = _glide(coreset, swapped.centers, centers, self.spherical)
        return Start(glided if any_swap or gain > 2 * self.k / len(coreset) else centers, coreset)

    def _plus_plus(self, drawn: Sample, rng: np.random.Generator) -> np.ndarray:
        centers = drawn.values[kmeans_plus_plus(drawn.values, drawn.weights, self.k, rng)]
        return as_centers(centers, self.spherical)

    def _scalable(self, drawn: Sample, rng: np.random.Generator) -> np.ndarray:
        candidates = oversample(drawn, self.k, rng)
        centers = candidates.values[spread_out(candidates.values, candidates.weights, self.k, rng)]
        return improve(drawn, centers, self.spherical, rng)[0].centers


def _glide(sample: Sample, centers: np.ndarray, baseline: np.ndarray, spherical: bool) -> tuple[np.ndarray, float]:
    """Lloyd's iterations with momentum, and the share of `baseline`'s inertia that they take off.

    Where clusters overlap, plain iterations creep along a valley, or stick in a dip that only the sample has.
    """
    with held_for(sample.rows(), len(centers)) as rows:
        before = assign(rows, baseline, spherical, bounds="start").inertia
        means = centers
        for _ in range(_MOST_GLIDES):
            clusters = assign(rows, centers, spherical, bounds="resume", measure=False).clusters
            earlier, means = means, move(centers, clusters, spherical)
            if clusters.weights @ np.square(means - earlier).sum(axis=1) <= 1e-6 * before:
                break
            centers = as_centers(means + _MOMENTUM * (means - earlier), spherical)
        fit = Lloyd(5, spherical, least_gain=1e-5).run(rows, means)
    return fit.centers, 1 - fit.inertia / before if before else 0.0


def oversample(drawn: Sample, k: int, rng: np.random.Generator) -> Sample:
    """The rounds of k-means|| (Bahmani et al. 2012): candidates, each weighted by the rows nearest to it."""
    per_round = max(k, 16)
    if len(drawn) <= 2 * _ROUNDS * per_round:
        return drawn
    chosen = np.array([rng.choice(len(drawn), p=drawn.weights / drawn.weights.sum())])
    with drawn.rows().held() as rows:
        owners, least = place(rows, drawn.values[chosen])
        rounds = 0
        while (rounds < _ROUNDS or len(chosen) < k) and (cost := drawn.weights @ least):
            rounds += 1
            new = np.flatnonzero(rng.random(len(drawn)) * cost < per_round * drawn.weights * least)
            if len(new):
                labels, squared = place(rows, drawn.values[new])
                owners = np.where(squared < least, labels + len(chosen), owners)
                least, chosen = np.minimum(least, squared), np.concatenate([chosen, new])
    return drawn[chosen].reweighted(np.bincount(owners, drawn.weights, len(chosen)))


def survey(rows: Rows, drawn: Sample, centers: np.ndarray, size: int, draws: Draws) -> tuple[Means, Sample]:
    """One round over every row: an exact assignment, and a new sample of about `size` rows.

    Half of it is drawn by squared distance, so it has the rare, remote rows that `drawn` missed. The other half
    is shared evenly among the clusters.
    """
    require_room(rows, size)
    with progress.show_progress(False):
        labels, squared = place(drawn.rows(), centers)
    weights = np.bincount(labels, drawn.weights, len(centers))
    by_cluster = size / 2 / len(centers) / np.maximum(weights, drawn.weights.mean())
    # Rows that the sample missed are few, so a sample with no inertia at all may take each one that has any.
    by_distance = size / 2 / max(drawn.weights @ squared, 1e-100)
    arguments = (pack(centers), by_cluster, by_distance, draws)
    clusters, parts = rows.reduce(
        "survey", _survey_block, _merge_surveys, *arguments, memory=pass_bytes(*centers.shape)
    )
    return clusters, join(parts)


def _survey_block(
    block: Block, centers: Centers, by_cluster: np.ndarray, by_distance: float, draws: Draws
) -> tuple[Means, list[Sample]]:
    labels, chances, clusters = sweep(block.values, block.weights, centers)
    chances *= by_distance
    chances += by_cluster.take(labels)
    chances *= block.weights
    return clusters, [pick_by_chance(block, chances, draws)]


def _merge_surveys(a: tuple[Means, list[Sample]], b: tuple[Means, list[Sample]]) -> tuple[Means, list[Sample]]:
    return merge_means(a[0], b[0]), a[1] + b[1]
