"""What every estimator promises, tested once over all of them."""

import importlib
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import daskcluster as dc
from tests.support import blobs, memory_limit, same_partition

CASES = [
    case
    for path in sorted(Path(__file__).parent.glob("*/estimators*.py"))
    for case in importlib.import_module(f"tests.{path.parent.name}.{path.stem}").CASES
]
X, TRUTH = blobs()
FEW_LABELS = np.where(np.arange(len(X)) < 60, TRUTH, -1)


@pytest.fixture(params=CASES, ids=lambda case: type(case.estimator).__name__)
def case(request):
    return request.param


def fit(case, data, y=FEW_LABELS):
    return clone(case.estimator).fit(data, y if case.supervised else None)


def test_every_estimator_has_a_case():
    estimators = {name for name in dc.__all__ if hasattr(getattr(dc, name), "fit")}
    assert estimators == {type(case.estimator).__name__ for case in CASES}


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks(case):
    estimator = case.estimator if case.for_checks is None else case.for_checks
    results = check_estimator(estimator, expected_failed_checks=case.expected_failures, on_fail=None)
    assert len(results) > 30
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_memory_input_gives_numpy_and_is_unchanged(case):
    data = X.copy()
    labels = fit(case, data).labels_
    assert isinstance(labels, np.ndarray)
    assert labels.dtype == np.int32
    assert same_partition(labels, TRUTH)
    assert_array_equal(data, X)


def test_chunks_and_schedulers_change_nothing(case, write):
    expected = fit(case, X).labels_
    kept = da.from_array(np.arange(2 * len(X)) % 2 == 0, 250)
    inputs = [
        write(X, (70, 3)),
        write(X, (25, 4), shards=(100, 4)),
        write(X, (600, 1), zarr_format=2),
        da.from_array(X, ((0, 250, 0, 349, 1), (1, 3))),
        da.from_array(np.repeat(X, 2, axis=0), (250, 4))[kept],
    ]
    for data in inputs:
        labels = fit(case, data).labels_
        assert isinstance(labels, da.Array)
        assert_array_equal(labels.compute(), expected)
    with dask.config.set(scheduler="synchronous"), memory_limit("40MB"):
        assert_array_equal(fit(case, inputs[0]).labels_.compute(), expected)


def test_a_cluster_changes_nothing(case, write, client, tmp_path):
    model = fit(case, write(X, (70, 4)))
    dc.write_labels(model.labels_, tmp_path / "labels.zarr")
    assert_array_equal(xr.open_zarr(tmp_path / "labels.zarr").labels, fit(case, X).labels_)


def test_a_cube_with_missing_pixels_gives_a_map(case, write):
    holes = np.arange(len(X)) % 7 == 3
    cube = np.where(holes[:, None] & (np.arange(4) == 2), np.nan, X).T.reshape(4, 20, 30)
    path, y = write(cube, (1, 8, 7)), FEW_LABELS.reshape(20, 30)
    with pytest.raises(ValueError, match=r'contains NaN.*missing="skip"'):
        fit(case, dc.open_data(path, feature_axis=0), y)
    model = fit(case, dc.open_data(path, feature_axis=0, missing="skip"), y)
    labels = model.labels_.compute()
    assert labels.shape == (20, 30)
    assert_array_equal(labels.ravel() == dc.MISSING, holes)
    assert same_partition(labels.ravel()[~holes], TRUTH[~holes])
    assert model.n_skipped_ == holes.sum()


@pytest.mark.parametrize("per_row", [False, True])
def test_save_and_load(case, per_row, write, tmp_path):
    model = fit(case, write(X, (100, 4)))
    model.save(tmp_path / "model.zarr", per_row=per_row)
    loaded = dc.load(tmp_path / "model.zarr")
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert hasattr(loaded, "labels_") == per_row
    if per_row:
        assert_array_equal(loaded.labels_, model.labels_)
        if hasattr(model, "predict"):
            assert_array_equal(loaded.predict(X[::7] + 0.01), model.predict(X[::7] + 0.01))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.empty((0, 4)), "no rows"),
        (np.empty((5, 0)), r"0 feature\(s\)"),
        (np.array([["a", "b"]] * 5), "strings"),
        (np.ones((5, 2), complex), "Complex"),
        (np.ones((5, 2, 2)), "feature_axis"),
    ],
)
def test_bad_input_names_its_cause(case, data, message):
    with pytest.raises(ValueError, match=message):
        fit(case, data, FEW_LABELS[: len(data)])
