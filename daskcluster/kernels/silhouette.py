"""Silhouettes from every pair: each row's sum of distances to each cluster."""

import numpy as np

from daskcluster.kernels.distances import Distance
from daskcluster.kernels.jit import inner, summing_inner
from daskcluster.kernels.norms import WIDTH
from daskcluster.kernels.pairs import ACROSS, DOWN, Work, fill, load_panels, load_rows, new_work
from daskcluster.kernels.values import as_rows, frozen

_STRIP = 256


def cluster_sums(
    distance: Distance, queries: np.ndarray, values: np.ndarray, weights: np.ndarray, codes: np.ndarray, k: int
) -> np.ndarray:
    """The `(k, queries)` weighted sums of distances to each cluster's rows. Both sets of rows are embedded."""
    sums, weights, codes = np.zeros((k, len(queries))), frozen(weights), frozen(codes)
    if distance.tile_norm is not None:
        work = new_work(distance.tile_norm, distance.p, values.shape[1], min(len(queries), _STRIP))
        _sum_norms(as_rows(queries), as_rows(values), weights, codes, work, sums)
        return sums
    for offset in range(0, len(queries), _STRIP):
        for start in range(0, len(values), 2 * _STRIP):
            tile = distance.between(values[start : start + 2 * _STRIP], queries[offset : offset + _STRIP])
            _add_tile(tile, len(tile), tile.shape[1], weights[start:], codes[start:], sums, offset)
    return sums


@inner
def _add_tile(
    tile: np.ndarray, down: int, across: int, weights: np.ndarray, codes: np.ndarray, sums: np.ndarray, offset: int
) -> None:
    for row in range(down):
        source, target, weight = tile[row], sums[codes[row], offset:], weights[row]
        for place in range(across):
            target[place] += weight * source[place]


@inner
def _sum_norms(
    queries: np.ndarray, values: np.ndarray, weights: np.ndarray, codes: np.ndarray, work: Work, sums: np.ndarray
) -> None:
    for offset in range(0, len(queries), len(work.panels) * WIDTH):
        count = load_panels(queries, offset, work)
        for start in range(0, len(values), DOWN):
            down = load_rows(values, start, work)
            for first in range(0, count, ACROSS):
                across = min(ACROSS, count - first)
                fill(work, down, first, across)
                _add_tile(work.tile, down, across, weights[start:], codes[start:], sums, offset + first)


def triangle_sums(
    part: int, parts: int, distance: Distance, values: np.ndarray, weights: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """One of `parts` arrays that add up to the `cluster_sums` of rows with themselves, each pair measured once.

    The rows are sorted by their codes, and the distance has a `tile_norm`.
    """
    sums, work = (
        np.zeros((codes[-1] + 1, len(values))),
        new_work(distance.tile_norm, distance.p, values.shape[1], _STRIP),
    )
    _sum_triangle(part, parts, as_rows(values), frozen(weights), frozen(codes), work, sums)
    return sums


@inner
def _sum_triangle(
    part: int, parts: int, values: np.ndarray, weights: np.ndarray, codes: np.ndarray, work: Work, sums: np.ndarray
) -> None:
    strip = len(work.panels) * WIDTH
    for offset in range(part * strip, len(values), parts * strip):
        count = load_panels(values, offset, work)
        for start in range(offset, len(values), DOWN):
            down = load_rows(values, start, work)
            for first in range(0, count, ACROSS):
                across, place = min(ACROSS, count - first), offset + first
                fill(work, down, first, across)
                _add_tile(work.tile, down, across, weights[start:], codes[start:], sums, place)
                if start >= offset + strip:  # within the strip, both orders of a pair are measured
                    _add_mirror(work.tile, down, weights[place:], codes[place:], sums, start)


@summing_inner
def _add_mirror(
    tile: np.ndarray, down: int, weights: np.ndarray, codes: np.ndarray, sums: np.ndarray, start: int
) -> None:
    """Add a tile of full width the other way round, one run of equal codes at a time."""
    low = 0
    while low < ACROSS:
        high = ACROSS
        while codes[high - 1] != codes[low]:
            high -= 1
        shares = weights[low:high]
        for row in range(down):
            run, total = tile[row, low:high], 0.0
            for place in range(len(run)):
                total += shares[place] * run[place]
            sums[codes[low], start + row] += total
        low = high


def from_sums(sums: np.ndarray, totals: np.ndarray, codes: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
    """The silhouettes of rows with these `codes` and `weights`, in clusters whose weights are `totals`."""
    own, others = (codes, np.arange(len(codes))), totals[codes] - weights
    alone = others <= 1e-12 * totals[codes]
    within = sums[own] / np.where(alone, 1, others)
    means = sums / totals[:, None]
    means[own] = np.inf
    between = means.min(axis=0)
    larger = np.maximum(within, between)
    return np.where(alone, 0, (between - within) / np.where(larger > 0, larger, 1))
