"""Linkage in which only clusters that share an edge may merge.

As in `center_linkage`, each cluster remembers its cheapest edge, and looks again if that partner has changed.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.center_linkage import CENTER_LINKAGES, absorb
from daskcluster.kernels.distances import reduced_distance
from daskcluster.kernels.jit import inner
from daskcluster.kernels.merges import Merges, new_merges
from daskcluster.kernels.nearest import squared_distance
from daskcluster.kernels.tournament import Tournament, enter, new_tournament
from daskcluster.kernels.triangle import MATRIX_LINKAGES, combined


class _Graph(NamedTuple):
    """Edge `e` is the arcs `2e` and `2e + 1`. Each cluster has a linked list of the arcs that leave it."""

    targets: np.ndarray  # by arc; -1 once the edge is gone
    following: np.ndarray  # by arc
    lengths: np.ndarray  # by edge
    first: np.ndarray  # by cluster
    shared: np.ndarray  # by cluster: during a merge, the edge that it has to the surviving cluster


def graph_linkage(edges: Merges, points: np.ndarray, weights: np.ndarray, method: str) -> Merges:
    """The merges along the distinct edges of a connected graph, in the order that they happen.

    Ward, centroid and median linkage measure between centres. The others combine the lengths of the edges that
    two merging clusters have to a third, and keep a length that only one of them has.
    """
    n, by_centers = len(weights), method in CENTER_LINKAGES
    targets = np.column_stack([edges.a, edges.b]).ravel()
    graph = _Graph(targets, np.empty_like(targets), edges.heights.copy(), np.full(n, -1), np.full(n, -1))
    centers = points - points.mean(axis=0, dtype=np.float64) if by_centers else np.empty((n, 0))
    spreads = 0.5 / weights if method == "ward" else np.full(n, 0.5)
    rule = -1 if by_centers else MATRIX_LINKAGES.index(method)
    merges = new_merges(n)
    state = (new_tournament(n), np.zeros((3, n), np.int64), merges)
    _agglomerate(graph, centers, weights.copy(), spreads, rule, method == "ward", method == "median", *state)
    return merges._replace(heights=np.sqrt(merges.heights)) if by_centers else merges


def edge_lengths(norm: int, p: float, points: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The reduced distance between the ends of each edge."""
    edges = Merges(a, b, np.empty(len(a)))
    _measure(norm, p, points, edges)
    return edges.heights


@inner
def _measure(norm: int, p: float, points: np.ndarray, edges: Merges) -> None:
    for edge in range(len(edges.a)):
        edges.heights[edge] = reduced_distance(norm, p, points, edges.a[edge], points, edges.b[edge])


@inner
def _look(graph: _Graph, centers: np.ndarray, spreads: np.ndarray, cluster: int) -> tuple[int, float]:
    """The cheapest partner and its cost. Edges that are gone leave the list on the way."""
    partner, least, last, arc = cluster, np.inf, -1, graph.first[cluster]
    while arc >= 0:
        other = graph.targets[arc]
        if other >= 0:
            cost, last, graph.shared[other] = graph.lengths[arc // 2], arc, -1
            if centers.shape[1]:
                cost = squared_distance(centers, cluster, centers, other) / (spreads[cluster] + spreads[other])
            if cost < least or (cost == least and other < partner):
                partner, least = other, cost
        elif last < 0:
            graph.first[cluster] = graph.following[arc]
        else:
            graph.following[last] = graph.following[arc]
        arc = graph.following[arc]
    return partner, least


@inner
def _contract(graph: _Graph, a: int, b: int, rule: int, share: float) -> None:
    """Give `a` the edges of `b`."""
    targets, following, lengths, first, shared = graph
    arc = first[a]
    while arc >= 0:
        if targets[arc] >= 0 and targets[arc] != b:
            shared[targets[arc]] = arc // 2
        arc = following[arc]
    arc = first[b]
    while arc >= 0:
        other, after = targets[arc], following[arc]
        if other >= 0 and other != a and shared[other] < 0:
            targets[arc ^ 1], following[arc], first[a] = a, first[a], arc
        elif other >= 0:
            if other != a:
                lengths[shared[other]] = combined(rule, lengths[shared[other]], lengths[arc // 2], share)
            targets[arc] = targets[arc ^ 1] = -1
        arc = after


@inner
def _agglomerate(
    graph: _Graph,
    centers: np.ndarray,
    weights: np.ndarray,
    spreads: np.ndarray,
    rule: int,
    ward: bool,
    median: bool,
    queue: Tournament,
    notes: np.ndarray,
    merges: Merges,
) -> None:
    partners, looked, changed = notes[0], notes[1], notes[2]
    for arc in range(len(graph.targets)):
        source = graph.targets[arc ^ 1]
        graph.following[arc], graph.first[source] = graph.first[source], arc
    for cluster in range(len(weights)):
        partners[cluster], cost = _look(graph, centers, spreads, cluster)
        enter(queue, cluster, cost)
    done = 0
    while done < len(weights) - 1:
        a = queue.winners[1]
        b = partners[a]
        if changed[b] <= looked[a]:
            merges.a[done], merges.b[done], merges.heights[done] = a, b, queue.keys[a]
            done += 1
            changed[a] = changed[b] = done
            _contract(graph, a, b, rule, weights[b] / (weights[a] + weights[b]))
            absorb(centers, weights, spreads, a, b, ward, median)
            enter(queue, b, np.inf)
        partners[a], cost = _look(graph, centers, spreads, a)
        looked[a] = done
        enter(queue, a, cost)
