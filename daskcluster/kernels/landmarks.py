"""Each row's few nearest landmarks, and its ties to them.

Float32 scores only rule landmarks out. Those that are left are measured by direct float64 differences, and ties
go to the lower index.
"""

import numpy as np

from daskcluster.kernels.jit import inner
from daskcluster.kernels.masks import lowest_bit
from daskcluster.kernels.nearest import HUGE, TINY, Centers, Tile, new_tile, rounding, score, squared_distance
from daskcluster.kernels.simd import LANES, lanes_not_above, load, multiply_add, splat, store, where_less

WHOLE = 2**15
"""What a row's ties add up to, but for rounding. They are integers, so that no order of summing changes a sum."""
_WEAKEST = 0.01


@inner
def _shortlist(tile: Tile, m: int, d: int, least: np.ndarray, listed: np.ndarray) -> int:
    """Fill `listed` with the landmarks that may be among a lane's `len(least)` nearest, and those lanes as bits.

    The minima of disjoint groups are distinct landmarks, so the highest of the `len(least)` lowest is a bound.
    """
    count, groups = len(least), min(4 * len(least) + 1, m)
    for place in range(count):
        store(least, place * LANES, splat(np.inf))
    for group in range(groups):
        lowest = splat(np.inf)
        for landmark in range(group, m, groups):
            scored = load(tile.scores, landmark * LANES)
            lowest = where_less(scored, lowest, scored, lowest)
        for place in range(count):
            held = load(least, place * LANES)
            store(least, place * LANES, where_less(lowest, held, lowest, held))
            lowest = where_less(lowest, held, held, lowest)
    # The bound's landmark may be scored too low, and a nearer one too high: see `rounding`.
    error, norm, bound = rounding(d), load(tile.norms, 0), load(least, (count - 1) * LANES)
    slack = multiply_add(norm, splat(8 * error), (bound + norm) * splat(2 * error) + splat(TINY))
    bound = multiply_add(slack, splat(1 / (1 - error)), bound)
    bound = where_less(norm + norm + bound, splat(HUGE), bound, splat(np.inf))
    length = 0
    for landmark in range(m):
        lanes = lanes_not_above(load(tile.scores, landmark * LANES), bound)
        listed[length, 0], listed[length, 1] = landmark, lanes
        length += lanes != 0
    return length


@inner
def _find(
    values: np.ndarray,
    landmarks: Centers,
    tile: Tile,
    least: np.ndarray,
    listed: np.ndarray,
    indices: np.ndarray,
    squared: np.ndarray,
) -> None:
    m, d = landmarks.exact.shape
    for start in range(0, len(values), LANES):
        count = min(LANES, len(values) - start)
        for slot in range(count):
            tile.rows[slot] = start + slot
        score(values, count, landmarks, tile)
        for entry in range(_shortlist(tile, m, d, least, listed)):
            landmark, lanes = listed[entry, 0], listed[entry, 1] & ((1 << count) - 1)
            while lanes:
                row = start + lowest_bit(lanes)
                lanes &= lanes - 1
                found, distance, placed = landmark, squared_distance(values, row, landmarks.exact, landmark), False
                # An insertion with no branch to mispredict.
                for place in range(len(least)):
                    held, held_distance = indices[row, place], squared[row, place]
                    placed |= distance < held_distance
                    indices[row, place], squared[row, place] = found if placed else held, min(distance, held_distance)
                    found, distance = held if placed else found, max(distance, held_distance)


def few_nearest(values: np.ndarray, landmarks: Centers, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of each row's `count` nearest landmarks, nearest first, and the squared distances to them.

    `count` is at most the number of landmarks.
    """
    indices, squared = np.zeros((len(values), count), np.int32), np.full((len(values), count), np.inf)
    least, listed = np.empty((count, LANES), np.float32), np.empty((len(landmarks.exact), 2), np.int64)
    _find(values, landmarks, new_tile(values, landmarks), least, listed, indices, squared)
    return indices, squared


@inner
def _weigh(indices: np.ndarray, squared: np.ndarray, lone: np.ndarray, gamma: float, ties: np.ndarray) -> None:
    last = squared.shape[1] - 1
    for row in range(len(ties)):
        least, edge = squared[row, 0], squared[row, last]
        # A row that alone makes a landmark is no nearer to it than to the next, or it would be tied to itself only.
        if last and lone[indices[row, 0]] and least <= 1e-12 * squared[row, 1]:
            least = squared[row, 1]
        total = 0.0
        for place in range(ties.shape[1]):
            excess = max(squared[row, place] - least, 0.0)
            if not least < edge < np.inf:
                weight = 1.0 if place == 0 or squared[row, place] <= least < np.inf else 0.0
            elif gamma:
                weight = np.exp(-gamma * excess)
            else:
                weight = 1 - excess / (edge - least)
                weight = weight if weight >= _WEAKEST else 0.0
            squared[row, place] = weight
            total += weight
        for place in range(ties.shape[1]):
            ties[row, place] = np.int64(squared[row, place] * (WHOLE / total) + 0.5)


def tie(
    values: np.ndarray, landmarks: Centers, lone: np.ndarray, count: int, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `count` nearest landmarks and the next, and the int64 weights of its ties to the former.

    A weight falls in line with the squared distance, to zero at the next landmark (Nie et al. 2016), and one under
    a hundredth of the row's strongest is cut. With a `gamma` above zero, weights are Gaussian instead.
    """
    indices, squared = few_nearest(values, landmarks, min(count + 1, len(lone)))
    ties = np.empty((len(values), min(count, len(lone))), np.int64)
    _weigh(indices, squared, lone, gamma, ties)
    return indices, ties
