"""Where the samples are: dimension names, coordinates and a coordinate system, which follow a result to disk."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskcluster.engine.lazy import evenly_chunked
from daskcluster.extras import require
from daskcluster.storage.sources import describing_names

_ATTRIBUTE = "_daskcluster_frame"


@dataclass(frozen=True, repr=False)
class Frame:
    dims: tuple[str, ...] | None = None
    coords: Mapping[str, Any] = field(default_factory=dict)
    attrs: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def over(cls, dims: tuple[str, ...] | None, coords: Mapping[str, Any], attrs: Mapping[str, Any]) -> "Frame":
        """With the coordinates that vary along no other dimensions than `dims`."""
        kept = {name: coord for name, coord in coords.items() if set(coord.dims) <= set(dims or ())}
        bounds = {coord.attrs.get("bounds") for coord in kept.values()}
        kept |= {name: coord for name, coord in coords.items() if name in bounds}
        mapping = str(attrs.get("grid_mapping", "spatial_ref"))
        known = (describing_names({"grid_mapping": mapping}) - {"spatial_ref"} or {mapping}) <= set(kept)
        return cls(dims, kept, {"grid_mapping": mapping} if known else {})

    @classmethod
    def of(cls, result: Any) -> "Frame":
        """The frame that `attach` or `data_array` gave to a result, if any."""
        if hasattr(type(result), "coords"):
            coords = {str(name): coord.variable for name, coord in result.coords.items()}
            return cls.over(tuple(map(str, result.dims)), coords, result.encoding | result.attrs)
        return getattr(result, _ATTRIBUTE, cls())

    def attach(self, lazy: Any) -> Any:
        setattr(lazy, _ATTRIBUTE, self)
        return lazy

    def names(self, n_dims: int) -> tuple[str, ...]:
        return self.dims or (("row",) if n_dims == 1 else tuple(f"dim_{axis}" for axis in range(n_dims)))

    def data_array(self, result: Any, name: str, last: str) -> Any:
        """`last` names the axis that a result such as `transform`'s has beyond the samples."""
        xr = require("xarray", "xarray results")
        dims = (*self.names(result.ndim), last)[: result.ndim]
        coords = {key: coord for key, coord in self.coords.items() if set(coord.dims) <= set(dims)}
        return xr.DataArray(result, coords=coords, dims=dims, name=name, attrs=dict(self.attrs))

    def array_attrs(self) -> dict[str, str]:
        """What ties a stored array to the stored coordinates."""
        dims = set(self.dims or ())
        listed = [name for name, c in self.coords.items() if name not in dims and set(c.dims) <= dims]
        return dict(self.attrs) | ({"coordinates": " ".join(listed)} if listed else {})

    def write_coords(self, store: Any) -> None:
        if not self.coords:
            return
        xr = require("xarray", "writing coordinates")
        variables = {}
        for name, coord in self.coords.items():
            if coord.dtype == object and coord.chunks is None and isinstance(coord.values.flat[0], tuple):
                continue  # a stacked index, whose levels are coordinates of their own
            data = evenly_chunked(coord.data) if coord.chunks else np.asarray(coord)
            kept = {key: coord.encoding[key] for key in ("units", "calendar") if key in coord.encoding}
            variables[name] = xr.Variable(coord.dims, data, coord.attrs, kept)
        dataset = xr.Dataset(coords=xr.Coordinates(variables, indexes={}))
        dataset.to_zarr(store, mode="a", zarr_format=3, consolidated=False)
