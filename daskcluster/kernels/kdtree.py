"""A balanced k-d tree in flat arrays.

Node `i` has the children `2i + 1` and `2i + 2`, and all leaves are on the last level. `boxes.box_gap` bounds the
distance from a row or a node to a node.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.boxes import fit_boxes, writable
from daskcluster.kernels.jit import inner
from daskcluster.kernels.quickselect import select

STACK = 64
"""Enough entries for a depth-first walk of any tree."""
_LOOKED_AT = 48  # rows that choose a node's feature


class Tree(NamedTuple):
    points: np.ndarray  # (n, d) float64, ordered so that every node's rows are consecutive
    order: np.ndarray  # (n,) int64: `points` is `values[order]`
    start: np.ndarray  # (nodes,) int64: a node's rows are `points[start:stop]`, and never none
    stop: np.ndarray
    low: np.ndarray  # (nodes, d) float64: the tight box of those rows
    high: np.ndarray


@inner
def first_leaf(tree: Tree) -> int:
    """The nodes from this one on are the leaves, in the order of their rows."""
    return len(tree.start) // 2


def build_tree(values: np.ndarray, leaf_size: int = 32) -> Tree:
    """Over one or more rows, with at most `leaf_size` (two or more) in a leaf."""
    values = writable(values)
    n, d = values.shape
    leaves = 1 << ((n - 1) // leaf_size).bit_length()
    order, start, stop = np.arange(n), np.zeros(2 * leaves - 1, np.int64), np.full(2 * leaves - 1, n)
    _split_nodes(values, order, start, stop, np.empty(n))
    points, (low, high) = values.take(order, axis=0), np.empty((2, len(start), d))
    fit_boxes(points, np.append(start[leaves - 1 :], n), 1, low[leaves - 1 :], high[leaves - 1 :])
    return Tree(points, order, start, stop, fold_up(np.minimum, low), fold_up(np.maximum, high))


def fold_up(combine: np.ufunc, nodes: np.ndarray) -> np.ndarray:
    """Fill in the inner nodes of a per-node array from its leaves."""
    first = len(nodes) // 2
    while first:
        level = nodes[first : 2 * first + 1]
        nodes[first // 2 : first] = combine(level[::2], level[1::2])
        first //= 2
    return nodes


def per_node(combine: np.ufunc, tree: Tree, per_point: np.ndarray) -> np.ndarray:
    """Reduce a value of each of `tree.points` over every node, as with `np.maximum`."""
    nodes, first = np.empty(len(tree.start), per_point.dtype), len(tree.start) // 2
    nodes[first:] = combine.reduceat(per_point, tree.start[first:])
    return fold_up(combine, nodes)


@inner
def _split_nodes(values: np.ndarray, order: np.ndarray, start: np.ndarray, stop: np.ndarray, keys: np.ndarray) -> None:
    for node in range(len(start) // 2):
        first, last = start[node], stop[node]
        feature, middle = _widest(values, order, first, last), (first + last) // 2
        for place in range(first, last):
            keys[place] = values[order[place], feature]
        select(keys, order, first, last, middle)
        start[2 * node + 1], stop[2 * node + 1] = first, middle
        start[2 * node + 2], stop[2 * node + 2] = middle, last


@inner
def _widest(values: np.ndarray, order: np.ndarray, first: int, last: int) -> int:
    step, widest, most = max((last - first) // _LOOKED_AT, 1), 0, 0.0
    for feature in range(values.shape[1]):
        low, high = np.inf, -np.inf
        for place in range(first, last, step):
            low, high = min(low, values[order[place], feature]), max(high, values[order[place], feature])
        if high - low > most:
            widest, most = feature, high - low
    return widest
