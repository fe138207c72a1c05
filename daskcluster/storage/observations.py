"""Columns stored in zarr beside a matrix: an AnnData store's `obs`, and those that `convert` kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.engine.grid import Edges
from daskcluster.storage.location import Location
from daskcluster.storage.sources import Variable
from daskcluster.storage.zarr_arrays import ZarrArray


@dataclass(frozen=True, repr=False)
class _Nullable:
    """It reads as a masked array."""

    values: ZarrArray
    nulls: ZarrArray | None = None
    categories: ZarrArray | None = None
    """What `values` are the codes of. A negative code is null."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return (self.categories or self.values).dtype

    @property
    def grains(self) -> Sequence[Edges]:
        return self.values.grains

    def read(self, index: tuple[slice | np.ndarray, ...]) -> np.ndarray:
        values = self.values.read(index)
        if self.categories is not None:
            return np.ma.masked_array(self.categories.read(())[values], values < 0)
        assert self.nulls is not None
        return np.ma.masked_array(values, self.nulls.read(index))


def stored_column(node: Any, location: Location | None) -> Variable | None:
    """From an array, or a group in one of AnnData's encodings for a column. Otherwise None."""
    if hasattr(node, "shape"):
        return Variable(ZarrArray.of(node, location))
    encoding = str(node.attrs.get("encoding-type", ""))

    def member(name: str) -> ZarrArray:
        return ZarrArray.of(node[name], location and location / name)

    if encoding == "categorical":
        return Variable(_Nullable(member("codes"), categories=member("categories")))
    return Variable(_Nullable(member("values"), member("mask"))) if encoding.startswith("nullable") else None


def observations(root: Any, location: Location | None) -> dict[str, Variable]:
    """The columns of the group `obs`, if there is one."""
    found = {}
    for name, node in sorted(root["obs"].members()) if "obs" in root else ():
        if column := stored_column(node, location and location / "obs" / name):
            found[node.attrs.get("column", name)] = column
    return found
