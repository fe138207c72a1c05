"""Searches of a k-d tree with no radius: the nearest rows, and the nearest denser row.

Each improves the answers that it is given, so that several trees can be searched in turn. Distances are reduced.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.boxes import box_gap, row_gap
from daskcluster.kernels.distances import JACCARD, reduced_distance
from daskcluster.kernels.jit import inlined, inner
from daskcluster.kernels.kdtree import STACK, Tree, first_leaf, per_node
from daskcluster.kernels.values import frozen

_WIDE = 12  # features past which sums go in vector lanes


class Ranks(NamedTuple):
    """Of rows or of nodes. One row is denser than another by its density, and then by its lower index."""

    densities: np.ndarray
    indices: np.ndarray


class Nearest(NamedTuple):
    gaps: np.ndarray
    indices: np.ndarray
    places: np.ndarray  # in the tree's points, plus the search's `offset`

    @classmethod
    def none(cls, count: int) -> "Nearest":
        return cls(np.full(count, np.inf), np.full(count, np.iinfo(np.int64).max), np.full(count, -1))


def node_ranks(tree: Tree, ranks: Ranks) -> Ranks:
    """No row of a node is denser than this, or has a lower index."""
    return Ranks(per_node(np.maximum, tree, ranks.densities), per_node(np.minimum, tree, ranks.indices))


def _fixed(arrays: tuple) -> tuple:
    return type(arrays)(*map(frozen, arrays))


def _points(values: np.ndarray) -> np.ndarray:
    return frozen(np.asarray(values, np.float64))


def k_nearest(norm: int, p: float, queries: np.ndarray, rows: np.ndarray, tree: Tree, heaps: np.ndarray) -> None:
    """Each of `rows` of `heaps` keeps the least distances seen, the greatest of them first. Start with infinity."""
    _k_nearest(norm, p, _points(queries), rows, _fixed(tree), heaps, np.empty(STACK, np.int64), np.empty(STACK))


def nearest_denser(
    norm: int,
    p: float,
    queries: np.ndarray,
    own: Ranks | None,
    rows: np.ndarray,
    tree: Tree,
    ranks: Ranks,
    nodes: Ranks,
    offset: int,
    best: Nearest,
) -> None:
    """For each of `rows`, the nearest row that is denser, or any row with no `own`. Ties go to the lower index."""
    own = own or Ranks(np.full(len(queries), -np.inf), np.zeros(len(queries), np.int64))
    searched, stack = (_fixed(tree), _fixed(ranks), _fixed(nodes)), (np.empty(STACK, np.int64), np.empty(STACK))
    _nearest_denser(norm, p, _points(queries), _fixed(own), rows, *searched, offset, best, *stack)


@inlined
def _measure(norm: int, p: float, a: np.ndarray, row: int, b: np.ndarray, other: int) -> float:
    if norm == JACCARD or a.shape[1] > _WIDE:
        return reduced_distance(norm, p, a, row, b, other)
    return row_gap(norm, p, a, row, b, other)


@inlined
def _floor(norm: int, p: float, queries: np.ndarray, row: int, tree: Tree, node: int) -> float:
    """No more than `_measure` gives for any row of the node."""
    gap = box_gap(norm, p, queries, queries, row, tree.low, tree.high, node)
    return gap * (1 - 1e-10) if queries.shape[1] > _WIDE else gap


@inner
def _k_nearest(
    norm: int,
    p: float,
    queries: np.ndarray,
    rows: np.ndarray,
    tree: Tree,
    heaps: np.ndarray,
    stack: np.ndarray,
    floors: np.ndarray,
) -> None:
    for row in rows:
        stack[0], floors[0], depth = 0, 0.0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if floors[depth] >= heaps[row, 0]:
                continue
            if node >= first_leaf(tree):
                for other in range(tree.start[node], tree.stop[node]):
                    gap = _measure(norm, p, queries, row, tree.points, other)
                    if gap < heaps[row, 0]:
                        _replace_greatest(heaps, row, gap)
                continue
            left, right = (
                _floor(norm, p, queries, row, tree, 2 * node + 1),
                _floor(norm, p, queries, row, tree, 2 * node + 2),
            )
            stack[depth], floors[depth] = 2 * node + 1 + (left <= right), max(left, right)
            stack[depth + 1], floors[depth + 1] = 2 * node + 2 - (left <= right), min(left, right)
            depth += 2


@inlined
def _replace_greatest(heaps: np.ndarray, row: int, gap: float) -> None:
    place, size = 0, heaps.shape[1]
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and heaps[row, child + 1] > heaps[row, child]
        if heaps[row, child] <= gap:
            break
        heaps[row, place], place = heaps[row, child], child
    heaps[row, place] = gap


@inlined
def _is_denser(ranks: Ranks, which: int, density: float, index: int) -> bool:
    return (ranks.densities[which] > density) | ((ranks.densities[which] == density) & (ranks.indices[which] < index))


@inner
def _nearest_denser(
    norm: int,
    p: float,
    queries: np.ndarray,
    own: Ranks,
    rows: np.ndarray,
    tree: Tree,
    ranks: Ranks,
    nodes: Ranks,
    offset: int,
    best: Nearest,
    stack: np.ndarray,
    floors: np.ndarray,
) -> None:
    for row in rows:
        density, index, least, lowest = own.densities[row], own.indices[row], best.gaps[row], best.indices[row]
        stack[0], floors[0], depth = 0, 0.0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            # Pruning by index keeps the search short among duplicates, where every distance ties.
            if floors[depth] > least or (floors[depth] == least and nodes.indices[node] >= lowest):
                continue
            if not _is_denser(nodes, node, density, index):
                continue
            if node >= first_leaf(tree):
                for other in range(tree.start[node], tree.stop[node]):
                    gap = _measure(norm, p, queries, row, tree.points, other)
                    nearer = (gap < least) | ((gap == least) & (ranks.indices[other] < lowest))
                    if nearer & _is_denser(ranks, other, density, index):
                        least, lowest, best.places[row] = gap, ranks.indices[other], offset + other
                continue
            child = 2 * node + 1
            left, right = _floor(norm, p, queries, row, tree, child), _floor(norm, p, queries, row, tree, child + 1)
            left_first = left < right or (left == right and nodes.indices[child] < nodes.indices[child + 1])
            stack[depth], floors[depth] = child + left_first, max(left, right)
            stack[depth + 1], floors[depth + 1] = child + 1 - left_first, min(left, right)
            depth += 2
        best.gaps[row], best.indices[row] = least, lowest
