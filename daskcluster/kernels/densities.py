"""The weight of each row's neighbours within a radius."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.boxes import box_span, row_gap
from daskcluster.kernels.cells import Ball, Cells, Grid
from daskcluster.kernels.jit import inlined, inner
from daskcluster.kernels.masks import WIDTH, bit_count, lowest_bit, near_row
from daskcluster.kernels.neighbors import index_of, neighbors_in, reaching, unsorted
from daskcluster.kernels.norms import EUCLIDEAN

_SHORT_RUN = 6 * WIDTH  # targets that are quicker to scan than to bound
# Terms of a smooth density are multiples of this, so that their sum is exact in any order.
_QUANTUM = 2.0**-28


class Bell(NamedTuple):
    """A neighbour counts as `exp(-scale * reduced**power)`, or with `arc` as that of its great-circle distance."""

    scale: float
    power: float
    arc: bool


FLAT = Bell(0.0, 1.0, False)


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
    index = index_of(queries, targets, ball)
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
    return unsorted(index.queries, sums)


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
                    rows = reaching(ball, queries, base, end, targets, other)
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
        mask = neighbors_in(ball, points, row, targets, start, stop)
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
