"""Greedy k-means++ (Arthur and Vassilvitskii 2007) on weighted rows in memory."""

import numpy as np

from daskcluster.kernels import pairs
from daskcluster.kernels.jit import inner, summing_inner
from daskcluster.kernels.nearest import nearest, pack, squared_distance, squared_distances
from daskcluster.kernels.norms import EUCLIDEAN

_ONE_BY_ONE = 16
_LARGEST_BATCH = 128


def kmeans_plus_plus(values: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """The positions of `k` rows: each the best of a few trials, drawn by weight times squared distance.

    Positions repeat only once every distinct row is taken.
    """
    n_trials = 2 + int(np.log(k))
    # Products only rank the trials and rule rows out. The distances that are kept are direct.
    points = values - np.median(values[:: max(1, len(values) // 64)], axis=0).astype(np.float64)
    norms = np.einsum("ij,ij->i", points, points)
    squared = np.full(len(values), np.inf)
    chances = np.cumsum(weights)
    chosen = np.empty(k, np.int64)
    for place, draws in enumerate(rng.random((k, n_trials))):
        if not chances[-1] > 0:
            chances = np.cumsum(weights)
        trials = chances[:-1].searchsorted(draws[: n_trials if place else 1] * chances[-1], side="right")
        products = points[trials] @ points.T
        best = _best_trial(products, trials, norms, weights, squared)
        chosen[place] = trials[best]
        _take(values, trials[best], products[best], norms, weights, squared, chances)
    return chosen


def spread_out(values: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """As `kmeans_plus_plus`, but many rows a step, so that the steps grow with the logarithm of `k`.

    A step takes the trials that gain most, except any that a better one would largely serve.
    """
    chosen = new = kmeans_plus_plus(values, weights, min(k, _ONE_BY_ONE), rng)
    squared = np.full(len(values), np.inf)
    while len(chosen) < k:
        squared = np.minimum(squared, _reach(values, new)[1])
        if not (chances := np.cumsum(weights * squared))[-1] > 0:
            return np.resize(chosen, k)
        size = min(len(chosen) // 2, (k - len(chosen)) // 3 + 1, _LARGEST_BATCH)
        trials = np.unique(chances[:-1].searchsorted(rng.random(4 * size + 4) * chances[-1], side="right"))
        labels, reached = _reach(values, trials)
        gains = np.bincount(labels, weights * np.maximum(squared - reached, 0), len(trials))
        # In float32, so that rounding does not choose between equal gains.
        trials = trials[np.argsort(-(gains / chances[-1]).astype(np.float32), kind="stable")][: 2 * size]
        served = pairs.matrix(EUCLIDEAN, 2, values[trials], values[trials]) < squared[trials, None] / 2
        new = trials[~np.tril(served, -1).any(axis=1)][:size]
        chosen = np.concatenate([chosen, new])
    return chosen


def _reach(values: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centers = pack(values[positions])
    labels = nearest(values, centers)
    return labels, squared_distances(values, centers, labels)


@summing_inner
def _best_trial(
    products: np.ndarray, trials: np.ndarray, norms: np.ndarray, weights: np.ndarray, squared: np.ndarray
) -> int:
    least, best = np.inf, 0
    for trial in range(len(trials)):
        norm, cost = norms[trials[trial]], 0.0
        for row in range(len(norms)):
            estimate = norms[row] + norm - 2 * products[trial, row]
            cost += weights[row] * (estimate if estimate < squared[row] else squared[row])
        # Two rows that serve only each other cost the same: rounding must not choose between them.
        if cost < least * (1 - 1e-9):
            least, best = cost, trial
    return best


@inner
def _take(
    values: np.ndarray,
    center: int,
    products: np.ndarray,
    norms: np.ndarray,
    weights: np.ndarray,
    squared: np.ndarray,
    chances: np.ndarray,
) -> None:
    total = 0.0
    for row in range(len(values)):
        if not (norms[row] + norms[center]) * (1 - 1e-9) - 2 * products[row] > squared[row]:
            squared[row] = min(squared[row], squared_distance(values, row, values, center))
        total += weights[row] * squared[row]
        chances[row] = total
