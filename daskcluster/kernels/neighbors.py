"""What density methods ask of the rows within a radius: their weight, their connections, their lowest label.

No neighbour list is kept. Each function takes queries and targets, which may be the same array.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.boxes import box_gap, box_span, row_gap, writable
from daskcluster.kernels.cells import BOXED, MIXED, Ball, Cells, Grid, Index, Leaves
from daskcluster.kernels.distances import EUCLIDEAN, JACCARD, reduced_distance
from daskcluster.kernels.jit import inlined, inner
from daskcluster.kernels.masks import WIDTH, bit_count, lowest_bit, near_box, near_row
from daskcluster.kernels.tiles import MOST_GROUPS, Tiles
from daskcluster.kernels.union_find import find, flatten, union

GRID_FEATURES = 3
TREE_FEATURES = 12
NO_LABEL = np.iinfo(np.int64).max
_SHORT_RUN = 6 * WIDTH  # targets that are quicker to scan than to bound
# Terms of a smooth density are multiples of this, so that their sum is exact in any order.
_QUANTUM = 2.0**-28


def _takes_tiles(norm: int, d: int) -> bool:
    return norm == JACCARD or (norm == EUCLIDEAN and d > TREE_FEATURES)


def search_bytes(norm: int, d: int) -> tuple[int, int]:
    """What a search takes for each query or target, its float64 copy included, and what it takes besides."""
    if _takes_tiles(norm, d):
        return 16 * d + 80 + MOST_GROUPS, 7 * 2**20 + 2**15 * d
    return (40 if d <= GRID_FEATURES else 28) * d + 80, 2**20


class Bell(NamedTuple):
    """A neighbour counts as `exp(-scale * reduced**power)`, or with `arc` as that of its great-circle distance."""

    scale: float
    power: float
    arc: bool


FLAT = Bell(0.0, 1.0, False)


def _index(queries: np.ndarray, targets: np.ndarray, ball: Ball) -> Index:
    same, targets, d = queries is targets, writable(targets), targets.shape[1]
    queries = targets if same else writable(queries)
    if _takes_tiles(ball.norm, d):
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
def _neighbors(ball: Ball, points: np.ndarray, row: int, targets: Cells, start: int, stop: int) -> int:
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
def _reaching(ball: Ball, queries: Cells, start: int, stop: int, targets: Cells, cell: int) -> int:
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
        weights, cell_weights = np.empty(0), sizes.astype(np.float64)
    else:
        weights = weights[index.targets.order]
        cell_weights = np.add.reduceat(weights, index.targets.starts[:-1])
    wanted = np.ones(len(index.queries.low), bool)
    if index.cliques and queries is targets and bell is FLAT:
        wanted = cell_weights < enough
        sums[np.repeat(~wanted, sizes)] = enough
    counting = isinstance(index, Grid) and ball.norm == EUCLIDEAN and bell is FLAT and not len(weights)
    for pairs in index.pairs(wanted):
        if counting:
            pairs = pairs[
                : _count_short_runs(ball.radius, float(enough), pairs, index.queries, index.targets, sums, wanted)
            ]
        _weigh(ball, bell, float(enough), pairs, index.queries, index.targets, weights, cell_weights, sums, wanted)
    return _unsorted(index.queries, sums)


@inner
def _count_short_runs(
    radius: float,
    enough: float,
    pairs: np.ndarray,
    queries: Cells,
    targets: Cells,
    sums: np.ndarray,
    wanted: np.ndarray,
) -> int:
    """`_weigh` for the commonest case, with few branches. It moves the pairs that it leaves to the front."""
    left = 0
    for pair in range(len(pairs)):
        cell, first, last = np.uint64(pairs[pair, 0]), np.uint64(pairs[pair, 1]), np.uint64(pairs[pair, 2])
        start, stop = targets.starts[first], targets.starts[last]
        if stop - start > _SHORT_RUN:
            pairs[left, 0], pairs[left, 1], pairs[left, 2] = cell, first, last
            left += 1
            continue
        unfinished = False
        for row in range(np.uint64(queries.starts[cell]), np.uint64(queries.starts[cell + np.uint64(1)])):
            mask, shift = near_row(targets.columns, start, radius, queries.points, np.int64(row)), WIDTH
            while shift < stop - start:
                mask |= near_row(targets.columns, start + shift, radius, queries.points, np.int64(row)) << shift
                shift += WIDTH
            sums[row] += bit_count(mask & ((1 << (stop - start)) - 1))
            unfinished |= sums[row] < enough
        wanted[cell] = unfinished
    return left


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
        begin, end = queries.starts[cell], queries.starts[cell + 1]
        if starts[last] - starts[first] <= _SHORT_RUN and last - first > 1:  # a short run of cells is scanned as one
            for row in range(begin, end):
                sums[row] = _add(
                    ball, bell, enough, sums[row], points, row, targets, weights, starts[first], starts[last]
                )
        else:
            for other in range(first, last):
                start, stop = starts[other], starts[other + 1]
                for base in range(begin, end, WIDTH):
                    rows = _reaching(ball, queries, base, end, targets, other)
                    while rows:
                        row, rows = base + lowest_bit(rows), rows & (rows - 1)
                        if stop - start > 8 * WIDTH and not bell.scale and _covers(ball, points, row, targets, other):
                            sums[row] += cell_weights[other]
                        else:
                            sums[row] = _add(ball, bell, enough, sums[row], points, row, targets, weights, start, stop)
        unfinished = False
        for row in range(begin, end):
            unfinished |= sums[row] < enough
        wanted[cell] = unfinished


@inlined
def _covers(ball: Ball, points: np.ndarray, row: int, targets: Cells, cell: int) -> bool:
    return box_span(ball.norm, ball.p, points, points, row, targets.low, targets.high, cell) <= ball.radius


@inlined
def _add(
    ball: Ball,
    bell: Bell,
    enough: float,
    total: float,
    points: np.ndarray,
    row: int,
    targets: Cells,
    weights: np.ndarray,
    start: int,
    stop: int,
) -> float:
    """`total` and the weight of a row's neighbours in a run of targets. Empty `weights` are ones."""
    while start < stop and total < enough:
        mask = _neighbors(ball, points, row, targets, start, stop)
        if not (len(weights) or bell.scale):
            total, mask = total + bit_count(mask), 0
        while mask:
            other, mask = start + lowest_bit(mask), mask & (mask - 1)
            share = _height(bell, row_gap(ball.norm, ball.p, points, row, targets.points, other)) if bell.scale else 1.0
            total += share * weights[other] if len(weights) else share
        start += WIDTH
    return total


@inner
def _height(bell: Bell, reduced: float) -> float:
    if bell.arc:
        reduced = (2 * np.arcsin(min(np.sqrt(reduced) / 2, 1.0))) ** 2
    elif bell.power != 1:
        reduced = reduced**bell.power
    return np.rint(np.exp(-bell.scale * reduced) / _QUANTUM) * _QUANTUM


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
    """Join the sets of each query and target that are neighbours. `members` and `others` index `parents`."""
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
    points, starts, end = queries.cells.points, targets.cells.starts, queries.cells.starts[cell + 1]
    for base in range(queries.cells.starts[cell], end, WIDTH):
        rows = _reaching(ball, queries.cells, base, end, targets.cells, other)
        while rows:
            row, rows = base + lowest_bit(rows), rows & (rows - 1)
            member, start, stop = queries.members[row], starts[other], starts[other + 1]
            if other_whole and not whole and find(parents, member) == find(parents, targets.heads[other]):
                continue
            while start < stop:
                mask = _neighbors(ball, points, row, targets.cells, start, stop)
                while mask:
                    union(parents, member, targets.members[start + lowest_bit(mask)])
                    if whole and other_whole:
                        return
                    mask, stop = (0, start) if other_whole else (mask & (mask - 1), stop)
                start += WIDTH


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
        end = queries.starts[pairs[pair, 0] + 1]
        for cell in range(pairs[pair, 1], pairs[pair, 2]):
            for base in range(queries.starts[pairs[pair, 0]], end, WIDTH):
                rows = _reaching(ball, queries, base, end, targets, cell)
                while rows:
                    row, rows = base + lowest_bit(rows), rows & (rows - 1)
                    start, stop = targets.starts[cell], targets.starts[cell + 1]
                    while start < stop and floors[cell] < best[row]:
                        mask = _neighbors(ball, queries.points, row, targets, start, stop)
                        while mask:
                            best[row], mask = min(best[row], labels[start + lowest_bit(mask)]), mask & (mask - 1)
                        start += WIDTH
