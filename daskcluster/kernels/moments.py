"""Each feature's weighted mean and variance, merged across blocks as in Chan, Golub and LeVeque."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner
from daskcluster.kernels.means import cluster_means


class Moments(NamedTuple):
    weight: float
    mean: np.ndarray
    scatter: np.ndarray  # the weighted sum of squares about the mean

    @property
    def variance(self) -> np.ndarray:
        return self.scatter / self.weight


def moments_of(values: np.ndarray, weights: np.ndarray) -> Moments:
    (weight,), (mean,) = cluster_means(values, weights, np.zeros(len(values), np.int32), 1)
    scatter = np.zeros(len(mean))
    _add_squares(values, weights, mean, scatter)
    return Moments(float(weight), mean, scatter)


@inner
def _add_squares(values: np.ndarray, weights: np.ndarray, mean: np.ndarray, scatter: np.ndarray) -> None:
    for row in range(len(values)):
        weight = weights[row]
        for feature in range(len(mean)):
            scatter[feature] += weight * (values[row, feature] - mean[feature]) ** 2


def merge_moments(a: Moments, b: Moments) -> Moments:
    if not (a.weight and b.weight):
        return a if a.weight else b
    weight, step = a.weight + b.weight, b.mean - a.mean
    share = b.weight / weight
    return Moments(weight, a.mean + step * share, a.scatter + b.scatter + step**2 * a.weight * share)
