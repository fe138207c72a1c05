"""A row's mean distance to each cluster: from every pair or, for squared distances, from the clusters' moments."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.distances import Distance
from daskcluster.kernels.jit import inner
from daskcluster.kernels.nearest import TILE, Centers, Tile, new_tile, pack, rounding, score, squared_distance
from daskcluster.kernels.norms import ROOTED, WIDTH
from daskcluster.kernels.pairs import ACROSS, DOWN, Work, fill, load_panels, load_rows, new_work
from daskcluster.kernels.simd import LANES, load, splat, splat_bits, store, where_less
from daskcluster.kernels.values import as_rows, frozen

_STRIP = 256


def cluster_sums(
    distance: Distance, queries: np.ndarray, values: np.ndarray, weights: np.ndarray, codes: np.ndarray, k: int
) -> np.ndarray:
    """The `(k, queries)` weighted sums of distances to each cluster's rows. Both sets of rows are embedded."""
    sums, weights, codes = np.zeros((k, len(queries))), frozen(weights), frozen(codes)
    if distance.from_reduced is np.sqrt or distance.is_reduced:
        norm = distance.norm if distance.is_reduced else ROOTED
        work = new_work(norm, distance.p, values.shape[1], min(len(queries), _STRIP))
        _sum_norms(as_rows(queries), as_rows(values), weights, codes, work, sums)
        return sums
    for offset in range(0, len(queries), _STRIP):
        for start in range(0, len(values), 2 * _STRIP):
            tile = distance.between(values[start : start + 2 * _STRIP], queries[offset : offset + _STRIP])
            _add_tile(tile, *tile.shape, weights[start:], codes[start:], sums, offset)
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


def from_sums(sums: np.ndarray, totals: np.ndarray, codes: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
    """The silhouettes of rows with these `codes` and `weights`, in clusters whose weights are `totals`."""
    own, others = (codes, np.arange(len(codes))), totals[codes] - weights
    alone = others <= 1e-12 * totals[codes]
    within = sums[own] / np.where(alone, 1, others)
    means = sums / totals[:, None]
    means[own] = np.inf
    return np.where(alone, 0, _silhouettes(within, means.min(axis=0)))


def _silhouettes(within: np.ndarray, between: np.ndarray) -> np.ndarray:
    larger = np.maximum(within, between)
    return (between - within) / np.where(larger > 0, larger, 1)


class Clouds(NamedTuple):
    """Clusters to which a row's mean squared distance is that to the mean, plus the cluster's spread."""

    centers: Centers  # whose `norms` include the spreads
    spreads: np.ndarray
    counts: np.ndarray


def clouds_of(means: np.ndarray, spreads: np.ndarray, counts: np.ndarray) -> Clouds:
    centers = pack(means)
    with np.errstate(over="ignore"):
        centers.norms[: len(means)] += spreads * centers.scale * centers.scale
    return Clouds(centers, spreads, counts)


def from_clouds(values: np.ndarray, codes: np.ndarray, clouds: Clouds) -> np.ndarray:
    """Silhouettes under the squared Euclidean norm. Float32 scores pick the next cluster, and float64 measures it."""
    values, result = as_rows(values), np.empty(len(values))
    _score_clouds(values, frozen(codes), clouds, new_tile(values, clouds.centers), result)
    return result


@inner
def _score_clouds(values: np.ndarray, codes: np.ndarray, clouds: Clouds, tile: Tile, result: np.ndarray) -> None:
    for start in range(0, len(values), TILE):
        count = min(TILE, len(values) - start)
        for slot in range(count):
            tile.rows[slot] = start + slot
        score(values, count, clouds.centers, tile)
        for slot in range(count):
            tile.scores[slot // LANES, codes[start + slot], slot % LANES] = np.inf
        _two_least(count, len(clouds.counts), tile)
        for slot in range(count):
            row, own = start + slot, np.int64(codes[start + slot])
            size = clouds.counts[own]
            within = _mean_square(values, row, clouds, own) * size / max(size - 1, 1)
            between = _to_next_cloud(values, slot, own, clouds, tile)
            larger = max(within, between)
            result[row] = (between - within) / larger if size > 1 and larger > 0 else 0.0


@inner
def _mean_square(values: np.ndarray, row: int, clouds: Clouds, cluster: int) -> float:
    return squared_distance(values, row, clouds.centers.exact, cluster) + clouds.spreads[cluster]


@inner
def _two_least(count: int, k: int, tile: Tile) -> None:
    """Put each row's least score in `upper`, its cluster in `labels`, and the next score in `lower`."""
    for panel in range((count + LANES - 1) // LANES):
        best, second, label = splat(np.inf), splat(np.inf), splat(0)
        for cluster in range(k):
            scored = load(tile.scores, (panel * tile.scores.shape[1] + cluster) * LANES)
            loser = where_less(scored, best, best, scored)
            second = where_less(loser, second, loser, second)
            label = where_less(scored, best, splat_bits(cluster), label)
            best = where_less(scored, best, scored, best)
        store(tile.labels, panel * LANES, label)
        store(tile.upper, panel * LANES, best)
        store(tile.lower, panel * LANES, second)


@inner
def _to_next_cloud(values: np.ndarray, slot: int, own: int, clouds: Clouds, tile: Tile) -> float:
    """Every cluster that scores within twice the rounding bound of the best is measured."""
    row, norm, best = tile.rows[slot], np.float64(tile.norms[slot]), np.float64(tile.upper[slot])
    error = rounding(values.shape[1])
    trusted = norm < 1e30 and abs(best) < 1e30 and error < 0.1
    cut = best + 3 * error * (5 * norm + abs(best)) + 1e-30 if trusted else np.inf
    if tile.lower[slot] > cut:
        return _mean_square(values, row, clouds, np.int64(tile.labels[slot]))
    least = np.inf
    for cluster in range(len(clouds.counts)):
        if cluster != own and not tile.scores[slot // LANES, cluster, slot % LANES] > cut:
            least = min(least, _mean_square(values, row, clouds, cluster))
    return least
