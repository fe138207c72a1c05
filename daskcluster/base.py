"""What every estimator shares: opening its input, checking its parameters, scaling, saving and loading."""

import math
import numbers
import os
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

import daskcluster
from daskcluster.engine import progress
from daskcluster.engine.blas import serial_blas
from daskcluster.engine.memory import Spare
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import moments
from daskcluster.kernels.draws import Draws
from daskcluster.storage.data import Data, open_data
from daskcluster.storage.from_zarr import from_location
from daskcluster.storage.location import Location
from daskcluster.storage.models import read_model, write_model
from daskcluster.storage.publishing import publishing
from daskcluster.storage.writing import ArrayWriter

Rule = tuple[str, Callable[[Any], bool]]
"""What a parameter must be, in words and as a test."""


def integer(least: int) -> Rule:
    return f"an integer of at least {least}", lambda v: _is(v, numbers.Integral) and v >= least


def real(least: float, most: float = math.inf, *, exclusive: bool = False) -> Rule:
    """A finite number in the range, which with `exclusive` leaves out its ends."""
    words = f"a number {'above' if exclusive else 'of at least'} {least:g}"
    if most < math.inf:
        words += f" and {'below' if exclusive else 'at most'} {most:g}"

    def test(value: Any) -> bool:
        inside = _is(value, numbers.Real) and math.isfinite(value) and least <= value <= most
        return inside and not (exclusive and value in (least, most))

    return words, test


def one_of(*choices: Any) -> Rule:
    return " or ".join(map(repr, choices)), lambda v: (v is None or np.isscalar(v)) and v in choices


def either(*rules: Rule) -> Rule:
    return ", or ".join(words for words, _ in rules), lambda v: any(test(v) for _, test in rules)


AN_ARRAY: Rule = "an array", lambda v: hasattr(v, "__array__") or isinstance(v, list | tuple)
A_BOOLEAN: Rule = "True or False", lambda v: isinstance(v, bool | np.bool_)
NONE = one_of(None)


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def check(name: str, value: Any, rule: Rule) -> None:
    if not rule[1](value):
        raise ValueError(f"{name} must be {rule[0]}, not {value!r}")


def draws_from(random_state: Any) -> Draws:
    """From a seed, a NumPy generator of either kind, or None for NumPy's global one."""
    if _is(random_state, numbers.Integral):
        check("random_state", random_state, integer(0))
        return Draws((int(random_state),))
    if isinstance(random_state, np.random.Generator):
        return Draws((int(random_state.integers(2**62)),))
    return Draws((int(check_random_state(random_state).randint(2**62, dtype=np.int64)),))


def scaling_of(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and standard deviation. A constant feature is left at its scale."""
    measured = moments(rows)
    if len(huge := np.flatnonzero(~np.isfinite(measured.variance))):
        raise ValueError(
            f"feature {huge[0]} cannot be standardized, since its variance overflows float64: "
            "rescale it or, if its largest values mark missing data, give them as nodata"
        )
    return measured.mean, np.where(measured.variance > 0, np.sqrt(measured.variance), 1.0)


def scaled(mean: np.ndarray, scale: np.ndarray, values: np.ndarray) -> np.ndarray:
    result = values - mean
    result /= scale
    return result


def require_rows(count: int, n_clusters: int, name: str = "n_clusters") -> None:
    if count < n_clusters:
        raise ValueError(f"n_samples={count} should be >= {name}={n_clusters}: there are too few usable rows")


class Clusterer(ClusterMixin):
    """scikit-learn's mixin, which would drop `y` and take weights by name only."""

    def fit_predict(self, X: Any, y: Any = None, *args: Any, **fit_parameters: Any) -> Any:
        """Fit, and return `labels_`."""
        return self.fit(X, y, *args, **fit_parameters).labels_


class Estimator(BaseEstimator):
    """The base of every estimator.

    Every attribute that is not a parameter is saved, so its name and meaning belong to the stored format, and its
    value is a scalar, an array, or a plain list, tuple or dict of those.
    """

    _rules: ClassVar[dict[str, Rule]] = {}
    _per_row: ClassVar[Collection[str]] = ("labels_",)
    """Attributes whose size grows with the rows, which `save` keeps only when asked."""
    _unsaved: ClassVar[Collection[str]] = ()
    """Attributes that mean nothing outside this process."""

    verbose: int | bool
    labels_: Any
    mean_: Any
    scale_: Any
    """With `mean_`, what `standardize=True` measured; both are None without it."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    fit_predict = Clusterer.fit_predict

    def save(
        self,
        path: str | os.PathLike,
        *,
        per_row: bool = False,
        overwrite: bool = False,
        storage_options: dict | None = None,
    ) -> None:
        """Write the model as a zarr group for `load`. With `per_row`, that includes `labels_` and its like."""
        record = self._record(per_row)
        with self._reporting(), publishing(Location.of(path, storage_options), overwrite) as (group, draft):
            write_model(group, ArrayWriter(group, draft), "", record)

    def _record(self, per_row: bool) -> dict[str, Any]:
        check_is_fitted(self)
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("daskcluster."))
        parameters = {name: getattr(self, name) for name in ours().get_params()}
        if not _is(parameters.get("random_state"), numbers.Integral):
            parameters.pop("random_state", None)
        left_out = {*self.get_params(), *self._per_row, *self._unsaved, "_sklearn_output_config", "_metadata_request"}
        return {
            "class": ours.__name__,
            "parameters": parameters,
            "state": {name: value for name, value in vars(self).items() if name not in left_out},
            "per_row": {name: vars(self)[name] for name in self._per_row if per_row and name in vars(self)},
        }

    def _check_parameters(self) -> None:
        for name, rule in self._rules.items():
            check(name, getattr(self, name), rule)

    def _check_data(self, data: Data) -> None:
        """Refuse, from its metadata, an input that the parameters cannot honour."""

    def _prepare(self, rows: Rows) -> Rows:
        """Whatever the method does to scaled rows, in `fit` and afterwards alike."""
        return rows

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        with progress.show_progress(bool(self.verbose) or progress.is_shown()), serial_blas():
            yield

    @contextmanager
    def _fitting(self, X: Any, sample_weight: Any = None, **extras: Any) -> Iterator[tuple[Data, Rows]]:
        """Open `X` for a fit. A fit that fails leaves the estimator as it was."""
        self._check_parameters()
        Spare.fit_within(0)
        before = dict(vars(self))
        try:
            with self._reporting():
                data = open_data(X).reserving(sample_weight, *extras.values())
                self._check_data(data)
                for name in before.keys() - self.get_params().keys():
                    if name.endswith("_") or name in self._per_row or name in self._unsaved:
                        delattr(self, name)
                self.n_features_in_ = data.n_features
                if data.feature_names is not None:
                    self.feature_names_in_ = np.array(data.feature_names, dtype=object)
                stored = data.rows(sample_weight, **extras)
                self.mean_, self.scale_ = scaling_of(stored) if data.standardize else (None, None)
                rows = self._ready(stored)
                yield data, rows
                self._report_skipped(rows)
        except BaseException:
            self.__dict__ = before
            raise

    def _open(self, X: Any, sample_weight: Any = None, **extras: Any) -> tuple[Data, Rows]:
        """Open new rows for a fitted model: with its features, in its order, under its scaling."""
        check_is_fitted(self)
        data = open_data(X).reserving(sample_weight, *extras.values())
        if hasattr(self, "feature_names_in_"):
            data = data.matching(list(self.feature_names_in_))
        if data.n_features != self.n_features_in_:
            raise ValueError(
                f"X has {data.n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        if data.standardize and self.mean_ is None:
            raise ValueError("this model was fitted without standardize=True, so new rows cannot have it")
        return data, self._ready(data.rows(sample_weight, **extras))

    def _ready(self, rows: Rows) -> Rows:
        if self.mean_ is not None:
            rows = rows.transformed(partial(scaled, self.mean_, self.scale_))
        return self._prepare(rows)

    def _to_scaled(self, points: np.ndarray) -> np.ndarray:
        """From the input's units to those of the fit."""
        return points if self.mean_ is None else scaled(self.mean_, self.scale_, points)

    def _from_scaled(self, points: np.ndarray) -> np.ndarray:
        return points if self.mean_ is None else points * self.scale_ + self.mean_

    def _report_skipped(self, rows: Rows) -> None:
        self.n_samples_ = rows.tally.count
        self.n_skipped_ = rows.n_rows - self.n_samples_
        if self.n_skipped_:
            share = self.n_skipped_ / rows.n_rows
            message = f"skipped {self.n_skipped_:,} of {rows.n_rows:,} rows ({share:.1%}) as masked or missing"
            if share > 0.5:
                warnings.warn(message, stacklevel=5)
            else:
                progress.note(message)


def load(path: str | os.PathLike, *, storage_options: dict | None = None) -> Any:
    """Open a model that `save` wrote, or the one inside a result, whose labels become its `labels_`."""
    location = Location.of(path, storage_options)
    record = read_model(location)
    kind = getattr(daskcluster, record["class"], None)
    if not (isinstance(kind, type) and issubclass(kind, Estimator)):
        raise ValueError(f"{location} holds a {record['class']}, which this daskcluster does not have")
    model = kind(**record["parameters"])
    beside = from_location(location, None).variables  # in a result, `labels` is `labels_`, and so on
    stored = {name: beside[name[:-1]].array.lazy() for name in kind._per_row if name[:-1] in beside}
    model.__dict__.update(record["state"] | stored | record["per_row"])
    return model
