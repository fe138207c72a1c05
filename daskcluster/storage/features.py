"""Choosing the features of a source: which variables, which axes and which columns."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from daskcluster.engine.fields import Band, Field
from daskcluster.storage.columns import Column
from daskcluster.storage.decoding import decoder
from daskcluster.storage.frame import Frame
from daskcluster.storage.sources import Source, Variable


@dataclass(frozen=True, repr=False)
class Features:
    field: Field
    names: tuple[str, ...] | None
    frame: Frame


def choose_features(source: Source, feature_axis: Any, columns: Sequence | None, nodata: Any) -> Features:
    variables = source.variables
    named = columns is not None and all(str(column) in variables for column in columns)
    if source.is_table:
        if feature_axis not in (None, 1, -1, [1], [-1]):
            raise ValueError(f"{source.label} is a table, whose features are its columns: leave out feature_axis")
        return _from_table(source, list(variables) if columns is None else columns, nodata)
    if columns is not None and named and feature_axis is None:
        return _from_variables(source, columns, nodata)
    if not variables:
        raise ValueError(
            f"{source.label} has no dense array at its top, and sparse input is not supported: name an array with "
            "component= (--component), such as an AnnData store's obsm/X_pca"
        )
    if len(variables) != 1:
        if columns is not None and feature_axis is None:
            return _from_variables(source, columns, nodata)
        raise ValueError(
            f"{source.label} has {len(variables)} data arrays ({', '.join(variables)}): name one with "
            "component= (--component), or several bands with columns= (--columns)"
        )
    return _from_axes(source, next(iter(variables.values())), feature_axis, columns, nodata)


def numeric_columns(source: Source, names: Sequence) -> list[Column]:
    """A table's columns, as features."""
    if not len(names):
        raise ValueError(f"{source.label} gives 0 feature(s): at least one column is needed")
    chosen = [variable_named(source, str(name)) for name in names]
    for column in chosen:
        if column.dtype.kind not in "biuf":
            numeric = [name for name, other in source.variables.items() if other.dtype.kind in "biuf"]
            raise ValueError(
                f"features must be real numbers, but column {column.name!r} of {source.label} holds text or other "
                f"values: choose the features with columns= (--columns). Numbers are in: {listed(numeric)}"
            )
    return chosen


def _from_table(source: Source, columns: Sequence, nodata: Any) -> Features:
    assert source.gather
    chosen = numeric_columns(source, columns)
    # No-data is compared in each column's own type.
    runs = [chosen] if nodata is None else [list(run) for _, run in groupby(chosen, lambda column: column.dtype)]
    bands = tuple(_band(variable, (1,), nodata, source.label) for run in runs for variable in source.gather(run))
    return Features(Field(bands), tuple(name for column in chosen for name in column.feature_names), Frame())


def _from_variables(source: Source, columns: Sequence, nodata: Any) -> Features:
    """One variable a band."""
    if not len(columns):
        raise ValueError(f"{source.label} gives 0 feature(s): at least one column is needed")
    bands: list[Band] = []
    names: list[str] = []
    chosen = [(str(column), variable_named(source, str(column))) for column in columns]
    frame = frame_of(source, chosen[0][1], chosen[0][1].feature_axes)
    for name, variable in chosen:
        band = in_order(_band(variable, variable.feature_axes, nodata, f"column {name!r}"), variable, frame)
        if bands and not _may_match(band.shape, bands[0].shape):
            raise ValueError(f"{name!r} has shape {band.shape}, but {chosen[0][0]!r} has {bands[0].shape}")
        bands.append(band)
        names += [f"{name}[{i}]" for i in range(band.width)] if band.feature_axes else [name]
    return Features(Field(tuple(bands)), tuple(names), frame)


def _from_axes(
    source: Source, variable: Variable, feature_axis: Any, columns: Sequence | None, nodata: Any
) -> Features:
    axes = _feature_axes(variable, feature_axis, source.label)
    band = _band(variable, axes, nodata, source.label)
    if np.isnan(band.width):
        raise ValueError("the number of features is unknown: call compute_chunk_sizes() on the Dask array")
    if not band.width or (columns is not None and not len(columns)):
        shape = (*band.shape, 0)
        raise ValueError(f"Found array with 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    names = variable.feature_names
    if len(axes) == 1 and variable.dims and variable.dims[axes[0]] in source.coords:
        labels = np.asarray(source.coords[variable.dims[axes[0]]]).tolist()
        names = tuple(label.decode() if isinstance(label, bytes) else str(label) for label in labels)
    if columns is not None:
        wanted = (name for column in columns for name in _expanded(column, names or ()))
        positions = tuple(_position(name, names, band.width, source.label) for name in wanted)
        names = names and tuple(names[position] for position in positions)
        if band.is_lazy and len(axes) == 1:  # so that the other chunks are never computed
            band = replace(band, array=band.array[(slice(None),) * axes[0] + (list(positions),)])
        else:
            band = replace(band, columns=positions)
    return Features(Field((band,)), names, frame_of(source, variable, axes))


def _feature_axes(variable: Variable, feature_axis: Any, label: str) -> tuple[int, ...]:
    shape, dims = variable.array.shape, variable.dims
    if feature_axis is None:
        if variable.feature_axes:
            return variable.feature_axes
        if len(shape) == 2:
            return (1,)
        if len(shape) < 2:
            raise ValueError(
                f"Expected 2D array, got {len(shape)}D array of shape {shape} instead. Reshape your data to "
                "(rows, features), or give feature_axis=() if it is a single feature"
            )
        raise ValueError(
            f"{label} has shape {shape}" + (f" and dimensions {dims}" if dims else "") + ": say which axis "
            "holds the features, with open_data(..., feature_axis=) or --feature-axis"
        )
    axes = []
    for axis in [feature_axis] if isinstance(feature_axis, str | numbers.Integral) else feature_axis:
        if isinstance(axis, numbers.Integral) and -len(shape) <= int(axis) < len(shape):
            axes.append(int(axis) % len(shape))
        elif axis in (dims or ()):
            axes.append((dims or ()).index(axis))
        else:
            raise ValueError(f"{label} has no axis {axis!r}: its shape is {shape} and its dimensions {dims}")
    if len(set(axes)) != len(axes) or len(axes) == len(shape):
        raise ValueError(f"feature_axis={feature_axis!r} must name each axis once, and leave one for samples")
    return tuple(axes)


def _expanded(column: Any, names: tuple[str, ...]) -> list:
    """The column `embedding` stands for the features `embedding[0]` and on."""
    return [name for name in names if name.startswith(f"{column}[")] if f"{column}[0]" in names else [column]


def _position(column: Any, names: tuple[str, ...] | None, width: int, label: str) -> int:
    """A number is a position, unless the features' own names are numbers."""
    if names and str(column) in names:
        return names.index(str(column))
    numbered = names and all(name.isdigit() for name in names)
    if not numbered and str(column).removeprefix("-").isdigit() and -width <= int(column) < width:
        return int(column) % width
    known = listed(names) if names else f"0 to {width - 1}"
    raise ValueError(f"{label} has no column {column!r}: it has {known}")


def _band(variable: Variable, axes: tuple[int, ...], nodata: Any, label: str) -> Band:
    array = variable.array
    if array.dtype == object and isinstance(array, np.ndarray):
        array = array.astype(np.float64)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {label} has dtype {array.dtype}")
    if array.dtype.kind not in "biuf":
        kind = "strings" if array.dtype.kind in "OSTU" else "values"
        raise ValueError(f"features must be real numbers, but {label} holds {kind} of dtype {array.dtype}")
    return Band(array, axes, decode=decoder(variable, nodata))


def listed(names: Iterable[str], most: int = 30) -> str:
    names = list(names)
    return (", ".join(names[:most]) or "none") + (f" and {len(names) - most:,} more" if len(names) > most else "")


def variable_named(source: Source, name: str) -> Any:
    if name not in source.variables:
        if name in source.aside:
            raise ValueError(f"{name!r} is an index or a kept column of {source.label}, and is never a feature")
        raise ValueError(f"{source.label} has no column {name!r}: it has {listed(source.variables)}")
    return source.variables[name]


def in_order(band: Band, variable: Variable, frame: Frame) -> Band:
    """With its sample axes in the frame's order, where both have the same names."""
    dims = variable.dims
    if dims and frame.dims and {dims[axis] for axis in band.sample_axes} == set(frame.dims):
        return replace(band, sample_order=tuple(dims.index(dim) for dim in frame.dims))
    return band


def frame_of(source: Source, variable: Variable, feature_axes: tuple[int, ...]) -> Frame:
    dims = variable.dims and tuple(dim for axis, dim in enumerate(variable.dims) if axis not in feature_axes)
    return Frame.over(dims, source.coords, variable.attrs)


def _may_match(a: tuple, b: tuple) -> bool:
    return len(a) == len(b) and all(x == y or np.isnan(x + y) for x, y in zip(a, b, strict=True))
