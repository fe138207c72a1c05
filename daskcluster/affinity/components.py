"""Graphs that fall apart: outliers, unused landmarks, and more pieces than clusters."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from daskcluster.kernels.distances import distance_named
from daskcluster.kernels.few_nearest import few_nearest
from daskcluster.kernels.nearest import pack
from daskcluster.kernels.values import frozen

Gaps = Callable[[int], np.ndarray]
"""How far one node is from every node, by any measure that ranks them."""

STRAY_ROWS = 5
_LIGHT = 0.05
"""A piece is light below this share of an average cluster."""


def gaps_between(points: np.ndarray) -> Gaps:
    return partial(_squared_gaps, points)


def _squared_gaps(points: np.ndarray, node: int) -> np.ndarray:
    return distance_named("sqeuclidean").between(points, points[node : node + 1])[:, 0]


class Pieces(NamedTuple):
    """The connected components of a graph, without its strays."""

    kept: np.ndarray
    """The nodes that are no strays."""
    labels: np.ndarray
    """The piece of each kept node."""
    hosts: np.ndarray
    """For every node, the place in `kept` of itself or, for a stray, of the nearest."""

    @property
    def n_pieces(self) -> int:
        return int(self.labels.max()) + 1


def pieces_of(edges: Any, sizes: np.ndarray, gaps: Gaps, n_groups: int, spared: np.ndarray | None = None) -> Pieces:
    """`sizes` are the nodes' rows. A stray is in a light piece of a few rows, with no node that is `spared`."""
    _, labels = connected_components(csr_array(edges), directed=False)
    weights = np.bincount(labels, sizes)[labels]
    stray = weights < min(STRAY_ROWS + 0.5, _LIGHT * sizes.sum() / n_groups)
    if spared is not None:
        stray &= ~np.isin(labels, labels[spared])
    if 2 * sizes[stray].sum() > sizes.sum() or np.count_nonzero(~stray) < n_groups:
        stray = weights == 0
    kept, hosts = np.flatnonzero(~stray), np.cumsum(~stray) - 1
    for node in np.flatnonzero(stray).tolist():
        hosts[node] = np.argmin(gaps(node)[kept])
    return Pieces(kept, np.unique(labels[kept], return_inverse=True)[1], hosts)


def chance_gaps(graph: csr_array, points: np.ndarray, n_neighbors: int, anchored: np.ndarray) -> csr_array:
    """Faint edges from pieces with no `anchored` node, across gaps of up to three neighbourhoods' radii.

    Random rows leave such gaps inside one group, above all along a curve.
    """
    labels = connected_components(graph, directed=False)[1]
    adrift = ~np.isin(labels, labels[anchored])
    if not adrift.any():
        return csr_array(graph.shape)
    others, squared = few_nearest(frozen(points), pack(points), min(4 * n_neighbors, len(points)))
    reach = 9 * squared[:, min(n_neighbors, len(points) - 1)]
    narrow = squared <= np.minimum(reach[:, None], reach[others])
    nodes, places = np.nonzero(narrow & (labels[:, None] != labels[others]) & (adrift[:, None] | adrift[others]))
    edges = csr_array((np.full(len(nodes), 1e-4), (nodes, others[nodes, places])), graph.shape)
    return edges + edges.T


def merged(pieces: Pieces, sizes: np.ndarray, gaps: Gaps, n_groups: int) -> np.ndarray:
    """Each kept node's group, once pieces are joined across the narrowest gaps: light pieces first, then any."""
    weights = np.bincount(pieces.labels, sizes[pieces.kept])
    groups, links = DisjointSet(range(len(weights))), _spanning_links(pieces, gaps)
    for light in (_LIGHT * weights.sum() / n_groups, np.inf):
        for _, a, b in links:
            a, b = groups[a], groups[b]
            if groups.n_subsets > n_groups and a != b and min(weights[a], weights[b]) < light:
                groups.merge(a, b)
                weights[groups[a]] = weights[a] + weights[b]
    return np.unique([groups[label] for label in pieces.labels], return_inverse=True)[1]


def _spanning_links(pieces: Pieces, gaps: Gaps) -> list[tuple[float, int, int]]:
    """A minimum spanning tree of the pieces by Prim's algorithm, shortest link first."""
    labels, links = pieces.labels, []
    outside, least, source = np.ones(len(labels), bool), np.full(len(labels), np.inf), np.zeros(len(labels), int)
    piece = 0
    for _ in range(pieces.n_pieces - 1):
        outside[labels == piece] = False
        for node in pieces.kept[labels == piece]:
            reach = gaps(node)[pieces.kept]
            source[reach < least] = piece
            least = np.minimum(least, reach)
        nearest = np.flatnonzero(outside)[np.argmin(least[outside])]
        piece = int(labels[nearest])
        links.append((float(least[nearest]), int(source[nearest]), piece))
    return sorted(links)
