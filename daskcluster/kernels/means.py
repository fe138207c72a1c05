"""Weighted means of each cluster's rows, kept up to date as rows move, and merged across blocks."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner


class Sums(NamedTuple):
    """Sums about each cluster's first row, so that no offset costs precision and equal rows average exactly."""

    counts: np.ndarray  # (k,) rows of positive weight
    weights: np.ndarray  # (k,)
    anchors: np.ndarray  # (k, d)
    offsets: np.ndarray  # (k, d): the weighted sum of row - anchor


class Means(NamedTuple):
    """Each cluster's weight `(k,)` and mean `(k, d)`. An empty cluster has zeros for both."""

    weights: np.ndarray
    means: np.ndarray


def new_sums(k: int, d: int) -> Sums:
    return Sums(np.zeros(k, np.int64), np.zeros(k), np.zeros((k, d)), np.zeros((k, d)))


@inner
def _anchor(sums: Sums, cluster: int, values: np.ndarray, row: int) -> None:
    sums.weights[cluster] = 0.0
    for feature in range(values.shape[1]):
        sums.anchors[cluster, feature] = values[row, feature]
        sums.offsets[cluster, feature] = 0.0


@inner
def add_rows(
    sums: Sums, values: np.ndarray, weights: np.ndarray, labels: np.ndarray, rows: np.ndarray, sign: int
) -> None:
    """Put `rows` into the clusters `labels`, or with `sign=-1` take them out."""
    for slot in range(len(rows)):
        row, cluster = np.uint64(rows[slot]), np.uint64(labels[slot])
        weight = sign * weights[row]
        if weight == 0:
            continue
        if sums.counts[cluster] == 0:
            _anchor(sums, cluster, values, row)
        sums.counts[cluster] += sign
        sums.weights[cluster] += weight
        for feature in range(values.shape[1]):
            sums.offsets[cluster, feature] += weight * (values[row, feature] - sums.anchors[cluster, feature])


@inner
def _average(sums: Sums, result: Means) -> None:
    for cluster in range(len(sums.counts)):
        weight = sums.weights[cluster]
        if sums.counts[cluster] and weight > 0:
            result.weights[cluster] = weight
            for feature in range(sums.anchors.shape[1]):
                offset = sums.offsets[cluster, feature] / weight
                result.means[cluster, feature] = sums.anchors[cluster, feature] + offset


def means_of(sums: Sums) -> Means:
    result = Means(np.zeros(sums.weights.shape), np.zeros(sums.anchors.shape))
    _average(sums, result)
    return result


def sums_of(values: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> Sums:
    sums = new_sums(k, values.shape[1])
    add_rows(sums, values, weights, labels, np.arange(len(values)), 1)
    return sums


def cluster_means(values: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> Means:
    """The means of rows with int32 `labels` in `0..k-1`."""
    return means_of(sums_of(values, weights, labels, k))


def merge_means(a: Means, b: Means) -> Means:
    weights = a.weights + b.weights
    means = b.means - a.means
    means *= (b.weights / np.where(weights > 0, weights, 1))[:, None]
    means += a.means
    return Means(weights, means)
