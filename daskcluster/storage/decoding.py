"""Stored values turned into real ones: no-data, and CF scale and offset as xarray applies them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskcluster.engine.fields import Field
from daskcluster.extras import require
from daskcluster.kernels.values import working_type
from daskcluster.storage.sources import Variable

CF_ENCODING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


@dataclass(frozen=True)
class _Decoder:
    encoding: Mapping[str, Any]
    nodata: Any

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        values = _apply(self.encoding, stored)
        if self.nodata is not None:
            values = values.astype(working_type(values.dtype))
            values[stored == self.nodata] = np.nan
        return values


def decoder(variable: Variable, nodata: float | None) -> Callable[[np.ndarray], np.ndarray] | None:
    """What to apply to the variable's blocks, if anything."""
    encoding = {key: value for key, value in variable.encoding.items() if not _is_nan(value)}
    if nodata is not None:
        # As a Python number it is compared in the stored type, where -9999.9 is not float64's -9999.9.
        nodata = np.asarray(nodata).item()
        if variable.decoded and "dtype" in encoding:
            nodata = _apply(encoding, np.array([[nodata]]).astype(encoding["dtype"])).item()
    if variable.decoded:
        encoding = {}
    return _Decoder(encoding, nodata) if encoding or nodata is not None else None


def as_numbers(field: Field, name: str) -> Field:
    """Weights or a mask, read as numbers even where they are stored as text or objects."""
    if field.width != 1:
        raise ValueError(f"{name} must have one value for each row, and not {field.width}")
    if field.dtype.kind not in "OSTU":
        return field
    return field.with_bands(lambda band: replace(band, decode=partial(_parsed, name)))


def _parsed(name: str, stored: np.ndarray) -> np.ndarray:
    words = {"true": 1.0, "false": 0.0, "none": np.nan, "": np.nan}
    texts, places = np.unique(stored.astype(str if stored.dtype.kind != "T" else stored.dtype), return_inverse=True)
    try:
        values = [words[word] if (word := text.strip().lower()) in words else float(text) for text in texts.tolist()]
    except ValueError as error:
        raise ValueError(f"{name} must hold numbers, or true and false: {error}") from None
    return np.array(values)[places].reshape(stored.shape)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def _apply(encoding: Mapping[str, Any], stored: np.ndarray) -> np.ndarray:
    attrs = {key: encoding[key] for key in CF_ENCODING if key in encoding}
    if not attrs:
        return stored
    xr = require("xarray", f"decoding a store with {', '.join(attrs)}")
    return xr.decode_cf(xr.Dataset({"values": (("row", "feature"), stored, attrs)}))["values"].to_numpy()
