"""Telling what kind of input an object or a path is."""

import os
from dataclasses import replace
from typing import Any

import zarr

from daskcluster.engine.fields import Band, Field
from daskcluster.storage.decoding import decoder
from daskcluster.storage.features import frame_of, in_order, listed, variable_named
from daskcluster.storage.files import suffix_of
from daskcluster.storage.frame import Frame
from daskcluster.storage.from_npy import from_npy
from daskcluster.storage.from_pandas import from_frame, is_frame
from daskcluster.storage.from_parquet import PARQUET_SUFFIXES, from_parquet, parquet_files
from daskcluster.storage.from_xarray import from_xarray
from daskcluster.storage.from_zarr import from_node, open_node
from daskcluster.storage.location import Location
from daskcluster.storage.sources import UNNAMED, Source, Variable, from_array

CSV_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz")


def open_source(source: Any, component: str | None = None, storage_options: dict | None = None) -> Source:
    if isinstance(source, str | os.PathLike):
        return from_path(Location.of(source, storage_options), component)
    if isinstance(source, zarr.Array | zarr.Group):
        return from_node(source, component)
    if type(source).__module__.startswith("xarray"):
        return _narrowed(from_xarray(source), component)
    return _narrowed(from_frame(source) if is_frame(source) else from_array(source), component)


def is_csv(location: Location) -> bool:
    return str(location).lower().endswith(CSV_SUFFIXES)


def from_path(location: Location, component: str | None = None) -> Source:
    if suffix_of(location) == ".npy":
        return _narrowed(from_npy(location), component)
    if is_csv(location):
        raise ValueError(f"{location} is text, which is slow to read in every pass: first run `daskcluster convert`")
    if suffix_of(location) not in PARQUET_SUFFIXES and (node := open_node(location)) is not None:
        return from_node(node, component, location)
    with location.accessing("read"):
        files = parquet_files(location)
    if files:
        return _narrowed(from_parquet(location, files), component)
    if component is None and suffix_of(location.parent) in PARQUET_SUFFIXES and not suffix_of(location):
        return from_path(location.parent, location.name)  # table.parquet/column, as in store.zarr/array
    raise FileNotFoundError(f"there is no zarr array or group, and no Parquet file, at {location}")


def _narrowed(source: Source, component: str | None) -> Source:
    if component is None:
        return source
    if UNNAMED in source.variables and not source.is_table:
        raise ValueError(f"component={component!r} picks an array from a group, but this is one array")
    chosen = source.aside.get(component) or variable_named(source, component)
    if source.is_table:
        return replace(source, variables={component: chosen}, aside={**source.variables, **source.aside})
    return replace(source, variables={UNNAMED: chosen})


def open_per_row(source: Any, storage_options: dict | None = None, frame: Frame | None = None) -> Field:
    """One value for each sample, of any type: an array of any kind, a path, or a written result's labels."""
    if isinstance(source, Field):
        return source
    return per_row_field(_lone_variable(open_source(source, storage_options=storage_options)), frame)


def open_labels(labels: Any, storage_options: dict | None = None) -> tuple[Field, Frame]:
    """Integer labels of a known shape, and where their samples are."""
    opened = open_source(labels, storage_options=storage_options)
    variable = _lone_variable(opened)
    frame = frame_of(opened, variable, ()) if variable.dims else Frame.of(labels)
    return checked_labels(per_row_field(variable, None)), frame


def checked_labels(field: Field) -> Field:
    field = field.with_bands(lambda band: band.sized())
    if field.dtype.kind not in "biu" or not field.shape or 0 in field.shape:
        raise ValueError(f"labels must be an array of integers, not {field.dtype} of shape {field.shape}")
    return field


def _lone_variable(opened: Source) -> Variable:
    if len(opened.variables) != 1 and "labels" not in opened.variables:
        raise ValueError(
            f"{opened.label} has {len(opened.variables)} {'columns' if opened.is_table else 'data arrays'} "
            f"({listed(opened.variables)}): give one, as in {opened.label}/NAME"
        )
    return opened.variable("labels" if "labels" in opened.variables else next(iter(opened.variables)))


def per_row_field(variable: Variable, frame: Frame | None) -> Field:
    band = Band(variable.array, variable.feature_axes, decode=decoder(variable, None))
    return Field((in_order(band, variable, frame or Frame()),))
