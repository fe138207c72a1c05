"""A model's parameters and fitted state as a zarr group: JSON in its attributes, and arrays beside them."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from daskcluster.storage.from_zarr import open_node
from daskcluster.storage.location import Location
from daskcluster.storage.publishing import mark, read_mark
from daskcluster.storage.writing import ArrayWriter, plain
from daskcluster.storage.zarr_arrays import ZarrArray


def write_model(group: Any, writer: ArrayWriter, prefix: str, record: dict[str, Any]) -> None:
    """`record` has the `class`, `parameters`, `state` and `per_row` arrays. `prefix` leads to `group`."""
    parts = {key: _encode(value, prefix + key, writer) for key, value in record.items()}
    writer.finish()
    mark(group, "model", **parts)


def _encode(value: Any, path: str, writer: ArrayWriter) -> Any:
    """Anything but a JSON scalar becomes an object whose one key names its kind."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, f"{path}.{key}", writer) for key, item in value.items()}}
    if type(value) in (list, tuple):
        return {type(value).__name__: [_encode(item, f"{path}.{i}", writer) for i, item in enumerate(value)]}
    if scipy.sparse.issparse(value):
        matrix = scipy.sparse.csr_array(value)
        return {"csr": _encode([(matrix.data, matrix.indices, matrix.indptr), matrix.shape], path, writer)}
    if not hasattr(value, "__array__"):
        raise TypeError(f"{path.partition('.')[2]} is a {type(value).__name__}, which a model file cannot hold")
    array = plain(value)
    if array.dtype == object and isinstance(array, np.ndarray):
        return {"objects": _encode(array.tolist(), path, writer)}
    writer.add(path, array)
    return {"array" if isinstance(array, np.ndarray) else "lazy": path.rpartition("/")[2]}


def read_model(location: Location) -> dict[str, Any]:
    """The record of a saved model, or of the model inside a result."""
    group = open_node(location)
    if group is None:
        raise FileNotFoundError(f"there is no model at {location}")
    fields = read_mark(group, location)
    if fields is None or fields["kind"] == "table":
        raise ValueError(f"{location} is not a daskcluster model or result, or was never finished")
    if fields["kind"] == "result":
        if "model" not in group:
            raise ValueError(f"{location} holds labels only, and no model")
        return read_model(location / "model")
    return {key: _decode(fields[key], group, location) for key in ("class", "parameters", "state", "per_row")}


def _decode(value: Any, group: Any, location: Location) -> Any:
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    match kind:
        case "float":
            return float(content)
        case "dict":
            return {key: _decode(item, group, location) for key, item in content.items()}
        case "list" | "tuple":
            items = [_decode(item, group, location) for item in content]
            return items if kind == "list" else tuple(items)
        case "csr":
            return scipy.sparse.csr_array(*_decode(content, group, location))
        case "objects":
            return np.array(_decode(content, group, location), dtype=object)
        case "lazy":
            return ZarrArray.of(group[content], location / content).lazy()
        case "array":
            return _read_whole(group[content], location / content)
    raise ValueError(f"{location} holds a value of the unknown kind {kind!r}")


def _read_whole(array: Any, location: Location) -> np.ndarray:
    if array.size and array.nchunks_initialized < array.nchunks:
        raise OSError(f"{location} has lost a chunk")
    values = ZarrArray.of(array, location).read(())
    return np.array(values.tolist()) if values.dtype.kind == "T" else values
