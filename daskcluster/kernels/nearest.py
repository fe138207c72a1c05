"""Each row's nearest centre, as direct float64 differences would find it, at the speed of float32.

A tile of rows is centred, scaled and transposed, then multiplied with the centres in registers. The product's
rounding error has a known bound. Rows whose two best scores lie within it are settled directly, and then by the
lower index.
"""

import math
from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inlined, inner, summing_inner
from daskcluster.kernels.simd import (
    LANES,
    column,
    four_columns,
    lanes_not_above,
    load,
    multiply_add,
    prefetch,
    root,
    splat,
    splat_bits,
    store,
    where_less,
)

TILE = 128
"""Rows scored at a time."""
GROUP = 6
"""Centres scored at a time: twelve accumulators fill AVX2's sixteen registers."""
_PANELS = TILE // LANES
# Scaled squares are trusted between these, well inside float32's range.
TINY, HUGE = 1e-30, 1e30


class Centers(NamedTuple):
    """Centres laid out for `scan`."""

    exact: np.ndarray  # (k, d) float64
    packed: np.ndarray  # (groups, d, GROUP) float32: -2 * scale * (centre - origin)
    norms: np.ndarray  # (groups * GROUP,) float32: squared and scaled, with infinity as padding
    origin: np.ndarray  # (d,) float64
    scale: float  # a power of two


class Tile(NamedTuple):
    """One thread's work space. `scan` reads `rows`, and fills `labels`, `upper` and `lower`."""

    rows: np.ndarray
    labels: np.ndarray
    upper: np.ndarray  # scaled: no less than the distance to the nearest centre
    lower: np.ndarray  # scaled: no more than the distance to any other
    norms: np.ndarray
    frame: np.ndarray  # (d, 3), in the rows' type: see `simd.column`
    panels: np.ndarray  # (panels, d, LANES), centred and scaled
    scores: np.ndarray  # (panels, padded k, LANES): scaled squared distances, less the row's norm


def pack(centers: np.ndarray) -> Centers:
    """Lay out `(k, d)` centres. The origin and scale are medians, so a remote centre costs no precision."""
    exact = np.array(centers, dtype=np.float64, order="C")
    k, d = exact.shape
    groups = -(-k // GROUP)
    packed, norms, origin = np.zeros((groups, d, GROUP), np.float32), np.empty(groups * GROUP, np.float32), np.empty(d)
    scale = _choose_frame(exact, origin, np.empty(min(k, 9)))
    _pack(exact, origin, scale, packed, norms)
    return Centers(exact, packed, norms, origin, scale)


@inner
def _choose_frame(exact: np.ndarray, origin: np.ndarray, few: np.ndarray) -> float:
    """Fill `origin` and return the scale, from as many evenly spaced centres as `few` has room for."""
    step = len(exact) // len(few)
    for feature in range(len(origin)):
        for place in range(len(few)):
            few[place] = exact[place * step, feature]
        origin[feature] = _median(few)
    for place in range(len(few)):
        few[place] = 0.0
        for feature in range(len(origin)):
            few[place] = max(few[place], abs(exact[place * step, feature] - origin[feature]))
    spread = _median(few)
    spread = spread if spread > 0 else few[-1]
    return math.ldexp(1.0, -math.frexp(spread)[1]) if spread > 1e-300 else 1.0


@inner
def _median(few: np.ndarray) -> float:
    """It sorts `few`."""
    for end in range(1, len(few)):
        for place in range(end, 0, -1):
            few[place - 1], few[place] = min(few[place - 1], few[place]), max(few[place - 1], few[place])
    return few[len(few) // 2]


@inner
def _pack(exact: np.ndarray, origin: np.ndarray, scale: float, packed: np.ndarray, norms: np.ndarray) -> None:
    for center in range(len(exact), len(norms)):
        norms[center] = np.inf
    for center in range(exact.shape[0]):
        norm = 0.0
        for feature in range(exact.shape[1]):
            # A clipped centre still scores above HUGE, and never NaN.
            value = np.float32(min(max((exact[center, feature] - origin[feature]) * scale, -1e19), 1e19))
            packed[center // GROUP, feature, center % GROUP] = -2 * value
            norm += np.float64(value) * value
        norms[center] = norm


def _aligned(*shape: int) -> np.ndarray:
    """Float32 zeros that start on a cache line."""
    size = shape[0] * shape[1] * shape[2]
    space = np.zeros(size + 16, np.float32)
    start = -space.__array_interface__["data"][0] % 64 // 4
    return space[start : start + size].reshape(shape)


def new_tile(values: np.ndarray, centers: Centers) -> Tile:
    d = values.shape[1]
    fit_frame(centers, frame := np.empty((d, 3), values.dtype))
    return Tile(
        np.zeros(TILE, np.int64),
        np.zeros(TILE, np.int32),
        np.zeros(TILE, np.float32),
        np.zeros(TILE, np.float32),
        np.zeros(TILE, np.float32),
        frame,
        _aligned(_PANELS, d, LANES),
        _aligned(_PANELS, len(centers.norms), LANES),
    )


def tile_bytes(k: int, d: int) -> int:
    """What a tile and its centres take."""
    return TILE * (4 * d + 4 * k) + 24 * d + 12 * k * d


@summing_inner
def squared_distance(values: np.ndarray, row: int, others: np.ndarray, other: int) -> float:
    """The direct float64 answer, which settles every close call."""
    total = 0.0
    for feature in range(values.shape[1]):
        difference = np.float64(values[row, feature]) - np.float64(others[other, feature])
        total += difference * difference
    return total


@inner
def fit_frame(centers: Centers, frame: np.ndarray) -> None:
    """Ready a tile for new centres.

    Float32 rows lose at most four roundings by it, since none is nearer to the origin than its rounding is.

    A scale beyond their range gives NaN, and so leaves every row to direct differences.
    """
    for feature in range(len(frame)):
        frame[feature, 0], frame[feature, 1] = centers.origin[feature], centers.scale
        rest = (frame[feature, 0] - centers.origin[feature]) * centers.scale
        frame[feature, 2] = rest if frame[feature, 1] == centers.scale else np.nan


@inner
def _transpose(values: np.ndarray, start: int, offset: int, tile: Tile) -> None:
    """Put a vector's worth of `tile.rows` at `offset` in the panels, and their squared lengths in `tile.norms`."""
    d, rows, frame, panels = values.shape[1], tile.rows, tile.frame, tile.panels
    norm = other = splat(0)
    # A processor cannot follow this many rows at once, so where they are consecutive it is told what comes next.
    consecutive, ahead = rows[start + LANES - 1] == rows[start] + LANES - 1, rows[start] * d + max(LANES * d, 2048)
    for first in range(0, d - 3, 4):
        if consecutive:
            prefetch(values, ahead + first * LANES)
        a, b, c, e = four_columns(values, rows, start, first, frame)
        store(panels, offset + first * LANES, a)
        store(panels, offset + (first + 1) * LANES, b)
        store(panels, offset + (first + 2) * LANES, c)
        store(panels, offset + (first + 3) * LANES, e)
        norm, other = multiply_add(a, a, multiply_add(b, b, norm)), multiply_add(c, c, multiply_add(e, e, other))
    if consecutive and d > 4 and d % 4:
        prefetch(values, ahead + (d - 4) * LANES)
    if d > 4 and d % 4 > 1:
        _, b, c, e = four_columns(values, rows, start, d - 4, frame)
        store(panels, offset + (d - 3) * LANES, b)
        store(panels, offset + (d - 2) * LANES, c)
        store(panels, offset + (d - 1) * LANES, e)
    else:
        for feature in range(d - d % 4, d):
            store(panels, offset + feature * LANES, column(values, rows, start, feature, frame))
    for feature in range(d - d % 4, d):
        lanes = load(panels, offset + feature * LANES)
        norm = multiply_add(lanes, lanes, norm)
    store(tile.norms, start, norm + other)


@inner
def score(values: np.ndarray, count: int, centers: Centers, tile: Tile) -> None:
    """Fill `tile.scores` and `tile.norms` for the first `count` of `tile.rows`."""
    d, packed, norms, n_panels = values.shape[1], centers.packed, centers.norms, (count + LANES - 1) // LANES
    for slot in range(count, n_panels * LANES):
        tile.rows[slot] = tile.rows[0]
    # The smaller side stays in the cache while the other streams past.
    together = 1 if len(norms) < TILE // 2 else _PANELS
    for base in range(0, n_panels, together):
        here = min(together, n_panels - base)
        for panel in range(here):
            _transpose(values, (base + panel) * LANES, panel * d * LANES, tile)
        for group in range(packed.shape[0]):
            first = group * GROUP
            for panel in range(here):
                s0, s1, s2 = splat(norms[first]), splat(norms[first + 1]), splat(norms[first + 2])
                s3, s4, s5 = splat(norms[first + 3]), splat(norms[first + 4]), splat(norms[first + 5])
                for feature in range(d):
                    lanes = load(tile.panels, (panel * d + feature) * LANES)
                    s0 = multiply_add(lanes, splat(packed[group, feature, 0]), s0)
                    s1 = multiply_add(lanes, splat(packed[group, feature, 1]), s1)
                    s2 = multiply_add(lanes, splat(packed[group, feature, 2]), s2)
                    s3 = multiply_add(lanes, splat(packed[group, feature, 3]), s3)
                    s4 = multiply_add(lanes, splat(packed[group, feature, 4]), s4)
                    s5 = multiply_add(lanes, splat(packed[group, feature, 5]), s5)
                offset = ((base + panel) * len(norms) + first) * LANES
                store(tile.scores, offset, s0)
                store(tile.scores, offset + LANES, s1)
                store(tile.scores, offset + 2 * LANES, s2)
                store(tile.scores, offset + 3 * LANES, s3)
                store(tile.scores, offset + 4 * LANES, s4)
                store(tile.scores, offset + 5 * LANES, s5)


@inner
def rounding(d: int) -> float:
    """`r` such that a scored square is within `r * (4 * norm + true square)` of the truth.

    The error is at most `(d + 12) * 2**-24 * (|x| + |c|)**2`, and `|c| <= |x| + distance`. The rest of the
    constant covers the rounding of the bounds themselves.
    """
    return (d + 22) * 2.0**-23


@inlined
def two_least(tile: Tile, panel: int, k: int) -> tuple:
    """Vectors of a panel's least scores and next least, both at most `HUGE`, and the bits of the first's centre."""
    best, second, label = splat(HUGE), splat(HUGE), splat(0)
    for center in range(k):
        scored = load(tile.scores, (panel * tile.scores.shape[1] + center) * LANES)
        loser = where_less(scored, best, best, scored)
        second = where_less(loser, second, loser, second)
        lowest = where_less(scored, best, scored, best)
        label = where_less(lowest, best, splat_bits(center), label)
        best = lowest
    return best, second, label


@inner
def scan(values: np.ndarray, count: int, centers: Centers, tile: Tile) -> None:
    """Find the nearest centre of the first `count` of `tile.rows`, with bounds on the two least distances."""
    score(values, count, centers, tile)
    k, d = centers.exact.shape
    error = rounding(d)
    zero, huge, close = splat(0), splat(HUGE), 0
    for panel in range((count + LANES - 1) // LANES):
        best, second, label = two_least(tile, panel, k)
        norm = load(tile.norms, panel * LANES)
        slack = multiply_add(norm, splat(4 * error), splat(TINY))
        upper = (best + norm + slack) * splat(1 / (1 - error))
        lower = (second + norm - slack) * splat(1 / (1 + error))
        store(tile.labels, panel * LANES, label)
        upper, lower = root(where_less(norm, huge, upper, splat(np.inf))), root(where_less(zero, lower, lower, zero))
        store(tile.upper, panel * LANES, upper)
        store(tile.lower, panel * LANES, lower)
        close |= lanes_not_above(lower, upper)
    for slot in range(count if close else 0):
        if not tile.upper[slot] < tile.lower[slot]:
            _settle(values, slot, centers, tile)


@inner
def scan_from(values: np.ndarray, start: int, centers: Centers, tile: Tile) -> int:
    """`scan` a tile of consecutive rows, and count them."""
    count = min(TILE, len(values) - start)
    for slot in range(count):
        tile.rows[slot] = start + slot
    scan(values, count, centers, tile)
    return count


@inner
def _settle(values: np.ndarray, slot: int, centers: Centers, tile: Tile) -> None:
    """Measure directly each centre that the scores cannot rule out."""
    error, norm = rounding(values.shape[1]), np.float64(tile.norms[slot])
    upper = np.float64(tile.upper[slot]) ** 2
    cut = upper * (1 + error) + 4 * error * norm + TINY - norm if upper < HUGE / 2 else np.inf
    panel, lane, row = slot // LANES, slot % LANES, tile.rows[slot]
    best, label = np.inf, 0
    for center in range(centers.exact.shape[0]):
        if not tile.scores[panel, center, lane] > cut:
            squared = squared_distance(values, row, centers.exact, center)
            if squared < best:
                best, label = squared, center
    tile.labels[slot] = label


@inner
def _label(values: np.ndarray, centers: Centers, tile: Tile, labels: np.ndarray, others: np.ndarray) -> None:
    for start in range(0, len(values), TILE):
        count = scan_from(values, start, centers, tile)
        for slot in range(count):
            labels[np.uint64(start + slot)] = tile.labels[slot]
        if len(others):
            for slot in range(count):
                others[start + slot] = tile.lower[slot] / centers.scale


def nearest(values: np.ndarray, centers: Centers) -> np.ndarray:
    """The int32 index of each row's nearest centre."""
    labels = np.empty(len(values), np.int32)
    _label(values, centers, new_tile(values, centers), labels, np.empty(0))
    return labels


def two_nearest(values: np.ndarray, centers: Centers) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, and a tight lower bound on its distance to the next."""
    labels, others = np.empty(len(values), np.int32), np.empty(len(values))
    _label(values, centers, new_tile(values, centers), labels, others)
    return labels, others


@inner
def _measure(values: np.ndarray, centers: np.ndarray, labels: np.ndarray, squared: np.ndarray) -> None:
    for row in range(len(values)):
        squared[row] = squared_distance(values, row, centers, np.int64(labels[row]))


def squared_distances(values: np.ndarray, centers: Centers, labels: np.ndarray) -> np.ndarray:
    """Each row's squared distance to the centre that `labels` gives it, in float64."""
    squared = np.empty(len(values))
    _measure(values, centers.exact, labels, squared)
    return squared
