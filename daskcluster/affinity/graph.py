"""The sparse landmark graph (Liu, He and Chang 2010).

`Z` has a row for each row of the data, with its ties to its few nearest landmarks, which sum to one. It is made a
strip at a time and never held. `Z'Z` is the graph on the landmarks, and `Z` extends any function on them to rows.
"""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from daskcluster.affinity.landmarks import FEW_FEATURES
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.kernels.landmarks import WHOLE, tie
from daskcluster.kernels.nearest import pack, tile_bytes

_STRIP_TIES = 2**16


def usual_landmarks(n_features: int) -> int:
    """More dimensions take more to cover."""
    return 1000 if n_features <= FEW_FEATURES else 2000


class Ties:
    """How any row is tied to the landmarks. `lone` marks those that stand for one row."""

    def __init__(self, points: np.ndarray, lone: np.ndarray, n_neighbors: int, gamma: float | None = None) -> None:
        self._landmarks, self._lone = pack(points), np.array(lone)
        self._count, self._gamma = min(n_neighbors, len(points)), gamma or 0.0

    def __len__(self) -> int:
        return len(self._lone)

    @property
    def memory(self) -> int:
        """What a task takes to work through its strips."""
        return tile_bytes(*self._landmarks.exact.shape) + 64 * _STRIP_TIES

    @property
    def graph_bytes(self) -> int:
        """A few partial graphs. In many dimensions, a landmark shares rows with about 10 `count**2` others."""
        return 4 * 12 * len(self) * min(len(self), 10 * self._count**2)

    def strips(self, values: np.ndarray) -> Iterator[tuple[slice, csr_array]]:
        """Rows of `Z`, times `WHOLE`, as integers. Each stores equally many, nearest landmark first."""
        step = max(_STRIP_TIES // self._count, 1)
        for start in range(0, len(values), step):
            strip = slice(start, start + step)
            indices, ties = tie(values[strip], self._landmarks, self._lone, self._count, self._gamma)
            starts = np.arange(0, ties.size + 1, self._count, dtype=np.int32)
            yield strip, csr_array((ties.ravel(), indices[:, : self._count].ravel(), starts), (len(ties), len(self)))

    def extend(self, values: np.ndarray, table: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Strips of `Z @ table`."""
        for strip, ties in self.strips(values):
            yield strip, ties @ table / ties.sum(axis=1)[:, None]

    def extend_bytes(self, width: int) -> int:
        return self.memory + 32 * width * (_STRIP_TIES // self._count)

    def empty_graph(self) -> csr_array:
        return csr_array((len(self), len(self)), dtype=np.int64)


def landmark_graph(rows: Rows, ties: Ties) -> csr_array:
    """`Z'Z`, in one pass. A landmark's degree is the number of rows that it stands for."""
    return in_rows(rows.reduce("tie-rows", _block_graph, operator.add, ties, memory=ties.memory + ties.graph_bytes))


def _block_graph(block: Block, ties: Ties) -> csr_array:
    return sum((strip.T @ strip for _, strip in ties.strips(block.values)), ties.empty_graph())


def in_rows(graph: Any) -> csr_array:
    """A sum of products of integer ties, as floats, and stored in one order whatever the blocks were."""
    return csr_array(graph).sorted_indices() / WHOLE**2
