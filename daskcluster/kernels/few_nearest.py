"""Each row's few nearest centres.

Float32 scores only rule centres out. Those that are left are measured by direct float64 differences, and ties
go to the lower index.
"""

import numpy as np

from daskcluster.kernels.jit import inner
from daskcluster.kernels.masks import lowest_bit
from daskcluster.kernels.nearest import HUGE, TINY, Centers, Tile, new_tile, rounding, score, squared_distance
from daskcluster.kernels.simd import LANES, lanes_not_above, load, multiply_add, splat, store, where_less
from daskcluster.kernels.values import frozen


@inner
def _shortlist(tile: Tile, m: int, d: int, least: np.ndarray, listed: np.ndarray) -> int:
    """Fill `listed` with the centres that may be among a lane's `len(least)` nearest, and those lanes as bits.

    The minima of disjoint groups are distinct centres, so the highest of the `len(least)` lowest is a bound.
    """
    count, groups = len(least), min(4 * len(least) + 1, m)
    for place in range(count):
        store(least, place * LANES, splat(np.inf))
    for group in range(groups):
        lowest = splat(np.inf)
        for center in range(group, m, groups):
            scored = load(tile.scores, center * LANES)
            lowest = where_less(scored, lowest, scored, lowest)
        for place in range(count):
            held = load(least, place * LANES)
            store(least, place * LANES, where_less(lowest, held, lowest, held))
            lowest = where_less(lowest, held, held, lowest)
    # The bound's centre may be scored too low, and a nearer one too high: see `rounding`.
    error, norm, bound = rounding(d), load(tile.norms, 0), load(least, (count - 1) * LANES)
    slack = multiply_add(norm, splat(8 * error), (bound + norm) * splat(2 * error) + splat(TINY))
    bound = multiply_add(slack, splat(1 / (1 - error)), bound)
    bound = where_less(norm + norm + bound, splat(HUGE), bound, splat(np.inf))
    length = 0
    for center in range(m):
        lanes = lanes_not_above(load(tile.scores, center * LANES), bound)
        listed[length, 0], listed[length, 1] = center, lanes
        length += lanes != 0
    return length


@inner
def _find(
    values: np.ndarray,
    centers: Centers,
    tile: Tile,
    least: np.ndarray,
    listed: np.ndarray,
    indices: np.ndarray,
    squared: np.ndarray,
) -> None:
    m, d = centers.exact.shape
    for start in range(0, len(values), LANES):
        count = min(LANES, len(values) - start)
        for slot in range(count):
            tile.rows[slot] = start + slot
        score(values, count, centers, tile)
        for entry in range(_shortlist(tile, m, d, least, listed)):
            center, lanes = listed[entry, 0], listed[entry, 1] & ((1 << count) - 1)
            while lanes:
                row = start + lowest_bit(lanes)
                lanes &= lanes - 1
                found, distance, placed = center, squared_distance(values, row, centers.exact, center), False
                # An insertion with no branch to mispredict.
                for place in range(len(least)):
                    held, held_distance = indices[row, place], squared[row, place]
                    placed |= distance < held_distance
                    indices[row, place], squared[row, place] = found if placed else held, min(distance, held_distance)
                    found, distance = held if placed else found, max(distance, held_distance)


def few_nearest(values: np.ndarray, centers: Centers, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of each row's `count` nearest centres, nearest first, and the squared distances to them.

    `count` is at most the number of centres.
    """
    indices, squared = np.zeros((len(values), count), np.int32), np.full((len(values), count), np.inf)
    least, listed = np.empty((count, LANES), np.float32), np.empty((len(centers.exact), 2), np.int64)
    _find(values, centers, new_tile(values, centers), least, listed, indices, squared)
    return indices, squared


def nearest_others(centers: Centers, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`few_nearest` for the centres themselves, each without itself. `count` is less than their number."""
    indices, squared = few_nearest(frozen(centers.exact), centers, count + 1)
    own = np.arange(len(indices))[:, None]
    # A copy with a lower index comes before the centre itself.
    return np.where(indices == own, indices[:, :1], indices)[:, 1:], squared[:, 1:]
