"""Escaping local optima on a sample, by Fritzke's breathing k-means (2020).

Centres are added to the worst clusters, and after a few iterations as many of the least useful are removed.
"""

import operator

import numpy as np

from daskcluster.centroid.lloyd import Fit, Lloyd, Placement, held_for, pass_bytes, place
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample
from daskcluster.kernels.few_nearest import nearest_others
from daskcluster.kernels.nearest import Centers, pack, squared_distances, two_nearest

_MOST_BREATHS = 30
# A misplaced centre costs a share of the inertia in the order of 1 / k. Far smaller gains are the sample's noise.
_WORTHWHILE = 0.02
# With a thousand centres a breath is dear, and there is always a little more to gain.
_WORTH_ITS_PASSES = 0.005


def improve(sample: Sample, centers: np.ndarray, spherical: bool, rng: np.random.Generator) -> tuple[Fit, bool]:
    """The best fit found from `centers`, and whether it took any swap to find."""
    k = len(centers)
    depth = max(min(5 + k // 25, k, len(sample) - k), 0) if k > 1 else 0
    lloyd = Lloyd(30, spherical, least_gain=min(_WORTHWHILE / min(k, 100), 1e-3))
    with held_for(sample.rows(), k + depth) as rows:
        best = first = lloyd.run(rows, centers)
        placed = None
        for _ in range(_MOST_BREATHS):
            if depth < max(k // 40, 1) or not best.inertia:
                break
            placed = placed or place(rows, best.centers)
            grown = lloyd.run(rows, _grow(sample, placed, best.centers, depth, rng))
            if (best.inertia - grown.inertia) * (1 + spherical) < _cheapest_merge(best) / 4:
                break  # the clusters lie so far apart that the new centres would be the ones to go
            trial = lloyd.run(rows, _shrink(rows, grown.centers, k))
            gain = 1 - trial.inertia / best.inertia
            if gain > _WORTHWHILE / k:
                best, placed = trial, None
            if gain <= max(_WORTHWHILE / k, min(k / 1000, 1) * _WORTH_ITS_PASSES):
                depth //= 2
    return best, best is not first


def _cheapest_merge(fit: Fit) -> float:
    """No two clusters can become one at less than this in squared distances, by Ward's formula."""
    return float(np.min(fit.weights / 2 * nearest_others(pack(fit.centers), 1)[1][:, 0]))


def _grow(sample: Sample, placed: Placement, centers: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Add a centre to each of the worst clusters, at a row drawn by its share of that cluster's inertia."""
    labels, costs = placed.labels, sample.weights * placed.squared
    errors = np.bincount(labels, costs, len(centers))
    worst = np.argsort(-errors, kind="stable")[:count]
    members = np.flatnonzero(np.isin(labels, worst) & (costs > 0))
    by_luck = members[np.argsort(rng.exponential(size=len(members)) / costs[members])]
    _, luckiest = np.unique(labels[by_luck], return_index=True)
    return np.vstack([centers, sample.values[by_luck[luckiest]]])


def _shrink(rows: Rows, centers: np.ndarray, k: int) -> np.ndarray:
    """Keep `k` centres, removing those that their rows would miss least."""
    packed = pack(centers)
    utility = rows.reduce("utility", _block_utility, operator.add, packed, memory=pass_bytes(*centers.shape))
    others = nearest_others(packed, min(4, len(centers) - 1))[0]
    kept, protected = np.ones(len(centers), bool), np.zeros(len(centers), bool)
    for _ in range(len(centers) - k):
        leaver = np.argmin(np.where(kept & ~protected, utility, np.inf))
        kept[leaver] = False
        # Of two centres that cover for each other each looks useless, so the one left behind must stay.
        if protected.sum() < k:
            protected[others[leaver][kept[others[leaver]]][:1]] = True
    return centers[kept]


def _block_utility(block: Block, centers: Centers) -> np.ndarray:
    labels, next_distances = two_nearest(block.values, centers)
    losses = np.maximum(next_distances**2 - squared_distances(block.values, centers, labels), 0)
    return np.bincount(labels, block.weights * losses, len(centers.exact))
