"""Which rows are within a radius of which, for `densities` and `components`.

No neighbour list is kept. A search takes queries and targets, which may be the same array.
"""

import numpy as np

from daskcluster.kernels.boxes import box_gap, row_gap, writable
from daskcluster.kernels.cells import BOXED, Ball, Cells, Grid, Index, Leaves
from daskcluster.kernels.distances import EUCLIDEAN, JACCARD, reduced_distance
from daskcluster.kernels.jit import inlined, inner
from daskcluster.kernels.masks import WIDTH, near_box, near_row
from daskcluster.kernels.tiles import MOST_GROUPS, Tiles

GRID_FEATURES = 3
TREE_FEATURES = 12


def _takes_tiles(norm: int, d: int) -> bool:
    return norm == JACCARD or (norm == EUCLIDEAN and d > TREE_FEATURES)


def search_bytes(norm: int, d: int) -> tuple[int, int]:
    """What a search takes for each query or target, its float64 copy included, and what it takes besides."""
    if _takes_tiles(norm, d):
        return 16 * d + 80 + MOST_GROUPS, 7 * 2**20 + 2**15 * d
    return (40 if d <= GRID_FEATURES else 28) * d + 80, 2**20


def index_of(queries: np.ndarray, targets: np.ndarray, ball: Ball) -> Index:
    same, targets, d = queries is targets, writable(targets), targets.shape[1]
    queries = targets if same else writable(queries)
    if _takes_tiles(ball.norm, d):
        return Tiles(queries, targets, ball)
    return (d <= GRID_FEATURES and Grid.over(queries, targets, ball)) or Leaves(queries, targets, ball)


def unsorted(cells: Cells, values: np.ndarray) -> np.ndarray:
    result = np.empty_like(values)
    result[cells.order] = values
    return result


@inlined
def _is_within(ball: Ball, a: np.ndarray, row: int, b: np.ndarray, other: int) -> bool:
    if ball.norm == JACCARD:
        return reduced_distance(ball.norm, ball.p, a, row, b, other) <= ball.radius
    if a.shape[1] > TREE_FEATURES:  # a sum in vector lanes is faster, and settles all but close calls
        quick = reduced_distance(ball.norm, ball.p, a, row, b, other)
        if abs(quick - ball.radius) > 1e-10 * ball.radius:
            return quick <= ball.radius
    return row_gap(ball.norm, ball.p, a, row, b, other) <= ball.radius


@inlined
def neighbors_in(ball: Ball, points: np.ndarray, row: int, targets: Cells, start: int, stop: int) -> int:
    """A mask of the row's neighbours among the first `WIDTH` targets from `start` to `stop`."""
    count = min(stop - start, WIDTH)
    if ball.norm == EUCLIDEAN and len(targets.columns):
        return near_row(targets.columns, start, ball.radius, points, row) & ((1 << count) - 1)
    return _one_by_one(ball, points, row, targets.points, start, count)


@inner
def _one_by_one(ball: Ball, points: np.ndarray, row: int, others: np.ndarray, start: int, count: int) -> int:
    mask = 0
    for bit in range(count):
        mask |= np.int64(_is_within(ball, points, row, others, start + bit)) << bit
    return mask


@inlined
def reaching(ball: Ball, queries: Cells, start: int, stop: int, targets: Cells, cell: int) -> int:
    """A mask of those of the first `WIDTH` queries from `start` to `stop` that a cell's box does not rule out."""
    count, low, high = min(stop - start, WIDTH), targets.low, targets.high
    mask = (1 << count) - 1
    if targets.starts[cell + 1] - targets.starts[cell] < BOXED:
        return mask
    if ball.norm == EUCLIDEAN:
        return mask & near_box(queries.columns, start, ball.radius, low, high, cell)
    for bit in range(count):
        gap = box_gap(ball.norm, ball.p, queries.points, queries.points, start + bit, low, high, cell)
        mask ^= np.int64(gap > ball.radius) << bit
    return mask
