"""What density methods ask of the rows within a radius: their weight, their connections, their lowest label.

No neighbour list is kept. Each function takes queries and targets, which may be the same array.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.boxes import box_gap, box_span, row_gap, writable
from daskcluster.kernels.cells import BOXED, MIXED, Ball, Cells, Grid, Index, Leaves
from daskcluster.kernels.distances import EUCLIDEAN, JACCARD, reduced_distance
from daskcluster.kernels.jit import inlined, inner
from daskcluster.kernels.tiles import MOST_GROUPS, Tiles
from daskcluster.kernels.union_find import find, flatten, union

GRID_FEATURES = 3
TREE_FEATURES = 12
NO_LABEL = np.iinfo(np.int64).max
SEARCH_BYTES = 6 * 2**20
"""What a search takes whatever its rows."""
# Terms of a smooth density are multiples of this, so that their sum is exact in any order.
_QUANTUM = 2.0**-28


def search_row_bytes(d: int) -> int:
    """What a search takes for each query or target, its float64 copy included."""
    return 32 * d + 80 if d <= GRID_FEATURES else 20 * d + 80 + (MOST_GROUPS if d > TREE_FEATURES else 0)


class Bell(NamedTuple):
    """A neighbour counts as `exp(-scale * reduced**power)`, or with `arc` as that of its great-circle distance."""

    scale: float
    power: float
    arc: bool


FLAT = Bell(0.0, 1.0, False)


def _index(queries: np.ndarray, targets: np.ndarray, ball: Ball) -> Index:
    same, targets, d = queries is targets, writable(targets), targets.shape[1]
    queries = targets if same else writable(queries)
    if ball.norm == JACCARD or (ball.norm == EUCLIDEAN and d > TREE_FEATURES):
        return Tiles(queries, targets, ball)
    return (d <= GRID_FEATURES and Grid.over(queries, targets, ball)) or Leaves(queries, targets, ball)


def _unsorted(cells: Cells, values: np.ndarray) -> np.ndarray:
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
def _misses(ball: Ball, points: np.ndarray, row: int, targets: Cells, cell: int) -> bool:
    """Whether a cell's box shows that a row has no neighbour in it."""
    return (
        targets.starts[cell + 1] - targets.starts[cell] >= BOXED
        and box_gap(ball.norm, ball.p, points, points, row, targets.low, targets.high, cell) > ball.radius
    )


def weigh(
    queries: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    ball: Ball,
    totals: np.ndarray | None = None,
    enough: float = np.inf,
    bell: Bell = FLAT,
) -> np.ndarray:
    """`totals` plus the weight of each query's neighbours. A query's sum may stop once it is `enough`."""
    if not (len(queries) and len(targets)):
        return np.zeros(len(queries)) if totals is None else totals
    index = _index(queries, targets, ball)
    sums = np.zeros(len(queries)) if totals is None else totals[index.queries.order]
    sizes = np.diff(index.targets.starts)
    if weights is None:
        weights, cell_weights = np.ones(len(targets)), sizes.astype(np.float64)
    else:
        weights = weights[index.targets.order]
        cell_weights = np.add.reduceat(weights, index.targets.starts[:-1])
    wanted = np.ones(len(index.queries.low), bool)
    if index.cliques and queries is targets and bell is FLAT:
        wanted = cell_weights < enough
        sums[np.repeat(~wanted, sizes)] = enough
    for pairs in index.pairs(wanted):
        _weigh(ball, bell, float(enough), pairs, index.queries, index.targets, weights, cell_weights, sums, wanted)
    return _unsorted(index.queries, sums)


@inner
def _weigh(
    ball: Ball,
    bell: Bell,
    enough: float,
    pairs: np.ndarray,
    queries: Cells,
    targets: Cells,
    weights: np.ndarray,
    cell_weights: np.ndarray,
    sums: np.ndarray,
    wanted: np.ndarray,
) -> None:
    points, starts = queries.points, targets.starts
    for pair in range(len(pairs)):
        cell, first, last = pairs[pair, 0], pairs[pair, 1], pairs[pair, 2]
        if not wanted[cell]:
            continue
        # A short run of cells is scanned as one.
        step = last - first if starts[last] - starts[first] < 3 * BOXED else 1
        unfinished = False
        for row in range(queries.starts[cell], queries.starts[cell + 1]):
            total, other = sums[row], first
            while other < last and total < enough:
                start, stop = starts[other], starts[other + step]
                if step == 1 and stop - start >= BOXED:
                    if _misses(ball, points, row, targets, other):
                        stop = start
                    elif not bell.scale and (
                        box_span(ball.norm, ball.p, points, points, row, targets.low, targets.high, other)
                        <= ball.radius
                    ):
                        total, stop = total + cell_weights[other], start
                if bell.scale:
                    total += _smooth_weight(ball, bell, points, row, targets.points, weights, start, stop)
                else:
                    for target in range(np.uint64(start), np.uint64(stop)):
                        total += weights[target] * _is_within(ball, points, np.uint64(row), targets.points, target)
                        if total >= enough:
                            break
                other += step
            sums[row] = total
            unfinished |= total < enough
        wanted[cell] = unfinished


@inner
def _smooth_weight(
    ball: Ball, bell: Bell, points: np.ndarray, row: int, others: np.ndarray, weights: np.ndarray, start: int, stop: int
) -> float:
    total = 0.0
    for other in range(np.uint64(start), np.uint64(stop)):
        reduced = row_gap(ball.norm, ball.p, points, np.uint64(row), others, other)
        if reduced <= ball.radius:
            if bell.arc:
                reduced = (2 * np.arcsin(min(np.sqrt(reduced) / 2, 1.0))) ** 2
            elif bell.power != 1:
                reduced = reduced**bell.power
            total += weights[other] * np.rint(np.exp(-bell.scale * reduced) / _QUANTUM)
    return total * _QUANTUM


class _Side(NamedTuple):
    cells: Cells
    members: np.ndarray  # each row's member of the union-find
    heads: np.ndarray  # for each cell, a member of the set that has all its rows, or MIXED


class _Sets:
    """Cells' `Tags`, from a union-find."""

    def __init__(self, parents: np.ndarray, queries: _Side, targets: _Side) -> None:
        self.parents, self.queries, self.targets = parents, queries, targets

    def of_queries(self, cells: np.ndarray) -> np.ndarray:
        return self._tags(self.queries, cells)

    def of_targets(self, cells: np.ndarray) -> np.ndarray:
        return self._tags(self.targets, cells)

    def _tags(self, side: _Side, cells: np.ndarray) -> np.ndarray:
        tags = np.empty(len(cells), np.int64)
        _tag(self.parents, side, cells, tags)
        return tags


def components(points: np.ndarray, ball: Ball) -> tuple[np.ndarray, int]:
    """Each row's connected component, numbered from zero in no promised order, and how many there are."""
    if not len(points):
        return np.empty(0, np.int64), 0
    index = _index(points, points, ball)
    cells = index.targets
    if index.cliques:
        heads = np.arange(len(cells.low))
        side = _Side(cells, heads.repeat(np.diff(cells.starts)), heads)
    else:
        side = _Side(cells, np.arange(len(points)), np.full(len(cells.low), MIXED))
    parents = np.arange(side.members[-1] + 1)
    _join_all(index, _Sets(parents, side, side), ball)
    flatten(parents)
    numbers = np.cumsum(parents == np.arange(len(parents))) - 1
    return _unsorted(cells, numbers[parents][side.members]), int(numbers[-1]) + 1


def connect(
    queries: np.ndarray, members: np.ndarray, targets: np.ndarray, others: np.ndarray, ball: Ball, parents: np.ndarray
) -> None:
    """Join the sets of each query and target that are neighbours. `members` and `others` are their places in `parents`."""
    if len(queries) and len(targets):
        index = _index(queries, targets, ball)
        sides = (
            _Side(cells, places[cells.order], np.full(len(cells.low), MIXED))
            for cells, places in ((index.queries, members), (index.targets, others))
        )
        _join_all(index, _Sets(parents, *sides), ball)


def _join_all(index: Index, sets: _Sets, ball: Ball) -> None:
    for pairs in index.pairs(np.ones(len(index.queries.low), bool), sets):
        _join(ball, pairs, sets.queries, sets.targets, sets.parents)


@inlined
def _root(parents: np.ndarray, side: _Side, cell: int) -> int:
    """Of the set that has all of a cell's rows, or MIXED."""
    if side.heads[cell] == MIXED:
        root = find(parents, side.members[side.cells.starts[cell]])
        for row in range(side.cells.starts[cell] + 1, side.cells.starts[cell + 1]):
            if find(parents, side.members[row]) != root:
                return MIXED
        side.heads[cell] = root
    return find(parents, side.heads[cell])


@inner
def _tag(parents: np.ndarray, side: _Side, cells: np.ndarray, tags: np.ndarray) -> None:
    for place in range(len(cells)):
        tags[place] = _root(parents, side, cells[place])


@inner
def _join(ball: Ball, pairs: np.ndarray, queries: _Side, targets: _Side, parents: np.ndarray) -> None:
    for pair in range(len(pairs)):
        cell = pairs[pair, 0]
        own = _root(parents, queries, cell)
        for other in range(pairs[pair, 1], pairs[pair, 2]):
            theirs = _root(parents, targets, other)
            if own == MIXED or own != theirs:
                _join_cells(ball, queries, cell, own != MIXED, targets, other, theirs != MIXED, parents)
                own = _root(parents, queries, cell)


@inlined
def _join_cells(
    ball: Ball,
    queries: _Side,
    cell: int,
    whole: bool,
    targets: _Side,
    other: int,
    other_whole: bool,
    parents: np.ndarray,
) -> None:
    """One edge is enough to join a cell that is `whole`: all in one set."""
    points, start, stop = queries.cells.points, targets.cells.starts[other], targets.cells.starts[other + 1]
    for row in range(queries.cells.starts[cell], queries.cells.starts[cell + 1]):
        root = find(parents, queries.members[row])
        if (other_whole and root == find(parents, targets.heads[other])) or _misses(
            ball, points, row, targets.cells, other
        ):
            continue
        for target in range(np.uint64(start), np.uint64(stop)):
            if (other_whole or parents[targets.members[target]] != root) and _is_within(
                ball, points, np.uint64(row), targets.cells.points, target
            ):
                union(parents, root, targets.members[target])
                if whole and other_whole:
                    return
                if other_whole:
                    break
                root = find(parents, root)


def lowest_label(queries: np.ndarray, targets: np.ndarray, labels: np.ndarray, ball: Ball) -> np.ndarray:
    """The lowest of the int64 `labels` among each query's neighbours, or `NO_LABEL`."""
    best = np.full(len(queries), NO_LABEL)
    if not (len(queries) and len(targets)):
        return best
    index = _index(queries, targets, ball)
    labels = labels[index.targets.order]
    floors, wanted = np.minimum.reduceat(labels, index.targets.starts[:-1]), np.ones(len(index.queries.low), bool)
    for pairs in index.pairs(wanted):
        _lower(ball, pairs, index.queries, index.targets, labels, floors, best)
    return _unsorted(index.queries, best)


@inner
def _lower(
    ball: Ball,
    pairs: np.ndarray,
    queries: Cells,
    targets: Cells,
    labels: np.ndarray,
    floors: np.ndarray,
    best: np.ndarray,
) -> None:
    for pair in range(len(pairs)):
        for row in range(queries.starts[pairs[pair, 0]], queries.starts[pairs[pair, 0] + 1]):
            for cell in range(pairs[pair, 1], pairs[pair, 2]):
                if floors[cell] < best[row] and not _misses(ball, queries.points, row, targets, cell):
                    for target in range(np.uint64(targets.starts[cell]), np.uint64(targets.starts[cell + 1])):
                        if labels[target] < best[row] and _is_within(
                            ball, queries.points, np.uint64(row), targets.points, target
                        ):
                            best[row] = labels[target]
                            if best[row] == floors[cell]:
                                break
