"""Silhouettes under a squared norm, for which each cluster's mean and spread stand for all its rows.

With `unit`, rows are scaled to length one as they are used, which spares a float64 copy of the block.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.groups import Groups
from daskcluster.kernels.jit import inner, summing_inner
from daskcluster.kernels.labels import encode
from daskcluster.kernels.nearest import (
    TILE,
    Centers,
    Tile,
    new_tile,
    pack,
    rounding,
    score,
    squared_distance,
    two_least,
)
from daskcluster.kernels.simd import LANES, store
from daskcluster.kernels.values import as_rows, frozen


@summing_inner
def _inverse_length(values: np.ndarray, row: int) -> float:
    """Zero for a zero row."""
    squared = 0.0
    for feature in range(values.shape[1]):
        squared += np.float64(values[row, feature]) ** 2
    if 1e-280 < squared < 1e280:
        return 1 / np.sqrt(squared)
    length = 0.0
    for feature in range(values.shape[1]):
        length = np.hypot(length, np.float64(values[row, feature]))
    return 1 / max(length, 1e-308) if length > 0 else 0.0


def measure_clouds(values: np.ndarray, labels: np.ndarray, unit: bool) -> Groups:
    """Unweighted groups in one sweep, from sums about each cluster's first row."""
    distinct, codes = encode(labels)
    counts = np.zeros(len(distinct), np.int64)
    anchors, offsets, squares = np.zeros((3, len(distinct), values.shape[1]))
    _add_rows(as_rows(values), codes, unit, counts, anchors, offsets, squares)
    shifts, no_range = offsets / counts[:, None], np.empty((len(distinct), 0))
    scatter = np.maximum(squares - offsets * shifts, 0)
    return Groups(distinct, counts, counts.astype(np.float64), anchors + shifts, scatter, no_range, no_range)


@inner
def _add_rows(
    values: np.ndarray,
    codes: np.ndarray,
    unit: bool,
    counts: np.ndarray,
    anchors: np.ndarray,
    offsets: np.ndarray,
    squares: np.ndarray,
) -> None:
    for row in range(len(values)):
        cluster, factor = np.uint64(codes[row]), _inverse_length(values, row) if unit else 1.0
        if counts[cluster] == 0:
            for feature in range(values.shape[1]):
                anchors[cluster, feature] = values[row, feature] * factor
        counts[cluster] += 1
        for feature in range(values.shape[1]):
            offset = values[row, feature] * factor - anchors[cluster, feature]
            offsets[cluster, feature] += offset
            squares[cluster, feature] += offset * offset


class Clouds(NamedTuple):
    """Clusters to which a row's mean squared distance is that to the mean, plus the cluster's spread."""

    centers: Centers  # whose `norms` include the spreads
    spreads: np.ndarray
    counts: np.ndarray
    unit: bool


def clouds_of(groups: Groups, unit: bool) -> Clouds:
    scatter, centers = groups.scatter.sum(axis=1), pack(groups.means)
    if unit:  # A zero row counts as 2 from a unit row, where the norm says 1. The squared lengths tell their number.
        scatter += np.rint(groups.counts * (1 - np.square(groups.means).sum(axis=1)) - scatter)
    spreads = scatter / groups.counts
    with np.errstate(over="ignore"):
        centers.norms[: len(spreads)] += spreads * centers.scale * centers.scale
    return Clouds(centers, spreads, groups.counts, unit)


def from_clouds(values: np.ndarray, codes: np.ndarray, clouds: Clouds) -> np.ndarray:
    """Each row's silhouette. Float32 scores pick the next cluster, and float64 measures it."""
    scaled, result = np.zeros((TILE, values.shape[1])), np.empty(len(values))
    tile = new_tile(scaled, clouds.centers)
    _score_clouds(as_rows(values), frozen(codes), clouds, scaled, frozen(scaled), tile, result)
    return result


@inner
def _score_clouds(
    rows: np.ndarray,
    codes: np.ndarray,
    clouds: Clouds,
    scaled: np.ndarray,
    values: np.ndarray,
    tile: Tile,
    result: np.ndarray,
) -> None:
    """`values` is `scaled`, read-only, as the other kernels are compiled for."""
    error, means, spreads = rounding(rows.shape[1]), clouds.centers.exact, clouds.spreads
    noise = 1e-29 if clouds.unit else 0.0  # how far apart rounding leaves rows of one direction
    for start in range(0, len(rows), TILE):
        count = min(TILE, len(rows) - start)
        for slot in range(count):
            row = np.uint64(start + slot)
            factor = _inverse_length(rows, np.int64(row)) if clouds.unit else 1.0
            for feature in range(rows.shape[1]):
                scaled[slot, feature] = rows[row, feature] * factor
            tile.rows[slot], result[row] = slot, factor > 0  # a zero row is equally far from every cluster
        score(values, count, clouds.centers, tile)
        for slot in range(count):
            tile.scores[slot // LANES, codes[start + slot], slot % LANES] = np.inf
        for panel in range((count + LANES - 1) // LANES):
            best, second, label = two_least(tile, panel, len(clouds.counts))
            store(tile.labels, panel * LANES, label)
            store(tile.upper, panel * LANES, best)
            store(tile.lower, panel * LANES, second)
        for slot in range(count):
            row, own = start + slot, np.int64(codes[start + slot])
            size = clouds.counts[own]
            within = (squared_distance(values, slot, means, own) + spreads[own]) * size / max(size - 1, 1)
            cut = _cut(tile.upper[slot], tile.norms[slot], error)
            if tile.lower[slot] > cut:
                other = np.int64(tile.labels[slot])
                between = squared_distance(values, slot, means, other) + spreads[other]
            else:
                between = _settle(values, slot, own, cut, clouds, tile)
            larger = max(within, between)
            result[row] *= (between - within) / larger if size > 1 and larger > noise else 0.0


@inner
def _cut(best: float, norm: float, error: float) -> float:
    """A cluster that scores above this is farther than the best, whatever the rounding of both."""
    trusted = norm < 1e30 and abs(best) < 1e30 and error < 0.1
    return best + 3 * error * (5 * np.float64(norm) + abs(best)) + 1e-30 if trusted else np.inf


@inner
def _settle(values: np.ndarray, slot: int, own: int, cut: float, clouds: Clouds, tile: Tile) -> float:
    least = np.inf
    for cluster in range(len(clouds.counts)):
        if cluster != own and not tile.scores[slot // LANES, cluster, slot % LANES] > cut:
            least = min(least, squared_distance(values, slot, clouds.centers.exact, cluster) + clouds.spreads[cluster])
    return least
