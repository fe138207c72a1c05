"""Each cluster's count, weight, mean, scatter and range, for labels of any type, merged across blocks."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner
from daskcluster.kernels.labels import encode, union
from daskcluster.kernels.means import Means, cluster_means, merge_means


class Groups(NamedTuple):
    labels: np.ndarray  # (k,) distinct and sorted
    counts: np.ndarray  # (k,)
    weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, d), and zeros where there is no weight
    scatter: np.ndarray  # (k, d): the weighted sum of squares about the mean
    minima: np.ndarray  # (k, d), or (k, 0) if no range was asked for
    maxima: np.ndarray


def group_bytes(k: int, d: int) -> int:
    """What a merge of groups takes."""
    return 128 * k * (d + 1)


def groups_of(values: np.ndarray, weights: np.ndarray, labels: np.ndarray, ranges: bool = False) -> Groups:
    distinct, codes = encode(labels)
    k, d = len(distinct), values.shape[1]
    extremes = (np.full((k, d * ranges), sign * np.inf) for sign in (1, -1))
    means = cluster_means(values, weights, codes, k)
    groups = Groups(distinct, np.zeros(k, np.int64), *means, np.zeros((k, d)), *extremes)  # type: ignore[call-arg]
    _spread(values, weights, codes, groups.counts, groups.means, groups.scatter, groups.minima, groups.maxima)
    return groups


@inner
def _spread(
    values: np.ndarray,
    weights: np.ndarray,
    codes: np.ndarray,
    counts: np.ndarray,
    means: np.ndarray,
    scatter: np.ndarray,
    minima: np.ndarray,
    maxima: np.ndarray,
) -> None:
    for row in range(len(values)):
        cluster, weight = np.uint64(codes[row]), weights[row]
        counts[cluster] += 1
        for feature in range(values.shape[1]):
            scatter[cluster, feature] += weight * (values[row, feature] - means[cluster, feature]) ** 2
        for feature in range(minima.shape[1]):
            minima[cluster, feature] = min(minima[cluster, feature], values[row, feature])
            maxima[cluster, feature] = max(maxima[cluster, feature], values[row, feature])


def merge_groups(a: Groups, b: Groups) -> Groups:
    """As in Chan, Golub and LeVeque (1979)."""
    labels, in_a, in_b = union(a.labels, b.labels)
    a, b = _widened(a, labels, in_a), _widened(b, labels, in_b)
    weights, means = merge_means(Means(a.weights, a.means), Means(b.weights, b.means))
    scatter = np.square(b.means - a.means)
    scatter *= (a.weights * (b.weights / np.where(weights > 0, weights, 1)))[:, None]
    scatter += a.scatter
    scatter += b.scatter
    extremes = np.minimum(a.minima, b.minima), np.maximum(a.maxima, b.maxima)
    return Groups(labels, a.counts + b.counts, weights, means, scatter, *extremes)


def _widened(groups: Groups, labels: np.ndarray, places: np.ndarray) -> Groups:
    if len(labels) == len(places):
        return groups
    columns = []
    for column, blank in zip(groups[1:], (0, 0, 0, 0, np.inf, -np.inf), strict=True):
        columns.append(np.full((len(labels), *column.shape[1:]), blank, column.dtype))
        columns[-1][places] = column
    return Groups(labels, *columns)
