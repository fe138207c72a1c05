"""Single linkage, which is the minimum spanning tree with its edges in order."""

import numpy as np

from daskcluster.engine.scheduler import Scheduler
from daskcluster.kernels.distances import Distance, zero_rows
from daskcluster.kernels.kdtree import build_tree
from daskcluster.kernels.merges import Merges, joined, new_merges
from daskcluster.kernels.norms import JACCARD
from daskcluster.kernels.spanning import LEAF_SIZE, Forest, prim

_PARTS = 16  # of a round; a fixed number, since it settles ties


def spanning_bytes(n: int, d: int) -> int:
    """The rows, their copies in the k-d tree and in the model, the forest's state, and the tree that results."""
    return n * (36 * d + 180)


def single_linkage(points: np.ndarray, distance: Distance) -> Merges:
    if not (distance.angular and (zero := zero_rows(points)).any()):
        return _spanning_tree(points, distance).by_height()
    # A zero row is at distance 1 from every other, so one of them is a hub that may replace longer edges.
    others, hub = np.flatnonzero(~zero), np.full(len(points), zero.argmax())
    edges = _spanning_tree(points[others], distance) if len(others) else new_merges(1)
    spokes = Merges(hub, np.arange(len(points)), np.ones(len(points)))
    return joined(Merges(others[edges.a], others[edges.b], edges.heights), spokes).by_height()


def _spanning_tree(points: np.ndarray, distance: Distance) -> Merges:
    n, d = points.shape
    # A k-d tree prunes little until it is deep enough to have split every feature a few times.
    if distance.norm == JACCARD or n < 64 * 2**d:
        edges = prim(points, distance.norm, distance.p)
    else:
        forest, scheduler = Forest(build_tree(points, LEAF_SIZE), distance.norm, distance.p), Scheduler(local=True)
        step = max(len(forest.leaves) // _PARTS, 512)
        parts = [forest.leaves[first : first + step] for first in range(0, len(forest.leaves), step)]
        while not forest.is_spanning:
            scheduler.each("spanning-tree", forest.search, parts, memory=8 * n)
            forest.join()
        edges = forest.edges
    return edges._replace(heights=distance.from_reduced(edges.heights))
