"""xarray's DataArray and Dataset as sources."""

from typing import Any

from daskcluster.storage.decoding import CF_ENCODING
from daskcluster.storage.sources import UNNAMED, Source, Variable, describing_names


def from_xarray(source: Any) -> Source:
    coords = {str(name): coord.variable for name, coord in source.coords.items()}
    if not hasattr(source, "data_vars"):
        return Source("the DataArray", {UNNAMED: _variable(source)}, coords, is_xarray=True)
    describing = set().union(*(describing_names(v.encoding | v.attrs) for v in source.variables.values()))
    data = {}
    for name, array in source.data_vars.items():
        if name in describing:
            coords[str(name)] = array.variable
        elif array.ndim:
            data[str(name)] = _variable(array)
    return Source("the Dataset", data, coords, is_xarray=True)


def _variable(array: Any) -> Variable:
    variable = array.variable
    # Without Dask, xarray still leaves a file unread, and offers no public way to tell that it has.
    if variable.chunks is None and not variable._in_memory:
        stored = array.encoding.get("preferred_chunks", {})
        variable = variable.chunk({dim: stored.get(dim, "auto") for dim in variable.dims})
    encoding = {key: array.encoding[key] for key in (*CF_ENCODING, "dtype") if key in array.encoding}
    attrs = array.encoding | array.attrs
    return Variable(variable.data, tuple(map(str, array.dims)), attrs, encoding, decoded=True)
