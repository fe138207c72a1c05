"""Pairs of rows that may be neighbours, in dimensions where trees fail: pruned tiles of float32 products.

Targets are grouped around centres. A query skips a group that lies too far from it along the line from its own
centre to the group's: in many dimensions a group is wide, but thin along any one line. The rest are scored by
`nearest.score`, whose rounding has a known bound.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import pdist, squareform

from daskcluster.kernels.cells import MIXED, Ball, Cells, Tags
from daskcluster.kernels.distances import JACCARD
from daskcluster.kernels.jit import inner
from daskcluster.kernels.nearest import TILE, Centers, Tile, nearest, new_tile, pack, rounding, score
from daskcluster.kernels.simd import LANES, load, splat, store, where_less
from daskcluster.kernels.values import frozen

MOST_GROUPS = 256
_GROUP_ROWS = 160
_PIECE = 384  # targets scored at a time
_RUN = 2 * TILE  # queries scored between looks at what is still wanted
_STRIP = 1024


class Tiles:
    """Every row is a cell."""

    cliques = True

    def __init__(self, queries: np.ndarray, targets: np.ndarray, ball: Ball) -> None:
        centers = _centers(targets, min(max(min(len(targets) // _GROUP_ROWS, len(queries) // 8), 1), MOST_GROUPS))
        self.targets, groups = _grouped(targets, centers)
        self.queries, self._homes = (self.targets, groups) if queries is targets else _grouped(queries, centers)
        self._starts = np.searchsorted(groups, np.arange(len(centers) + 1))
        self._radii = _squared_radii(self.queries.points, ball)
        with np.errstate(all="ignore"):  # what overflows is not pruned
            self._near = _near_groups(
                self.queries.points, self._homes, self._radii, self.targets.points, groups, centers
            )

    def pairs(self, wanted: np.ndarray, tags: Tags | None = None) -> Iterator[np.ndarray]:
        found, values = np.empty((_RUN * _PIECE, 3), np.int64), frozen(self.queries.points)
        for first, last, rows in self._pieces(wanted, tags is not None and self.queries is self.targets):
            if len(rows := _apart(tags, rows, first, last)):
                piece = pack(self.targets.points[first:last])
                tile = new_tile(values, piece)
            while len(rows):
                count = _shortlist(values, rows[:_RUN], self._radii, piece, tile, first, found)
                rows = rows[_RUN:]
                if count:
                    yield found[:count]
                    rows = _apart(tags, rows, first, last)

    def _pieces(self, wanted: np.ndarray, one_way: bool) -> Iterator[tuple[int, int, np.ndarray]]:
        """Runs of targets, each with its queries. A query meets its own group before any other."""
        for at_home in True, False:
            for group, near in enumerate(self._near):
                rows = np.flatnonzero(near & wanted)
                homes = self._homes[rows]
                rows = rows[homes == group if at_home else homes < group if one_way else homes != group]
                for first in range(self._starts[group], self._starts[group + 1], _PIECE):
                    if len(rows := rows[wanted[rows]]):
                        yield first, min(first + _PIECE, int(self._starts[group + 1])), rows


def _apart(tags: Tags | None, rows: np.ndarray, first: int, last: int) -> np.ndarray:
    """The rows that are not already in one set with all of these targets."""
    if tags is None:
        return rows
    theirs = tags.of_targets(np.arange(first, last))
    return rows[tags.of_queries(rows) != theirs[0]] if theirs.min() == theirs.max() != MIXED else rows


def _centers(points: np.ndarray, count: int) -> np.ndarray:
    """One step of Lloyd's algorithm on some of the rows. They steer the pruning, and never the answer."""
    few = points[np.random.default_rng(0).permutation(len(points))[: 16 * count]]
    cells, groups = _grouped(few, few[:count])
    _, starts, sizes = np.unique(groups, return_index=True, return_counts=True)
    return np.add.reduceat(cells.points / sizes.repeat(sizes)[:, None], starts)


def _grouped(values: np.ndarray, centers: np.ndarray) -> tuple[Cells, np.ndarray]:
    groups = nearest(frozen(values), pack(centers)).astype(np.int16)
    order = np.argsort(groups, kind="stable")
    points = values.take(order, axis=0)
    return Cells(points, order, np.arange(len(points) + 1), points, points, np.empty((0, 0))), groups[order]


def _squared_radii(points: np.ndarray, ball: Ball) -> np.ndarray:
    """For each row, a squared Euclidean distance that no neighbour exceeds."""
    if ball.norm != JACCARD:
        return np.full(len(points), ball.radius * (1 + 1e-9))
    if ball.radius >= 1:
        return np.full(len(points), np.inf)
    # The square counts the features that differ, and the union has at most that many more than the row.
    return points.sum(axis=1) * (ball.radius / (1 - ball.radius)) * (1 + 1e-6)


def _near_groups(
    queries: np.ndarray,
    homes: np.ndarray,
    radii: np.ndarray,
    targets: np.ndarray,
    groups: np.ndarray,
    centers: np.ndarray,
) -> np.ndarray:
    """`(groups, queries)`: false where no row of the group is within the query's radius.

    With centres `a` and `b`, `(x - t) . (a - b)` is at most `|x - t| |a - b|`.
    """
    origin = np.median(centers, axis=0)
    scale = 1 / max(np.abs(centers - origin).max(), 1e-300)
    # Any centres will do, so the rounded ones are taken as they are.
    rounded = ((centers - origin) * scale).astype(np.float32)
    lengths = np.linalg.norm(rounded, axis=1)
    apart, error = squareform(pdist(rounded)) * (scale * (1 + 1e-6)), np.float32(2 * rounding(centers.shape[1]))

    def leads(points: np.ndarray, owners: np.ndarray) -> Iterator[tuple[int, slice, np.ndarray]]:
        """A lower bound on the scaled `x . (own centre - centre)` for every centre, in strips that have one owner."""
        starts = np.searchsorted(owners, np.arange(len(centers) + 1))
        for owner in range(len(centers)):
            for start in range(starts[owner], starts[owner + 1], _STRIP):
                strip = slice(start, min(start + _STRIP, starts[owner + 1]))
                shifted = ((points[strip] - origin) * scale).astype(np.float32)
                slack = error * np.sqrt(np.einsum("ij,ij->i", shifted, shifted)) + np.float32(1e-15)
                yield (
                    owner,
                    strip,
                    shifted @ (rounded[owner] - rounded).T - slack[:, None] * (lengths + lengths[owner] + 1e-15),
                )

    least, near = np.full(apart.shape, np.inf, np.float32), np.empty((len(centers), len(queries)), bool)
    for group, _, lead in leads(targets, groups):
        least[group] = np.minimum(least[group], lead.min(axis=0))
    for home, strip, lead in leads(queries, homes):
        near[:, strip] = ~(lead + least[:, home] > np.sqrt(radii[strip, None]) * apart[home]).T
    return near


@inner
def _shortlist(
    values: np.ndarray, rows: np.ndarray, radii: np.ndarray, piece: Centers, tile: Tile, first: int, found: np.ndarray
) -> int:
    """List the runs of the piece's rows that the scores cannot rule out for each of `rows`."""
    error, size, count = rounding(values.shape[1]), len(piece.exact), 0
    for start in range(0, len(rows), TILE):
        filled = min(TILE, len(rows) - start)
        for slot in range(filled):
            tile.rows[slot] = rows[start + slot]
        score(values, filled, piece, tile)
        for panel in range((filled + LANES - 1) // LANES):
            best = splat(np.inf)
            for target in range(size):
                scored = load(tile.scores, (panel * len(piece.norms) + target) * LANES)
                best = where_less(scored, best, scored, best)
            store(tile.lower, panel * LANES, best)
        for slot in range(filled):
            row, norm = tile.rows[slot], np.float64(tile.norms[slot])
            radius = radii[row] * piece.scale * piece.scale
            # Beyond 1e29 the scores are not trusted.
            cut = radius * (1 + error) + 4 * error * norm + 1e-30 - norm if radius + norm < 1e29 else np.inf
            if not tile.lower[slot] > cut:
                last = -1
                for target in range(size):
                    if not tile.scores[slot // LANES, target, slot % LANES] > cut:
                        if target != last:
                            found[count, 0], found[count, 1] = row, first + target
                            count += 1
                        last = target + 1
                        found[count - 1, 2] = first + last
    return count
