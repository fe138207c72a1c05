"""Records sent from many tasks to many through scratch, and one answer to each sent back.

A source writes one object, sorted by destination, and a destination reads its byte range of each. So the tasks
number sources plus destinations, every write is safe to repeat, and no worker holds anything between steps.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.engine.scratch import AnyScratch


@dataclass(frozen=True, repr=False)
class Outbox:
    """Where sources write."""

    name: str
    n_destinations: int
    cargo: AnyScratch
    """For the records, which are not needed once they are received."""
    ledger: AnyScratch
    """For the records' places, and the answers."""

    def send(
        self, source: int, records: np.ndarray, destinations: np.ndarray, places: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns how many go to each destination. `places` are where their answers belong, if not in order."""
        # A stable sort of small integers is a radix sort.
        order = np.argsort(destinations.astype(np.min_scalar_type(self.n_destinations)), kind="stable")
        self.cargo.write(f"{self.name}.{source}", records.take(order))
        self.ledger.write(
            f"{self.name}.places.{source}", (order if places is None else places[order]).astype(np.uint32)
        )
        return np.bincount(destinations, minlength=self.n_destinations)


class Exchange:
    """What was sent. A destination's records come in parcels, each from a run of sources and in their order."""

    def __init__(
        self, outbox: Outbox, dtype: Any, counts: Sequence[np.ndarray], parcel_rows: int | None = None
    ) -> None:
        """`counts` are `send`'s results. A parcel has up to `parcel_rows` and one source's more; by default all."""
        self._outbox, self._dtype, table = outbox, np.dtype(dtype), np.array(counts)
        self._offsets = np.cumsum(np.pad(table, ((0, 0), (1, 0))), axis=1, dtype=np.uint32)
        self.sizes = table.sum(axis=0)
        self._cuts = []
        for column in table.T:
            parcels = (np.cumsum(column) - column) // (parcel_rows or np.inf)
            self._cuts.append(np.array([0, *np.flatnonzero(np.diff(parcels)) + 1, len(table)]))

    def parcel_sizes(self, destination: int) -> list[int]:
        return [int(self._counts(destination, a, b).sum()) for a, b in itertools.pairwise(self._cuts[destination])]

    def receive(self, destination: int, parcel: int = 0) -> np.ndarray:
        first, last = self._cuts[destination][parcel : parcel + 2]
        counts, size = self._counts(destination, first, last).tolist(), self._dtype.itemsize
        raw, filled = np.empty(sum(counts) * size, np.uint8), 0
        for source, count in enumerate(counts, first):
            if count:
                name, offset = f"{self._outbox.name}.{source}", int(self._offsets[source, destination]) * size
                raw[filled : filled + count * size] = self._outbox.cargo.read(name, np.uint8, count * size, offset)
                filled += count * size
        return raw.view(self._dtype)

    def answer(self, topic: str, destination: int, answers: np.ndarray, parcel: int = 0) -> None:
        """One for each record, in the order received."""
        self._outbox.ledger.write(f"{self._outbox.name}.{topic}.{destination}.{parcel}", answers)

    def answers(self, topic: str, source: int, result: np.ndarray) -> np.ndarray:
        """Put the answers to a source's records in their places in `result`."""
        name, ledger, offsets = self._outbox.name, self._outbox.ledger, self._offsets[source].tolist()
        places = ledger.read(f"{name}.places.{source}", np.uint32, offsets[-1])
        for destination, (start, stop) in enumerate(itertools.pairwise(offsets)):
            if start < stop:
                parcel = int(np.searchsorted(self._cuts[destination], source, side="right")) - 1
                offset = int(self._counts(destination, self._cuts[destination][parcel], source).sum()) * result.itemsize
                part = ledger.read(f"{name}.{topic}.{destination}.{parcel}", result.dtype, stop - start, offset)
                result[places[start:stop]] = part
        return result

    def _counts(self, destination: int, first: int, last: int) -> np.ndarray:
        return (self._offsets[first:last, destination + 1] - self._offsets[first:last, destination]).astype(np.int64)
