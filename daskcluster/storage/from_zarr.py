"""Zarr arrays and groups as sources. Only metadata is read."""

import base64
import struct
from dataclasses import replace
from typing import Any

import zarr

from daskcluster.extras import require
from daskcluster.storage.decoding import CF_ENCODING
from daskcluster.storage.location import Location
from daskcluster.storage.observations import observations, stored_column
from daskcluster.storage.sources import UNNAMED, Source, Variable, describing_names
from daskcluster.storage.zarr_arrays import ZarrArray

CONVERTED, CONVERTED_FEATURES, CONVERTED_NAMES = "table", "features", "daskcluster_features"
"""Of a store that `convert` wrote: its kind, its array, and the attribute with that array's column names."""
_V2_DIMS = "_ARRAY_DIMENSIONS"


def open_node(location: Location) -> Any:
    """The array or group at `location`, or None. Nothing is created."""
    try:
        # Consolidated metadata may describe what the store once held.
        node = zarr.open(location.store(), mode="r")
        return zarr.open_group(node.store, mode="r", use_consolidated=False) if _is_group(node) else node
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"cannot read the zarr metadata of {location}, which may be damaged: {error!r}") from error


def from_location(location: Location, component: str | None) -> Source:
    node = open_node(location)
    if node is None:
        raise FileNotFoundError(f"there is no zarr array or group at {location}")
    return from_node(node, component, location)


def from_node(node: Any, component: str | None, location: Location | None = None) -> Source:
    label = str(location) if location else "the zarr store"
    parent, aside = None, {}
    if _is_group(node) and _is_converted(node):
        aside, component = observations(node, location), component or CONVERTED_FEATURES
    elif _is_group(node) and node.attrs.get("encoding-type") == "anndata":
        aside = observations(node, location)
    for name in filter(None, (component or "").split("/")):
        if not _is_group(node) or name not in node:
            inside = f"it has {', '.join(sorted(node))}" if _is_group(node) else "it is one array"
            raise ValueError(f"{label} has no component {component!r}: {inside}")
        parent, node, location = node, node[name], location and location / name
    if _is_group(node):
        if str(node.attrs.get("encoding-type", "")).startswith(("csr", "csc")):
            raise TypeError(f'{location or label} is a sparse matrix: give dense rows, such as component="obsm/X_pca"')
        if column := stored_column(node, location):
            return Source(label, {UNNAMED: column})
        data, coords = _members(node, location)
        return Source(label, data, _as_xarray(coords), aside)
    variable, coords = _variable(node, location), {}
    if CONVERTED_NAMES in variable.attrs:
        names = variable.attrs[CONVERTED_NAMES]
        variable = replace(variable, feature_axes=(node.ndim - 1,), feature_names=names and tuple(names))
    elif variable.dims:
        if parent is None and location is not None:
            parent = open_node(location.parent)
        if _is_group(parent):
            _, coords = _members(parent, location and location.parent)
    return Source(label, {UNNAMED: variable}, _as_xarray(coords), aside)


def _is_converted(group: Any) -> bool:
    mark = group.attrs.get("daskcluster")
    return isinstance(mark, dict) and mark.get("kind") == CONVERTED


def _is_group(node: Any) -> bool:
    return isinstance(node, zarr.Group)


def _members(group: Any, location: Location | None) -> tuple[dict[str, Variable], dict[str, Variable]]:
    """A group's arrays: the data, and the coordinates."""
    arrays = {name: _variable(array, location and location / name) for name, array in sorted(group.arrays())}
    describing = describing_names(group.attrs).union(
        *(describing_names(variable.attrs) | set(variable.dims or ()) for variable in arrays.values())
    )
    data = {name: v for name, v in arrays.items() if name not in describing and v.array.shape}
    return data, {name: v for name, v in arrays.items() if name in describing and v.dims is not None}


def _variable(array: Any, location: Location | None) -> Variable:
    attrs = dict(array.attrs)
    if _V2_DIMS in attrs:
        # In format 2, xarray keeps no-data as the fill value. In a plain array that value is ordinary.
        dims = attrs.pop(_V2_DIMS)
        if array.metadata.zarr_format == 2 and array.metadata.fill_value is not None:
            attrs["_FillValue"] = array.metadata.fill_value
    else:
        dims = getattr(array.metadata, "dimension_names", None) if array.shape else ()
    if isinstance(attrs.get("_FillValue"), str) and array.dtype.kind == "f":
        (attrs["_FillValue"],) = struct.unpack("<d", base64.standard_b64decode(attrs["_FillValue"]))
    encoding = {key: attrs[key] for key in CF_ENCODING if key in attrs}
    named = tuple(dims) if dims is not None and None not in dims else None
    return Variable(ZarrArray.of(array, location), named, attrs, encoding)


def _as_xarray(coords: dict[str, Variable]) -> dict[str, Any]:
    """Lazy and still encoded, so that they are copied to a result as they are."""
    if not coords:
        return {}
    xr = require("xarray", "a store with coordinates")
    return {name: xr.Variable(v.dims, v.array.lazy(), v.attrs) for name, v in coords.items()}
