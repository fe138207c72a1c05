"""A block is one task's rows: read, checked and ready for a kernel."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskcluster.engine.fields import Band, Field
from daskcluster.engine.grid import Region, row_indices, shape_of
from daskcluster.kernels.values import as_rows, finite_rows, frozen

NOISE = -1
MISSING = -2

FEATURES, WEIGHTS, MASK = "X", "sample_weight", "mask"
LABELS = "cluster_labels"
"""An extra that holds a clustering. Rows that it marks `MISSING` take no part."""

_ones = frozen(np.ones(0))


def _unit_weights(count: int) -> np.ndarray:
    """Unweighted blocks share one array of ones."""
    global _ones
    ones = _ones
    if len(ones) < count:
        ones = _ones = frozen(np.ones(count))
    return ones[:count]


@dataclass(eq=False, repr=False)
class Block:
    """The rows of one region that take part. Masked and missing rows are already gone."""

    values: np.ndarray
    """`(rows, features)`: finite, read-only, C-ordered, float32 or float64. There may be no rows."""
    given_weights: np.ndarray | None
    extras: dict[str, np.ndarray]
    """Other per-row inputs, such as `y`, each in its own type."""
    number: int
    """The block's place among those of its `Rows`."""
    region: Region
    samples: tuple[int, ...]
    """The shape of all the samples."""
    valid: np.ndarray | None
    """Which of the region's rows are here; None if all are."""
    memo: dict[str, Any] | None = None
    """On a held block, a cache from pass to pass. It may vanish, so no answer may depend on it. Take an entry
    out with `pop` before changing it, in case the task runs twice."""
    weight: float = field(init=False)

    def __post_init__(self) -> None:
        self.weight = len(self) if self.given_weights is None else float(self.given_weights.sum())

    def __len__(self) -> int:
        return len(self.values)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, values=frozen(state["values"]))
        if self.given_weights is not None:
            self.given_weights = frozen(self.given_weights)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"memo": None if self.memo is None else {}}

    def __sizeof__(self) -> int:
        """Dask places tasks and spills data by this."""
        arrays = (self.values, self.given_weights, self.valid, *self.extras.values())
        return sum(array.nbytes for array in arrays if array is not None)

    @property
    def weights(self) -> np.ndarray:
        """Read-only float64, and ones where none were given."""
        return _unit_weights(len(self)) if self.given_weights is None else self.given_weights

    @property
    def indices(self) -> np.ndarray:
        """Each row's int64 C-order position among all the samples, ascending."""
        indices = row_indices(self.region, self.samples)
        return indices if self.valid is None else indices[self.valid]

    def expand(self, result: np.ndarray, fill: Any) -> np.ndarray:
        """A per-row result in the region's shape, with `fill` for the rows that took no part."""
        if self.valid is not None:
            whole = np.full((len(self.valid), *result.shape[1:]), fill, result.dtype)
            whole[self.valid] = result
            result = whole
        return result.reshape(shape_of(self.region) + result.shape[1:])


@dataclass(frozen=True, repr=False)
class Reader:
    """Turns a region of the input into a block."""

    fields: Mapping[str, Field]
    """`FEATURES`, `WEIGHTS`, `MASK` and extras, any of which may be absent. The first decides the blocks."""
    skip_missing: bool = False
    steps: tuple[Callable[[np.ndarray], np.ndarray], ...] = ()

    @property
    def leader(self) -> Field:
        return next(iter(self.fields.values()))

    @property
    def bands(self) -> list[Band]:
        return [band for source in self.fields.values() for band in source.bands]

    def with_bands(self, change: Callable[[Band], Band]) -> "Reader":
        return replace(self, fields={name: source.with_bands(change) for name, source in self.fields.items()})

    def read(self, number: int, region: Region, delivered: list | None = None) -> Block:
        """`delivered` has an entry for each of `bands`."""
        parts, start = {}, 0
        for name, source in self.fields.items():
            parts[name] = source.read(region, delivered and delivered[start : start + len(source.bands)])
            start += len(source.bands)
        count = math.prod(shape_of(region))
        stored = parts.pop(FEATURES) if FEATURES in parts else np.empty((count, 0))
        values = as_rows(stored)
        finite = None if stored.dtype.kind in "biu" else finite_rows(values)
        del stored
        mask = parts.pop(MASK, None)
        if LABELS in parts and parts[LABELS].dtype.kind in "if":
            assigned = parts[LABELS] != MISSING
            mask = assigned if mask is None else np.where(assigned, mask, 0)
        valid = self._valid_rows(values, finite, mask, region)
        extras = {name: part[:, 0] if part.shape[1] == 1 else part for name, part in parts.items()}
        if valid is not None:
            values = frozen(values.compress(valid, axis=0))
            extras = {name: part[valid] for name, part in extras.items()}
        weights = extras.pop(WEIGHTS, None)
        if weights is not None:
            weights = frozen(np.asarray(weights, np.float64))
        for step in self.steps:
            values = as_rows(step(values))
        block = Block(values, weights, extras, number, region, self.leader.shape, valid)
        if weights is not None and len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
            raise ValueError(
                f"sample_weight must be finite and not negative, but row {block.indices[bad[0]]} has {weights[bad[0]]}"
            )
        return block

    def _valid_rows(
        self, values: np.ndarray, finite: np.ndarray | None, mask: np.ndarray | None, region: Region
    ) -> np.ndarray | None:
        # A mask's own no-data, decoded as NaN, is not true.
        wanted = None if mask is None else (mask[:, 0] != 0) & (mask[:, 0] == mask[:, 0])
        if finite is None:
            return None if wanted is None or wanted.all() else wanted
        bad = np.flatnonzero(~finite if wanted is None else wanted & ~finite)
        if len(bad) and not self.skip_missing:
            shape = self.leader.shape
            row = int(row_indices(region, shape)[bad[0]])
            place = f" (position {tuple(map(int, np.unravel_index(row, shape)))})" if len(shape) > 1 else ""
            kind = "NaN" if np.isnan(values[bad[0]]).any() else "infinity"
            raise ValueError(
                f"row {row}{place} contains {kind}: to leave such rows out, "
                'use open_data(..., missing="skip") or --missing skip'
            )
        return finite if wanted is None else finite & wanted
