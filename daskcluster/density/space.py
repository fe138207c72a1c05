"""A distance and a radius, as the shuffle and the neighbour searches take them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.engine.blocks import FEATURES, MASK, Block, Reader
from daskcluster.engine.fields import Field
from daskcluster.engine.rows import Rows
from daskcluster.engine.scratch import AnyScratch, Scratch
from daskcluster.engine.shuffle import Shuffle
from daskcluster.kernels.cells import Ball
from daskcluster.kernels.distances import Distance
from daskcluster.kernels.neighbors import search_bytes
from daskcluster.storage.writing import plain


@dataclass(frozen=True, repr=False)
class Space:
    distance: Distance
    radius: float
    new: bool = False
    """Whether the rows are others than those of the fit."""
    zero_rows: bool = True
    """Whether to take rows that have no direction, under a distance between directions."""

    @property
    def ball(self) -> Ball:
        with np.errstate(over="ignore"):
            reduced = self.distance.to_reduced(np.float64(self.radius))
        return Ball(self.distance.norm, float(self.distance.p), float(reduced))

    def place(self, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """The rows as points under a plain norm."""
        points = self.distance.embed(values)
        if self.distance.angular and len(zero := np.flatnonzero(~points.any(axis=1))):
            if not self.zero_rows:
                kind = "all zeros" if self.distance.name == "cosine" else "constant"
                raise ValueError(
                    f"row {indices[zero[0]]} is {kind}, so it has no direction for the {self.distance.name} "
                    "distance: leave it out with a mask"
                )
            # A zero row is at distance 1 from every other. Left at the origin it is everyone's neighbour, which is
            # right for a radius of 1 or more. Otherwise it is no one's, and is put far out on its own.
            if self.radius < 1:
                points[zero, 0] = (-4.0 if self.new else 4.0) * (indices[zero] + 1)
        return points

    def shuffle(self, rows: Rows, row_bytes: int = 0) -> Shuffle:
        """For tasks that search their own rows against a batch of as many, and take `row_bytes` a row besides."""
        d = 3 if self.distance.name.startswith("haversine") else rows.n_features
        searching, fixed = search_bytes(self.distance.norm, d)
        return Shuffle(
            rows, self.place, row_bytes + 2 * searching + 16 * d, fixed, kept_row_bytes=16 * d + 32 + row_bytes
        )


def shared_scratch(writer: Shuffle, reader: Shuffle) -> AnyScratch:
    """Where the tasks of one shuffle can leave arrays for those of another."""
    return Scratch() if writer.in_memory and not reader.in_memory else writer.scratch


def features_of(rows: Rows, scaled: bool) -> Any:
    """The rows as a per-row result, which `predict` can search later."""
    dtype = np.float64 if scaled else rows.dtype
    return rows.map("features", _values, dtype=dtype, width=rows.n_features, fill=np.nan)


def _values(block: Block) -> np.ndarray:
    return block.values


def labelled_rows(features: Any, labels: Any, mask: Any = None) -> Rows:
    """Rows from per-row results, with the extra `label`, and without those that the fit skipped."""
    features = plain(features)
    fields = {FEATURES: Field.of(features, (features.ndim - 1,)), "label": Field.of(plain(labels))}
    return Rows(Reader(fields if mask is None else fields | {MASK: Field.of(plain(mask))}, skip_missing=True))


def require_fitted_rows(model: Any) -> None:
    if not hasattr(model, "fitted_rows_"):
        raise ValueError(
            f"this {type(model).__name__} was saved without the rows that it was fitted on, which predict searches: "
            "save it with per_row=True, or give the command --keep-rows"
        )
