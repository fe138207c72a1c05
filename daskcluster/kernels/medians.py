"""Exact weighted medians of every cluster and feature, by histograms that close in on them.

Each bin keeps its weight and its least and greatest value. Bins are ordered intervals whatever the bracket, so a
bracket decides only how fast the search ends.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner

# Weights either side that differ by less than this share are equal but for rounding.
_BALANCE = 1e-13


class Brackets(NamedTuple):
    """Where each median is thought or known to lie, `(k, d)` each."""

    low: np.ndarray
    high: np.ndarray


def histograms(values: np.ndarray, weights: np.ndarray, labels: np.ndarray, about: Brackets, bins: int) -> np.ndarray:
    """`(k, d, bins, 3)`: weight, least and greatest. The first and last bins take what is outside the brackets."""
    counts = np.empty((*about.low.shape, bins, 3))
    widths = np.where(about.high > about.low, about.high - about.low, 1e-200)
    _count(values, weights, labels, about.low, widths, counts, np.empty(values.shape[1], np.int32))
    return counts


@inner
def _count(
    values: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    low: np.ndarray,
    widths: np.ndarray,
    counts: np.ndarray,
    places: np.ndarray,
) -> None:
    k, d, bins, _ = counts.shape
    for cluster in range(k):
        for feature in range(d):
            for place in range(bins):
                found = counts[cluster, feature, place]
                found[0], found[1], found[2] = 0.0, np.inf, -np.inf
    for row in range(len(values)):
        cluster, weight, point = np.uint32(labels[row]), weights[row], values[row]
        if weight == 0:
            continue
        start, width, own = low[cluster], widths[cluster], counts[cluster]
        for feature in range(d):
            position = (point[feature] - start[feature]) / width[feature] * (bins - 2) + 1
            position = position if position > 0 else 0.0
            places[feature] = np.int32(position if position < bins - 1 else bins - 1.0)
        for feature in range(d):
            found, value = own[feature, np.uint32(places[feature])], np.float64(point[feature])
            found[0] += weight
            if value < found[1]:
                found[1] = value
            if value > found[2]:
                found[2] = value


def merge_histograms(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    merged = a.copy()
    _add(merged.reshape(-1, 3), b.reshape(-1, 3))
    return merged


@inner
def _add(total: np.ndarray, part: np.ndarray) -> None:
    for place in range(len(total)):
        total[place, 0] += part[place, 0]
        total[place, 1], total[place, 2] = min(total[place, 1], part[place, 1]), max(total[place, 2], part[place, 2])


class Reading(NamedTuple):
    """What histograms say, `(k, d)` each. A cluster with no weight has NaN throughout."""

    about: Brackets
    """Sure to hold the median. Where `low == high`, that is it."""
    spans: np.ndarray
    """From the least value to the greatest."""


def read(counts: np.ndarray) -> Reading:
    """Where the weight divides evenly between two values, the median is midway, as NumPy has it."""
    low, high, spans = np.full((3, *counts.shape[:2]), np.nan)
    _read(counts.reshape(-1, *counts.shape[2:]), low.reshape(-1), high.reshape(-1), spans.reshape(-1))
    return Reading(Brackets(low, high), spans)


@inner
def _read(counts: np.ndarray, low: np.ndarray, high: np.ndarray, spans: np.ndarray) -> None:
    for cell in range(len(counts)):
        own, total, least, greatest = counts[cell], 0.0, np.inf, -np.inf
        for place in range(len(own)):
            total, least, greatest = total + own[place, 0], min(least, own[place, 1]), max(greatest, own[place, 2])
        below, last = 0.0, 0.0
        for place in range(len(own)):
            if own[place, 0] == 0:
                continue
            spans[cell] = greatest - least
            if 2 * below >= total * (1 - _BALANCE):
                low[cell] = high[cell] = last / 2 + own[place, 1] / 2
                break
            below, last = below + own[place, 0], own[place, 2]
            if 2 * below > total * (1 + _BALANCE):
                low[cell], high[cell] = own[place, 1], own[place, 2]
                break
