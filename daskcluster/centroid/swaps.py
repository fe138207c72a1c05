"""Escaping local optima on a sample, by swaps and by momentum.

Swaps are Fritzke's breathing k-means (2020): centres are added to the worst clusters, and after a few iterations
as many of the least useful are removed.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.centroid.lloyd import Fit, Lloyd, as_centers, assign, held_for, move, pass_bytes
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample
from daskcluster.kernels.nearest import Centers, pack, squared_distances, two_nearest

_MOST_BREATHS = 30
_MOST_GLIDES = 80
_MOMENTUM = 0.9
# A misplaced centre costs a share of the inertia in the order of 1 / k. Far smaller gains are the sample's noise.
_WORTHWHILE = 0.02


class Placement(NamedTuple):
    """For each row in memory: its nearest centre, and its squared distances to that one and the next."""

    labels: np.ndarray
    squared: np.ndarray
    next_squared: np.ndarray


def place(rows: Rows, centers: np.ndarray) -> Placement:
    parts = rows.collect("place", _place_block, pack(centers), memory=pass_bytes(*centers.shape))
    return Placement(*map(np.concatenate, zip(*parts, strict=True)))


def _place_block(block: Block, centers: Centers) -> Placement:
    labels, others = two_nearest(block.values, centers)
    return Placement(labels, squared_distances(block.values, centers, labels), others**2)


def improve(sample: Sample, centers: np.ndarray, spherical: bool, rng: np.random.Generator) -> tuple[Fit, bool]:
    """The best fit found from `centers`, and whether it took any swap to find."""
    k = len(centers)
    depth = max(min(5 + k // 25, k, len(sample) - k), 0) if k > 1 else 0
    lloyd = Lloyd(30, spherical, least_gain=min(_WORTHWHILE / k, 1e-3))
    with held_for(sample.rows(), k + depth) as rows:
        best = first = lloyd.run(rows, centers)
        for _ in range(_MOST_BREATHS):
            if depth < 1 or not best.inertia:
                break
            grown = lloyd.run(rows, _grow(sample, rows, best.centers, depth, rng)).centers
            trial = lloyd.run(rows, _shrink(sample, rows, grown, k))
            if trial.inertia < best.inertia * (1 - _WORTHWHILE / k):
                best = trial
            else:
                depth //= 2
    return best, best is not first


def glide(sample: Sample, centers: np.ndarray, baseline: np.ndarray, spherical: bool) -> tuple[np.ndarray, float]:
    """Lloyd's iterations with momentum, and the share of `baseline`'s inertia that they take off.

    Where clusters overlap, plain iterations creep along a valley, or stick in a dip that only the sample has.
    """
    with held_for(sample.rows(), len(centers)) as rows:
        before = assign(rows, baseline, spherical).inertia
        means = centers
        for _ in range(_MOST_GLIDES):
            clusters = assign(rows, centers, spherical, measure=False, resume=True).clusters
            earlier, means = means, move(centers, clusters, spherical)
            if clusters.weights @ np.square(means - earlier).sum(axis=1) <= 1e-6 * before:
                break
            centers = as_centers(means + _MOMENTUM * (means - earlier), spherical)
        fit = Lloyd(5, spherical, least_gain=1e-5).run(rows, means)
    return fit.centers, 1 - fit.inertia / before if before else 0.0


def _grow(sample: Sample, rows: Rows, centers: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Add a centre to each of the worst clusters, at a row drawn by its share of that cluster's inertia."""
    labels, squared, _ = place(rows, centers)
    costs = sample.weights * squared
    errors = np.bincount(labels, costs, len(centers))
    worst = np.argsort(-errors, kind="stable")[:count]
    members = np.flatnonzero(np.isin(labels, worst) & (costs > 0))
    by_luck = members[np.argsort(rng.exponential(size=len(members)) / costs[members])]
    _, luckiest = np.unique(labels[by_luck], return_index=True)
    return np.vstack([centers, sample.values[by_luck[luckiest]]])


def _shrink(sample: Sample, rows: Rows, centers: np.ndarray, k: int) -> np.ndarray:
    """Keep `k` centres, removing those that their rows would miss least."""
    labels, squared, next_squared = place(rows, centers)
    utility = np.bincount(labels, sample.weights * np.maximum(next_squared - squared, 0), len(centers))
    kept, protected = np.ones(len(centers), bool), np.zeros(len(centers), bool)
    for _ in range(len(centers) - k):
        leaver = np.argmin(np.where(kept & ~protected, utility, np.inf))
        kept[leaver] = False
        # Of two centres that cover for each other each looks useless, so the one left behind must stay.
        gaps = np.square(centers - centers[leaver]).sum(axis=1)
        if protected.sum() < k:
            protected[np.argmin(np.where(kept, gaps, np.inf))] = True
    return centers[kept]
