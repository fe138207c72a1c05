"""Linkage along a given graph."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from daskcluster.engine.memory import local_budget
from daskcluster.hierarchy.leaves import Leaves
from daskcluster.kernels.distances import zero_rows
from daskcluster.kernels.graph_linkage import edge_lengths, graph_linkage
from daskcluster.kernels.merges import Merges, joined

_EDGE_BYTES = 160
_STRIP = 2**20  # distances measured at a time


def connected_linkage(connectivity: Any, leaves: Leaves, n_rows: int, method: str) -> tuple[Merges, int]:
    """The merges, and the number of components that the graph had."""
    graph = scipy.sparse.csr_array(connectivity)
    if graph.shape != (n_rows, n_rows):
        raise ValueError(f"Wrong shape for connectivity matrix: {graph.shape} when X has {n_rows} rows")
    local_budget().require(_EDGE_BYTES * graph.nnz, f"a connectivity of {graph.nnz:,} entries")
    graph = (graph != 0)[leaves.indices][:, leaves.indices]
    graph = scipy.sparse.triu(graph + graph.T, 1, format="coo")
    a, b = graph.row.astype(np.int64), graph.col.astype(np.int64)
    edges = Merges(a, b, _lengths(leaves, a, b))
    count, components = connected_components(graph, directed=False)
    if count > 1:
        local_budget().require(_EDGE_BYTES * count**2 // 2, f"joining the {count:,} components of the connectivity")
        warnings.warn(
            f"the number of connected components of the connectivity matrix is {count} > 1: "
            "each two of them get an edge between their closest rows",
            stacklevel=5,
        )
        edges = joined(edges, *(_bridges(leaves, components, last) for last in range(1, count)))
    if method == "single":
        return edges.by_height(), count
    points = np.empty((len(leaves), 0)) if leaves.points is None else leaves.points
    return graph_linkage(edges, points, leaves.weights, method), count


def _lengths(leaves: Leaves, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    points, distance = leaves.points, leaves.distance
    if points is None or distance is None:
        return leaves.looked_up(a, b)
    lengths = distance.from_reduced(edge_lengths(distance.norm, distance.p, points, a, b))
    if distance.angular:
        zero = zero_rows(points)
        lengths[zero[a] | zero[b]] = 1
    return lengths


def _bridges(leaves: Leaves, components: np.ndarray, last: int) -> Merges:
    """The shortest edge from one component to each of those before it."""
    inside, outside = np.flatnonzero(components == last), np.flatnonzero(components < last)
    partners, lengths = np.empty(len(outside), np.int64), np.empty(len(outside))
    step = max(_STRIP // len(inside), 1)
    for first in range(0, len(outside), step):
        strip = slice(first, first + step)
        distances = leaves.between(outside[strip], inside)
        partners[strip], lengths[strip] = inside[distances.argmin(axis=1)], distances.min(axis=1)
    order = np.lexsort((lengths, components[outside]))
    best = order[components[outside[order]].searchsorted(np.arange(last))]
    return Merges(outside[best], partners[best], lengths[best])
