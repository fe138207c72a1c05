"""Greedy k-means++ (Arthur and Vassilvitskii 2007) on weighted rows in memory."""

import numpy as np

from daskcluster.kernels.jit import inner, summing_inner
from daskcluster.kernels.nearest import squared_distance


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
