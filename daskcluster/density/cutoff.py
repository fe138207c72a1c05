"""Densities within a cutoff, and the cutoff that gives a share of the rows as neighbours."""

import math
from bisect import bisect_left

import numpy as np

from daskcluster.density.space import Space
from daskcluster.engine.memory import local_budget
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import even_sample
from daskcluster.kernels.cells import Ball
from daskcluster.kernels.densities import Bell, weigh
from daskcluster.kernels.distances import Distance
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.kdtree import build_tree
from daskcluster.kernels.neighbors import search_bytes
from daskcluster.kernels.search import k_nearest

SHARE = 0.02
MOST_NEIGHBORS = 200
"""On average, under the default cutoff. Counting them is most of the cost."""
_PAIRS = 8000  # neighbours that the sample should hold
_SAMPLED = 1000, 2**18


def open_ball(distance: Distance, radius: float) -> Ball:
    """Of the rows strictly closer than `radius`, once their distance is rounded."""

    def reaches(bits: int) -> bool:
        return bool(distance.from_reduced(np.int64(bits).view(np.float64)) >= radius)

    # Positive floats are in the order of their bits.
    first = bisect_left(range(np.float64(np.inf).view(np.int64)), True, key=reaches)
    return Ball(distance.norm, float(distance.p), float(np.int64(first - 1).view(np.float64)))


def bell_of(distance: Distance, cutoff: float) -> Bell:
    """`exp(-(d / cutoff)**2)`, in terms of the reduced distance."""
    if distance.name.startswith("haversine"):
        return Bell(float(distance.from_reduced(4.0) / math.pi / cutoff) ** 2, 1.0, True)
    unit = float(distance.from_reduced(1.0))
    return Bell((unit / cutoff) ** 2, round(math.log2(distance.from_reduced(4.0) / unit), 14), False)


def distinct(points: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | slice]:
    """Rows with their duplicates merged, how many each stands for, and each row's place among them."""
    keys = np.einsum("ij,j->i", points, np.random.default_rng(0).uniform(0.5, 1, points.shape[1]) / points.shape[1])
    ordered = np.sort(keys)
    if 16 * np.count_nonzero(ordered[1:] == ordered[:-1]) < len(keys):
        return points, None, slice(None)
    order = np.argsort(keys)
    points, places = points.take(order, axis=0), np.empty(len(points), np.int64)
    first = np.append(True, (points[1:] != points[:-1]).any(axis=1))
    places[order] = np.cumsum(first) - 1
    return points[first], np.bincount(places).astype(np.float64), places


def default_cutoff(rows: Rows, space: Space) -> float:
    """The distance within which a row has `SHARE` of the others on average, or `MOST_NEIGHBORS` if that is fewer.

    A row's duplicates do not count, or one repeated row could bring the cutoff down to nothing.
    """
    count, distance = rows.tally.count, space.distance
    share = min(SHARE, MOST_NEIGHBORS / count)
    size = int(np.clip(math.sqrt(_PAIRS / share), *_SAMPLED))
    row_bytes, fixed = search_bytes(distance.norm, rows.n_features + 1)
    local_budget().require(2 * min(size, count) * row_bytes + fixed, "choosing the cutoff", "give one")
    drawn = even_sample(rows, size, Draws((0,)).step("cutoff"))
    points, counts = np.unique(space.place(drawn.values, drawn.indices).astype(np.float64), axis=0, return_counts=True)
    if len(points) < 2:
        return 1.0
    weights, norm = counts.astype(np.float64), (distance.norm, float(distance.p))
    wanted = share * (len(drawn) ** 2 - weights @ weights)

    def is_enough(cutoff: float) -> bool:
        ball = Ball(*norm, float(distance.to_reduced(cutoff)))
        return bool(weights @ (weigh(points, points, weights, ball=ball) - weights) >= wanted)

    heaps = np.full((len(points), 2), np.inf)
    k_nearest(*norm, points, np.arange(len(points)), build_tree(points), heaps)
    low = high = max(float(np.median(distance.from_reduced(heaps[:, 0]))), 1e-150)
    while not is_enough(high):
        low, high = high, 2 * high
    while low > 1e-150 and is_enough(low):
        low, high = low / 2, low
    for _ in range(8):
        middle = (low + high) / 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high * (1 + 1e-9)  # since rows at the cutoff itself are left out
