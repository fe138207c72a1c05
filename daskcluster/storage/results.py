"""Labels, and whatever goes with them, written as a zarr group that xarray opens."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from daskcluster.storage.frame import Frame
from daskcluster.storage.location import Location
from daskcluster.storage.models import write_model
from daskcluster.storage.publishing import mark, publishing
from daskcluster.storage.writing import ArrayWriter, plain


def write_labels(
    labels: Any,
    path: str | os.PathLike,
    *,
    model: Any = None,
    arrays: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    storage_options: dict | None = None,
) -> None:
    """Compute `labels` and store them as the array `labels` of a zarr group, with the samples' coordinates.

    The group appears at `path` only once it is whole.

    Parameters
    ----------
    labels : per-row result
        NumPy, Dask or xarray, in any chunks.
    path : path or URL
    model : estimator, optional
        Saved as the subgroup `model`, where `load` finds it.
    arrays : dict of per-row results, optional
        Stored beside the labels under their names, such as `{"probabilities": model.predict_proba(X)}`.
    overwrite : bool
        Replace an earlier daskcluster result. Nothing else is ever replaced.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    """
    frame, values = Frame.of(labels), plain(labels)
    if values.dtype.kind not in "biu" or not values.ndim:
        raise ValueError(f"labels must be an array of integers, not {values.dtype} of shape {values.shape}")
    if np.can_cast(values.dtype, np.int32):
        values = values.astype(np.int32, copy=False)
    dims = frame.names(values.ndim)
    with publishing(Location.of(path, storage_options), overwrite) as (group, draft):
        frame.write_coords(draft.store(read_only=False))
        writer = ArrayWriter(group, draft)
        writer.add("labels", values, dims, frame.array_attrs())
        for name, result in (arrays or {}).items():
            array = plain(result)
            writer.add(name, array, (*dims, f"{name}_column")[: array.ndim], frame.array_attrs())
        if model is None:
            writer.finish()
        else:
            write_model(group.create_group("model"), writer, "model/", model._record(per_row=False))
        mark(group, "result")
