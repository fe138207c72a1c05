"""Halos: the rows of other partitions that are near a partition's own.

A partition saves its *rim*, the rows near its faces, once. Its neighbours read what they need of that a batch at a
time, so a halo of any size takes bounded memory, and scratch never holds a row more than twice.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daskcluster.engine.scratch import AnyScratch, Saved
from daskcluster.kernels.boxes import bounds, gaps
from daskcluster.kernels.cells import Ball


def on_rim(points: np.ndarray, box: np.ndarray, ball: Ball) -> np.ndarray:
    """Which of a partition's rows may have a neighbour beyond its box."""
    rim = np.zeros(len(points), bool)
    for side, feature in np.argwhere(np.isfinite(box)):
        rim |= np.abs(points[:, feature].astype(np.float64) - box[side, feature]) <= ball.reach
    return rim


class Rim(NamedTuple):
    saved: Saved
    """Points, and then any other columns."""
    box: np.ndarray

    @classmethod
    def of(cls, scratch: AnyScratch, name: str, points: np.ndarray, *columns: np.ndarray) -> "Rim":
        return cls(Saved.of(scratch, name, points, *columns), bounds(points))


class Halos:
    """Every partition's rim, read in batches of up to `batch_rows` or one rim."""

    def __init__(self, scratch: AnyScratch, rims: Sequence[Rim], ball: Ball, batch_rows: int) -> None:
        self._scratch, self._ball, self._batch_rows = scratch, ball, batch_rows
        self._saved = [rim.saved for rim in rims]
        self._boxes = np.array([rim.box for rim in rims])
        self.sizes = np.array([len(saved) for saved in self._saved])

    def load(self, partition: int, most: int | None = None) -> list[np.ndarray]:
        return self._saved[partition].load(self._scratch, most)

    def near(self, points: np.ndarray, but: int = -1) -> list[int]:
        """The partitions whose rims may hold neighbours of `points`, nearest first."""
        if not len(points):
            return []
        low, high, box = self._boxes[:, 0], self._boxes[:, 1], bounds(points)
        found = np.flatnonzero(self._ball.touches(low, high, box) & (self.sizes > 0))
        order = np.argsort(gaps(self._ball.norm, self._ball.p, low[found], high[found], box), kind="stable")
        return [partition for partition in found[order].tolist() if partition != but]

    def batches(self, points: np.ndarray, partitions: Iterable[int]) -> Iterator[list[np.ndarray]]:
        """The columns of those partitions' rows that may be neighbours of `points`."""
        box, count = bounds(points), 0
        parts: list[list[np.ndarray]] = []
        for partition in partitions:
            if count and count + self.sizes[partition] > self._batch_rows:
                yield _joined(parts)
                count = 0
            columns = self.load(partition)
            kept = np.flatnonzero(self._ball.touches(columns[0], columns[0], box))
            parts.append(columns if len(kept) == len(columns[0]) else [c.take(kept, axis=0) for c in columns])
            count += len(kept)
            del columns
        if count:
            yield _joined(parts)


def _joined(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    """It empties `parts`."""
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    parts.clear()
    return columns
