"""Ward, centroid and median linkage from the clusters' centres, with no distance matrix.

Each cluster remembers the nearest that it saw when it last looked. Of any two clusters, the one that looked later
saw the other, so the least remembered distance is the least of all, provided that its neighbour is still there. If
not, that cluster looks again (after Müllner 2011). A look screens the others in float32, and measures in float64
those that the screen cannot rule out.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner
from daskcluster.kernels.merges import Merges, new_merges
from daskcluster.kernels.nearest import squared_distance
from daskcluster.kernels.simd import LANES, lanes_not_above, load, multiply_add, splat
from daskcluster.kernels.tournament import Tournament, enter, new_tournament

CENTER_LINKAGES = ("ward", "centroid", "median")
# The largest scaled coordinate: squares of it, and of differences 1e24 times smaller, stay within float32.
_LARGEST = 1e12
_GLANCE = 8


class _Clusters(NamedTuple):
    """A cluster is named by one of its leaves. The live ones fill the first slots."""

    centers: np.ndarray  # (n, d) float64, by name
    weights: np.ndarray
    spreads: np.ndarray  # a pair costs its squared distance over the sum of these
    names: np.ndarray  # by slot
    slots: np.ndarray  # by name
    panels: np.ndarray  # (panels, d + 1, LANES) float32, by slot: the scaled centre, and then the spread
    scale: float


def center_linkage_bytes(n: int, d: int) -> int:
    return (n + LANES) * (12 * d + 128)


def center_linkage(points: np.ndarray, weights: np.ndarray, method: str) -> Merges:
    """The merges of weighted points, in the order that they happen."""
    n, d = points.shape
    centers = points - np.median(points[:: max(1, n // 64)], axis=0).astype(np.float64)
    unit = float(weights.min()) if method == "ward" else 1.0
    weights = weights / unit
    spreads = 0.5 / weights if method == "ward" else np.full(n, 0.5)
    panels = np.zeros((-(-n // LANES), d + 1, LANES), np.float32)
    scale = _LARGEST / max(centers.max(), -centers.min(), 1e-100)
    clusters = _Clusters(centers, weights, spreads, np.arange(n), np.arange(n), panels, scale)
    merges = new_merges(n)
    _agglomerate(clusters, method == "ward", method == "median", new_tournament(n), np.zeros((3, n), np.int64), merges)
    heights = np.sqrt(merges.heights * unit)
    # Ward's heights never fall, but for rounding.
    return merges._replace(heights=np.maximum.accumulate(heights) if method == "ward" else heights)


@inner
def _seat(clusters: _Clusters, name: int, slot: int) -> None:
    clusters.names[slot], clusters.slots[name] = name, slot
    d = clusters.centers.shape[1]
    for feature in range(d):
        clusters.panels[slot // LANES, feature, slot % LANES] = clusters.centers[name, feature] * clusters.scale
    clusters.panels[slot // LANES, d, slot % LANES] = max(clusters.spreads[name], 1e-30)


@inner
def _look(clusters: _Clusters, name: int, live: int, onward: bool) -> tuple[int, float]:
    """The cheapest partner and its cost. With `onward`, the earlier panels are left out."""
    centers, spreads, panels = clusters.centers, clusters.spreads, clusters.panels
    d, count = centers.shape[1], (live + LANES - 1) // LANES
    home, seat = clusters.slots[name] // LANES, clusters.slots[name] % LANES
    norm = 0.0
    for feature in range(d):
        norm += np.float64(panels[home, feature, seat]) ** 2
    # Rounding moves a distance by at most e = 2**-22 * |centre|, and (D - e)**2 >= D**2 * (1 - t) - e**2 / t.
    slack = splat(norm * 2.0**-33 + 1e-30)
    margin = clusters.scale**2 * (1 + 2.0**-9 + (d + 16) * 2.0**-22)
    spread, limit = splat(panels[home, d, seat]), splat(np.inf)
    partner, least = name, np.inf
    # Sorted rows have their neighbours beside them, so starting at home tightens the limit at once.
    for step in range(home, count if onward else home + count):
        panel = step if step < count else step - count
        start, squared = panel * (d + 1) * LANES, splat(0)
        reach, first, hits = multiply_add(limit, load(panels, start + d * LANES) + spread, slack), 0, 1
        while hits and first < d:  # a remote panel is ruled out by its first features
            stop = first + _GLANCE if first + 2 * _GLANCE <= d else d
            for feature in range(first, stop):
                difference = load(panels, start + feature * LANES) - splat(panels[home, feature, seat])
                squared = multiply_add(difference, difference, squared)
            first, hits = stop, lanes_not_above(squared, reach)
        if not hits:
            continue
        for slot in range(panel * LANES, min((panel + 1) * LANES, live)):
            if hits >> (slot - panel * LANES) & 1 and clusters.names[slot] != name:
                other = clusters.names[slot]
                cost = squared_distance(centers, name, centers, other) / (spreads[name] + spreads[other])
                if cost < least or partner == name:
                    partner, least = other, cost
        if least == 0:
            break
        limit = splat(least * margin + 1e-30)
    return partner, least


@inner
def absorb(
    centers: np.ndarray, weights: np.ndarray, spreads: np.ndarray, a: int, b: int, ward: bool, median: bool
) -> None:
    """Make `a` the union of `a` and `b`."""
    weights[a] += weights[b]
    share = 0.5 if median else weights[b] / weights[a]
    for feature in range(centers.shape[1]):
        centers[a, feature] += share * (centers[b, feature] - centers[a, feature])
    spreads[a] = 0.5 / weights[a] if ward else 0.5


@inner
def _agglomerate(
    clusters: _Clusters, ward: bool, median: bool, queue: Tournament, notes: np.ndarray, merges: Merges
) -> None:
    centers, weights = clusters.centers, clusters.weights
    partners, looked, changed = notes[0], notes[1], notes[2]
    n = len(centers)
    for name in range(n):
        _seat(clusters, name, name)
    for name in range(n):
        partners[name], cost = _look(clusters, name, n, np.bool_(True))
        enter(queue, name, cost)
    done = 0
    while done < n - 1:
        a = queue.winners[1]
        b = partners[a]
        if changed[b] <= looked[a]:
            merges.a[done], merges.b[done], merges.heights[done] = a, b, queue.keys[a]
            done += 1
            changed[a] = changed[b] = done
            absorb(centers, weights, clusters.spreads, a, b, ward, median)
            _seat(clusters, a, clusters.slots[a])
            _seat(clusters, clusters.names[n - done], clusters.slots[b])
            enter(queue, b, np.inf)
        partners[a], cost = _look(clusters, a, n - done, np.bool_(False))
        looked[a] = done
        enter(queue, a, cost)
