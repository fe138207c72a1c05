"""DIANA (Kaufman and Rousseeuw 1990): split the widest cluster by growing a splinter group, until none is left.

A split reads only the rows of the points that leave. Each point's total distance to its own cluster is carried
from split to split, and so is its farthest fellow, whose distance stays an upper bound once that fellow has left.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner
from daskcluster.kernels.merges import Merges, new_merges
from daskcluster.kernels.triangle import gather

# Averages within this share of the diameter are tied, so that rounding chooses nothing.
_TIE = 1e-11
# Totals are summed afresh once the diameter has shrunk so far that their subtractions may have cost digits.
_SHRUNK = 2.0**-8


class _Points(NamedTuple):
    weights: np.ndarray
    order: np.ndarray  # each cluster is a run of this, ascending
    homes: np.ndarray  # where each point's run starts
    totals: np.ndarray  # the weighted distances to its cluster
    farthest: np.ndarray
    reaches: np.ndarray  # the distance to `farthest`


def divide(triangle: np.ndarray, weights: np.ndarray) -> Merges:
    """The splits, as merges from the lowest up. A height is the diameter of the cluster that was split."""
    n = len(weights)
    points = _Points(weights.copy(), np.arange(n), np.zeros(n, np.int64), np.empty(n), np.arange(n), np.empty(n))
    merges = new_merges(n)
    _divide(triangle, points, np.empty((4, n)), np.empty((2, n), np.int64), np.empty(n), merges)
    return merges.by_height()


@inner
def _measure(triangle: np.ndarray, points: _Points, members: np.ndarray, row: np.ndarray) -> None:
    """Fill in the members' totals and farthest fellows, reading along the triangle's rows."""
    weights, totals, farthest, reaches = points.weights, points.totals, points.farthest, points.reaches
    for place in range(len(members)):
        point = members[place]
        gather(triangle, point, members[:place], row)
        total, reach, fellow = 0.0, 0.0, point
        for earlier in range(place):
            other, distance = np.uint64(members[earlier]), row[earlier]
            total += weights[other] * distance
            totals[other] += weights[point] * distance
            if distance > reach:
                reach, fellow = distance, members[earlier]
            if distance > reaches[other]:
                reaches[other], farthest[other] = distance, point
        totals[point], reaches[point], farthest[point] = total, reach, fellow


@inner
def _diameter(triangle: np.ndarray, points: _Points, members: np.ndarray, row: np.ndarray) -> float:
    diameter = 0.0
    for point in members:
        if points.homes[points.farthest[point]] == points.homes[point]:
            diameter = max(diameter, points.reaches[point])
    for point in members:
        if points.reaches[point] > diameter:
            gather(triangle, point, members, row)
            best = 0
            for place in range(len(members)):
                best = place if row[place] > row[best] else best
            points.farthest[point], points.reaches[point] = members[best], row[best]
            diameter = max(diameter, row[best])
    return diameter


@inner
def _grow_splinter(triangle: np.ndarray, points: _Points, members: np.ndarray, tie: float, work: np.ndarray) -> int:
    """Mark the splinter group in `work[3]`, leave each total over the point's own side, and count the group."""
    row, to_rest, to_splinter, gone = work[0], work[1], work[2], work[3]
    rest, splinter, unit = 0.0, 0.0, 1.0
    for place, point in enumerate(members):
        to_rest[place], to_splinter[place], gone[place] = points.totals[point], 0.0, 0.0
        rest += points.weights[point]
        unit = min(unit, points.weights[point])
    count = 0
    while count < len(members) - 1:
        # A point's average over the others leaves out one copy of itself.
        per_rest, per_splinter = 1 / max(rest - unit, unit), 1 / splinter if count else 0.0
        leaver, most = -1, tie if count else -np.inf
        for place in range(len(members)):
            lead = to_rest[place] * per_rest - to_splinter[place] * per_splinter - gone[place]
            if lead > most:
                leaver, most = place, lead + tie
        if leaver < 0:
            break
        weight = points.weights[members[leaver]]
        gather(triangle, members[leaver], members, row)
        for place in range(len(members)):
            to_rest[place] -= weight * row[place]
            to_splinter[place] += weight * row[place]
        gone[leaver], rest, splinter, count = np.inf, rest - weight, splinter + weight, count + 1
    for place, point in enumerate(members):
        points.totals[point] = to_splinter[place] if gone[place] else to_rest[place]
    return count


@inner
def _divide(
    triangle: np.ndarray, points: _Points, work: np.ndarray, runs: np.ndarray, summed_at: np.ndarray, merges: Merges
) -> None:
    """`summed_at` has, for each run, the diameter at which its totals were last summed."""
    n, order, ends, spare = len(points.order), points.order, runs[0], runs[1]
    _measure(triangle, points, order, work[0])
    start, ends[0], summed_at[0] = 0, n, _diameter(triangle, points, order, work[0])
    for merge in range(n - 2, -1, -1):
        while ends[start] == start + 1:
            start += 1
        members = order[start : ends[start]]
        diameter = _diameter(triangle, points, members, work[0])
        if diameter < _SHRUNK * summed_at[start]:
            _measure(triangle, points, members, work[0])
            summed_at[start] = diameter
        count = _grow_splinter(triangle, points, members, _TIE * diameter, work)
        middle, left, right = start + count, 0, count
        for place, point in enumerate(members):
            if work[3, place]:
                spare[left], left = point, left + 1
            else:
                spare[right], right, points.homes[point] = point, right + 1, middle
        for place in range(len(members)):
            members[place] = spare[place]
        merges.a[merge], merges.b[merge], merges.heights[merge] = order[start], order[middle], diameter
        ends[middle], summed_at[middle] = ends[start], summed_at[start]
        ends[start] = middle
