"""What every kind of input is reduced to: named variables over named dimensions."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse

from daskcluster.engine.fields import dense
from daskcluster.storage.columns import Column

UNNAMED = ""


@dataclass(frozen=True, eq=False, repr=False)
class Variable:
    array: Any
    """A NumPy array, a Dask array or a `StoredArray`."""
    dims: tuple[str, ...] | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    encoding: Mapping[str, Any] = field(default_factory=dict)
    """The CF attributes that say how stored values stand for real ones."""
    decoded: bool = False
    """Whether `array` has had `encoding` applied already."""
    feature_axes: tuple[int, ...] = ()
    """Axes that are features even when the variable is one of several, as in a column of embeddings."""
    feature_names: tuple[str, ...] | None = None
    """Where no coordinate gives them."""


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    label: str
    """What to call it in a message."""
    variables: Mapping[str, Any]
    """The data: each a `Variable` or, in a table, a `Column`. A lone array is `UNNAMED`."""
    coords: Mapping[str, Any] = field(default_factory=dict)
    """xarray variables that describe the data, and are never features."""
    aside: Mapping[str, Any] = field(default_factory=dict)
    """Columns that are never features, such as an index."""
    is_xarray: bool = False
    wrap: Callable[[Any, str], Any] | None = None
    """Turns a per-row result and its name into the kind of object that the caller gave."""
    gather: Callable[[Sequence[Column]], list[Variable]] | None = None
    """Makes a table's chosen columns readable, together where that is faster, as `(rows, width)` variables."""
    table: Any = None
    """Gives a stored table's columns in their own types, as Arrow batches."""

    @classmethod
    def of_table(
        cls, label: str, columns: Mapping[str, Column], gather: Callable, aside: Collection[str] = (), **rest: Any
    ) -> "Source":
        variables = {name: column for name, column in columns.items() if name not in aside}
        others = {name: column for name, column in columns.items() if name in aside}
        return cls(label, variables, aside=others, gather=gather, **rest)

    @property
    def is_table(self) -> bool:
        """Whether all the variables are features unless `columns` says otherwise."""
        return self.gather is not None

    def variable(self, name: str) -> Variable:
        """One of `variables` or `aside`, ready to read."""
        found = self.variables.get(name) or self.aside[name]
        return self.gather([found])[0] if self.gather else found


def from_array(source: Any) -> Source:
    """From a Dask array, a NumPy array, or anything that NumPy can read."""
    if scipy.sparse.issparse(getattr(source, "_meta", source)):
        raise TypeError("sparse input is not supported: give dense rows, such as a PCA or SVD of the data")
    array = source if hasattr(source, "__dask_graph__") else dense(np.asanyarray(source))
    return Source("the array", {UNNAMED: Variable(array)})


def describing_names(attrs: Mapping[str, Any]) -> set[str]:
    """The variables that CF attributes name as coordinates, their bounds, or a coordinate system."""
    listed = " ".join(str(attrs.get(key, "")) for key in ("coordinates", "grid_mapping", "bounds"))
    return set(re.split(r"[\s:]+", listed)) - {""} | {"spatial_ref"}
