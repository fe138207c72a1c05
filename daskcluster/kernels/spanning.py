"""Minimum spanning trees of points, with reduced distances as lengths.

Borůvka's method joins each component to its nearest, round after round, with a k-d tree for the searches (March,
Ram and Gray 2010). Prim's measures every pair once, and serves where a tree cannot prune.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.boxes import box_gap, row_gap
from daskcluster.kernels.distances import reduced_distance
from daskcluster.kernels.jit import inlined, inner
from daskcluster.kernels.kdtree import STACK, Tree, first_leaf, per_node
from daskcluster.kernels.merges import Merges, new_merges
from daskcluster.kernels.norms import EUCLIDEAN
from daskcluster.kernels.union_find import flatten, union

LEAF_SIZE = 16


def prim(points: np.ndarray, norm: int, p: float) -> Merges:
    n = len(points)
    edges = Merges(np.arange(n), np.full(n, n - 1), np.full(n, np.inf))
    _prim(np.array(points, np.float64, order="C"), norm, p, edges)
    return Merges(*(column[:-1] for column in edges))


@inner
def _prim(points: np.ndarray, norm: int, p: float, edges: Merges) -> None:
    """The points outside the tree are the first rows, each with its shortest edge to the tree."""
    names, partners, lengths = edges
    short = norm == EUCLIDEAN and points.shape[1] < 24  # too few features to repay a call and its vector set-up
    for newest in range(len(points) - 1, 0, -1):
        best, least = 0, np.inf
        for row in range(newest):
            if short:
                length = row_gap(np.int64(EUCLIDEAN), p, points, np.uint64(row), points, np.uint64(newest))
            else:
                length = reduced_distance(norm, p, points, row, points, newest)
            if length < lengths[row]:
                lengths[row], partners[row] = length, names[newest]
            if lengths[row] < least:
                best, least = row, lengths[row]
        last = newest - 1
        names[best], names[last] = names[last], names[best]
        partners[best], partners[last] = partners[last], partners[best]
        lengths[best], lengths[last] = lengths[last], lengths[best]
        for feature in range(points.shape[1]):
            points[best, feature], points[last, feature] = points[last, feature], points[best, feature]


class _Round(NamedTuple):
    components: np.ndarray  # by point, numbered from zero
    owners: np.ndarray  # by node: the component that has all its points, or -1
    partners: np.ndarray  # by point: its nearest in another component, or -1 if that is unknown
    floors: np.ndarray  # by point: the distance to that, or a lower bound. Components only grow, so it lasts.
    shortest: np.ndarray  # by component: its shortest known edge


class Forest:
    """Borůvka's rounds. Until `is_spanning`: `search` all the leaves, in any parts at once, and then `join`."""

    def __init__(self, tree: Tree, norm: int, p: float) -> None:
        n = len(tree.points)
        self.leaves = range(len(tree.start) // 2, len(tree.start))
        self._tree, self._norm, self._p = tree, norm, p
        self._edges = new_merges(n)
        self._round = self._begin(np.arange(n), np.full(n, -1), np.zeros(n), n)

    @property
    def is_spanning(self) -> bool:
        return len(self._round.shortest) == 1

    @property
    def edges(self) -> Merges:
        order = self._tree.order
        return Merges(order[self._edges.a], order[self._edges.b], self._edges.heights)

    def search(self, leaves: range) -> None:
        """It writes only to these leaves' points."""
        state = self._round._replace(shortest=self._round.shortest.copy())
        work = np.empty(STACK, np.int64), np.empty(LEAF_SIZE, np.int64), np.empty(LEAF_SIZE)
        _search(self._tree, self._norm, self._p, state, leaves.start, leaves.stop, *work)

    def join(self) -> None:
        components, _, partners, floors, shortest = self._round
        parents = np.arange(len(shortest))
        left = _join(self._round, np.full(len(shortest), -1), parents, self._edges)
        if left == len(shortest):
            raise ValueError("the distances between the rows are too large for float64: scale the data down")
        numbers = (np.cumsum(parents == np.arange(len(parents))) - 1)[parents]
        self._round = self._begin(numbers[components], partners, floors, left)

    def _begin(self, components: np.ndarray, partners: np.ndarray, floors: np.ndarray, count: int) -> _Round:
        lowest, highest = (per_node(end, self._tree, components) for end in (np.minimum, np.maximum))
        state = _Round(components, np.where(lowest == highest, lowest, -1), partners, floors, np.full(count, np.inf))
        _reuse(state)
        return state


@inner
def _reuse(state: _Round) -> None:
    """A partner that is still in another component is still the nearest there."""
    components, _, partners, floors, shortest = state
    for point in range(len(components)):
        if partners[point] >= 0:
            if components[partners[point]] == components[point]:
                partners[point] = -1
            else:
                shortest[components[point]] = min(shortest[components[point]], floors[point])


@inner
def _search(
    tree: Tree,
    norm: int,
    p: float,
    state: _Round,
    first: int,
    stop: int,
    stack: np.ndarray,
    due: np.ndarray,
    found: np.ndarray,
) -> None:
    for leaf in range(first, stop):
        if norm == EUCLIDEAN:  # a copy of its own, with no test of the norm in the inner loops
            _search_from(tree, np.int64(EUCLIDEAN), p, state, leaf, stack, due, found)
        else:
            _search_from(tree, norm, p, state, leaf, stack, due, found)


@inlined
def _search_from(
    tree: Tree, norm: int, p: float, state: _Round, leaf: int, stack: np.ndarray, due: np.ndarray, found: np.ndarray
) -> None:
    """One walk, outward from `leaf`, for all its points that might shorten their component's edge."""
    points, low, high = tree.points, tree.low, tree.high
    components, owners, partners, floors, shortest = state
    count = 0
    for point in range(tree.start[leaf], tree.stop[leaf]):
        due[count], found[count] = point, np.inf
        count += (partners[point] < 0) & (floors[point] < shortest[components[point]])
    if not count:
        return
    owner, reach, leaves = components[due[0]], 0.0, first_leaf(tree)
    for slot in range(count):
        owner = owner if components[due[slot]] == owner else -2
        reach = max(reach, shortest[components[due[slot]]])
    stack[0], depth, ancestor = leaf, 1, leaf
    while depth or ancestor:
        if depth:
            depth -= 1
            node = stack[depth]
        else:
            node, ancestor = ((ancestor - 1) ^ 1) + 1, (ancestor - 1) // 2
        if owners[node] == owner or box_gap(norm, p, low, high, leaf, low, high, np.uint64(node)) >= reach:
            continue
        if node < leaves:
            left = box_gap(norm, p, low, high, leaf, low, high, np.uint64(2 * node + 1))
            right = box_gap(norm, p, low, high, leaf, low, high, np.uint64(2 * node + 2))
            stack[depth], stack[depth + 1] = 2 * node + 1 + (left <= right), 2 * node + 2 - (left <= right)
            depth += 2
            continue
        reach = 0.0
        for slot in range(count):
            row = np.uint64(due[slot])
            own = components[row]
            least = shortest[np.uint64(own)]
            if owners[node] != own and box_gap(norm, p, points, points, row, low, high, np.uint64(node)) < least:
                partner = -1
                for other in range(np.uint64(tree.start[node]), np.uint64(tree.stop[node])):
                    length = row_gap(norm, p, points, row, points, other)
                    length = length if components[other] != own else np.inf
                    partner, least = (np.int64(other), length) if length < least else (partner, least)
                if partner >= 0:
                    partners[row], found[slot], shortest[np.uint64(own)] = partner, least, least
            reach = max(reach, least)
    for slot in range(count):
        # A point that lost to a fellow has seen everything within the fellow's edge, and no more.
        floors[due[slot]] = shortest[components[due[slot]]]
        if found[slot] > floors[due[slot]]:
            partners[due[slot]] = -1


@inner
def _join(state: _Round, chosen: np.ndarray, parents: np.ndarray, edges: Merges) -> int:
    """Add each component's shortest edge, and count the components left. A cycle's edges are all equally long."""
    components, _, partners, floors, _ = state
    for point in range(len(components)):
        own = components[point]
        if partners[point] >= 0 and (chosen[own] < 0 or floors[point] < floors[chosen[own]]):
            chosen[own] = point
    left = len(chosen)
    for own, point in enumerate(chosen):
        if point >= 0 and union(parents, own, components[partners[point]]):
            edge, left = len(components) - left, left - 1
            edges.a[edge], edges.b[edge], edges.heights[edge] = point, partners[point], floors[point]
    flatten(parents)
    return left
