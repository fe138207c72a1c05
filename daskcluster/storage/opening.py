"""Telling what kind of input an object or a path is."""

import os
from typing import Any

import zarr

from daskcluster.engine.fields import Band, Field
from daskcluster.storage.decoding import decoder
from daskcluster.storage.features import in_order, variable_named
from daskcluster.storage.frame import Frame
from daskcluster.storage.from_xarray import from_xarray
from daskcluster.storage.from_zarr import from_location, from_node
from daskcluster.storage.location import Location
from daskcluster.storage.sources import UNNAMED, Source, Variable, from_array


def open_source(source: Any, component: str | None = None, storage_options: dict | None = None) -> Source:
    if isinstance(source, str | os.PathLike):
        return from_location(Location.of(source, storage_options), component)
    if isinstance(source, zarr.Array | zarr.Group):
        return from_node(source, component)
    opened = from_xarray(source) if type(source).__module__.startswith("xarray") else from_array(source)
    if component is None:
        return opened
    if UNNAMED in opened.variables:
        raise ValueError(f"component={component!r} picks an array from a group, but this is one array")
    chosen = {UNNAMED: variable_named(opened, component)}
    return Source(opened.label, chosen, opened.coords, is_xarray=opened.is_xarray)


def open_per_row(source: Any, storage_options: dict | None = None, frame: Frame | None = None) -> Field:
    """One value for each sample, of any type: an array of any kind, a zarr path, or a written result's labels."""
    opened = open_source(source, storage_options=storage_options)
    if len(opened.variables) != 1 and "labels" not in opened.variables:
        raise ValueError(
            f"{opened.label} has {len(opened.variables)} data arrays ({', '.join(opened.variables)}): "
            "give the path of one"
        )
    return per_row_field(opened.variables.get("labels") or next(iter(opened.variables.values())), frame)


def per_row_field(variable: Variable, frame: Frame | None) -> Field:
    band = Band(variable.array, decode=decoder(variable, None))
    return Field((in_order(band, variable, frame or Frame()),))
