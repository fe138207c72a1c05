"""A k-d tree for each partition, kept in scratch, and searches that go as far across them as they must."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daskcluster.engine.scratch import AnyScratch, Saved
from daskcluster.kernels.boxes import gaps
from daskcluster.kernels.distances import Distance
from daskcluster.kernels.kdtree import Tree, build_tree
from daskcluster.kernels.search import Nearest, Ranks, k_nearest, nearest_denser, node_ranks

LEAF_ROWS = 16


class Planted(NamedTuple):
    saved: Saved
    box: np.ndarray


def plant(scratch: AnyScratch, partition: int, points: np.ndarray, *columns: np.ndarray) -> Planted:
    """Save a partition's tree, and its columns in the tree's order."""
    tree = build_tree(points, LEAF_ROWS)
    saved = Saved.of(scratch, f"tree.{partition}", *tree, *(column[tree.order] for column in columns))
    return Planted(saved, np.array([tree.low[0], tree.high[0]]))


class Forest:
    """A row's *place* is its position among all the trees' points. An empty partition has no tree."""

    def __init__(self, scratch: AnyScratch, distance: Distance, trees: Sequence[Planted | None]) -> None:
        self.scratch, self.norm, self._trees = scratch, (distance.norm, float(distance.p)), trees
        self.starts = np.cumsum([0, *(len(tree.saved) if tree else 0 for tree in trees)])
        self.partitions = [partition for partition, tree in enumerate(trees) if tree]
        self._boxes = np.array([tree.box for tree in trees if tree])

    def load(self, partition: int) -> tuple[Tree, list[np.ndarray]]:
        planted = self._trees[partition]
        assert planted
        arrays = planted.saved.load(self.scratch)
        return Tree(*arrays[: len(Tree._fields)]), arrays[len(Tree._fields) :]

    def outward(self, queries: np.ndarray, limits: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Partitions, nearest first, each with the queries that it is within the `limits` of. Those may shrink."""
        box, low, high = np.array([queries.min(axis=0), queries.max(axis=0)]), self._boxes[:, 0], self._boxes[:, 1]
        middle = np.tile(box[0] / 2 + box[1] / 2, (2, 1))
        floors, rows = gaps(*self.norm, low, high, box) * (1 - 1e-10), np.arange(len(queries))
        for at in np.lexsort((gaps(*self.norm, low / 2 + high / 2, low / 2 + high / 2, middle), floors)):
            if not (kept := limits[rows] >= floors[at]).all():
                rows, queries = rows[kept], queries.compress(kept, axis=0)
            if not len(rows):
                return
            if len(near := rows[gaps(*self.norm, queries, queries, self._boxes[at]) * (1 - 1e-10) <= limits[rows]]):
                yield self.partitions[at], near

    def k_nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        """Each query's `k` least reduced distances, in order."""
        heaps = np.full((len(queries), k), np.inf)
        for partition, rows in self.outward(queries, heaps[:, 0]):
            k_nearest(*self.norm, queries, rows, self.load(partition)[0], heaps)
        heaps.sort(axis=1)
        return heaps

    def nearest_column(self, queries: np.ndarray) -> np.ndarray:
        """The second column of each query's nearest row. The first holds the rows' indices."""
        best, found = Nearest.none(len(queries)), np.empty(len(queries), np.int64)
        for partition, rows in self.outward(queries, best.gaps):
            tree, (indices, column) = self.load(partition)
            before = best.indices[rows]
            _search_all(self.norm, queries, rows, tree, indices, best)
            rows = rows[best.indices[rows] != before]
            found[rows] = column[best.places[rows]]
        return found


def nearest_of(distance: Distance, queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The position of each query's nearest among some points. Ties go to the lower."""
    tree, best = build_tree(points, LEAF_ROWS), Nearest.none(len(queries))
    _search_all((distance.norm, float(distance.p)), queries, np.arange(len(queries)), tree, tree.order, best)
    return best.indices


def _search_all(
    norm: tuple[int, float], queries: np.ndarray, rows: np.ndarray, tree: Tree, indices: np.ndarray, best: Nearest
) -> None:
    ranks = Ranks(np.zeros(len(indices)), indices)
    nearest_denser(*norm, queries, None, rows, tree, ranks, node_ranks(tree, ranks), 0, best)
