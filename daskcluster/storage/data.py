"""`open_data`: the one door through which every input comes."""

import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from daskcluster.engine.blocks import FEATURES, MASK, WEIGHTS, Reader
from daskcluster.engine.fields import Field
from daskcluster.engine.rows import Rows
from daskcluster.storage.decoding import as_numbers
from daskcluster.storage.features import Features, choose_features, variable_named
from daskcluster.storage.opening import open_per_row, open_source, per_row_field
from daskcluster.storage.sources import Source, Variable


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """An input and the options for reading it. Make one with `open_data`."""

    source: Source
    feature_axis: Any = None
    columns: tuple | None = None
    mask: Any = None
    skip_missing: bool = False
    nodata: Any = None
    standardize: bool = False
    storage_options: dict | None = None
    reserved: tuple[str, ...] = ()
    """Columns that serve as weights, labels or the mask, and so are features only if `columns` names them."""

    def __repr__(self) -> str:
        return f"<Data: {self.source.label}, samples {self.shape}, {self.n_features} features>"

    @cached_property
    def _features(self) -> Features:
        source, columns = self.source, self.columns
        if columns is None and self.reserved:
            kept = {name: v for name, v in source.variables.items() if name not in self.reserved}
            source = replace(source, variables=kept)
        features = choose_features(source, self.feature_axis, columns, self.nodata)
        if columns is None and set(features.names or ()) & set(self.reserved):
            others = [name for name in features.names or () if name not in self.reserved]
            return choose_features(source, self.feature_axis, others, self.nodata)
        return features

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the samples. A Dask array's unknown length is NaN."""
        return self._features.field.shape

    @property
    def n_features(self) -> int:
        return self._features.field.width

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self._features.names

    def reserving(self, *inputs: Any) -> "Data":
        """Without the columns that `inputs`, such as `sample_weight` and `y`, name."""
        names = tuple(name for name in inputs if self.has_column(name))
        return replace(self, reserved=self.reserved + names) if names else self

    def matching(self, names: Sequence[str]) -> "Data":
        """With exactly these features in this order, if the features have names at all."""
        wanted = list(dict.fromkeys(_column_of(name, self.source) for name in names))
        if self.columns is None and self.feature_axis is None and set(wanted) <= set(self.source.variables):
            return replace(self, columns=tuple(wanted))
        if self.feature_names is None or self.feature_names == tuple(names):
            return self
        if absent := [name for name in names if name not in self.feature_names]:
            raise ValueError(
                f"the model was fitted on the features {', '.join(names)}, but {self.source.label} lacks "
                f"{', '.join(absent)}: it has {', '.join(self.feature_names)}"
            )
        return replace(self, columns=tuple(wanted))

    def rows(self, sample_weight: Any = None, **extras: Any) -> Rows:
        """The rows as stored, unscaled. Each of `extras` is a per-row input, which blocks get under its name."""
        fields = {FEATURES: self._features.field}
        if isinstance(sample_weight, numbers.Real):
            shape = Rows(Reader(fields)).shape
            sample_weight = np.broadcast_to(float(sample_weight), shape)
        for name, given in {MASK: self.mask, WEIGHTS: sample_weight, **extras}.items():
            if given is not None:
                field = self.per_row(given)
                fields[name] = as_numbers(field, name) if name in (MASK, WEIGHTS) else field
        return Rows(Reader(fields, self.skip_missing))

    def per_row(self, given: Any) -> Field:
        """A per-row input: in memory, lazy, a path, or the name of one of this input's columns."""
        frame = self._features.frame
        if not self.has_column(given):
            if isinstance(given, str) and self.source.is_table and given.isidentifier() and not os.path.exists(given):
                variable_named(self.source, given)  # a mistyped column, and not a path
            field = open_per_row(given, self.storage_options, frame)
            band = field.bands[0]
            if band.in_memory and band.array.shape == (np.prod(self.shape),):
                return Field((replace(band, array=band.array.reshape(self.shape), sample_order=None),))
            return field
        if given in self.source.variables or given in self.source.aside:
            return per_row_field(self.source.variable(given), frame)
        if given in self.source.coords:
            coord = self.source.coords[given]
            return per_row_field(Variable(coord.data, coord.dims), frame)
        return choose_features(self.source, self.feature_axis, [given], None).field

    def wrap(self, result: Any, name: str = "labels", last: str = "cluster") -> Any:
        """A per-row result as the caller should get it. `last` names its axis beyond the samples, if any."""
        frame = self._features.frame
        if self.source.is_xarray:
            return frame.data_array(result, name, last)
        if self.source.wrap is not None:
            return self.source.wrap(result, name)
        return result if isinstance(result, np.ndarray) else frame.attach(result)

    def has_column(self, given: Any) -> bool:
        if not isinstance(given, str):
            return False
        source = self.source
        if given in source.variables or given in source.coords or given in source.aside:
            return True
        if not source.is_table and any(given in (v.feature_names or ()) for v in source.variables.values()):
            return True
        labels = (np.asarray(coord) for coord in self.source.coords.values() if coord.dtype.kind in "OTU")
        return any(given in label for label in labels)


def _column_of(feature: str, source: Source) -> str:
    """The feature `embedding[3]` comes from the column `embedding`."""
    column = feature.rpartition("[")[0]
    return column if column and column in source.variables and feature not in source.variables else feature


def open_data(
    source: Any,
    *,
    component: str | None = None,
    feature_axis: int | str | Sequence[int | str] | None = None,
    columns: Sequence[int | str] | None = None,
    mask: Any = None,
    missing: Literal["raise", "skip"] = "raise",
    nodata: float | None = None,
    standardize: bool = False,
    storage_options: dict | None = None,
) -> Data:
    """Describe an input, reading only its metadata. Every `X` passes through here.

    Parameters
    ----------
    source : path, URL, array or table
        A zarr store, a `.npy` file, a Parquet file or folder, a zarr, Dask or NumPy array, a list, an xarray
        DataArray or Dataset, or a pandas or Dask DataFrame. Real or boolean values, in any chunks.
    component : str, optional
        The array or subgroup to take from a group, such as AnnData's `obsm/X_pca`, or one column of a table.
    feature_axis : int, str or a sequence of them, optional
        The axes that hold the features; the rest are the samples. Required beyond two dimensions.
    columns : sequence of str or int, optional
        The features, in order: a table's columns, a group's variables, or bands by name or position. A column
        of lists gives a feature for each place in them.
    mask : per-row array, path or column name, optional
        Rows where it is false take no part, and are labelled `MISSING`.
    missing : {"raise", "skip"}
        What to do with a row that has NaN or infinity.
    nodata : number, optional
        A stored value that marks missing data. It implies `missing="skip"`.
    standardize : bool
        Scale each feature to zero mean and unit variance. The model keeps the scaling.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Examples
    --------
    >>> import numpy as np
    >>> open_data(np.zeros((6, 100, 90)), feature_axis=0)
    <Data: the array, samples (100, 90), 6 features>
    """
    if missing not in ("raise", "skip"):
        raise ValueError(f'missing must be "raise" or "skip", not {missing!r}')
    if nodata is not None and not isinstance(nodata, numbers.Real):
        raise ValueError(f"nodata must be a number, not {nodata!r}")
    if isinstance(source, Data):
        options = (component, feature_axis, columns, mask, nodata, storage_options)
        if standardize or missing != "raise" or any(option is not None for option in options):
            raise ValueError("this input is already open: give every option in the first call to open_data")
        return source
    data = Data(
        open_source(source, component, storage_options),
        feature_axis,
        None if columns is None else (columns,) if isinstance(columns, str) else tuple(columns),
        mask,
        missing == "skip" or nodata is not None,
        nodata,
        standardize,
        storage_options,
    ).reserving(mask)
    # A column that `fit` will take as weights or labels, or `predict` will ignore, need not be a number.
    if columns is not None or (len(data.source.variables) == 1 and not data.source.is_table):
        _ = data.n_features
    return data
