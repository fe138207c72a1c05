import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.affinity.graph import Ties
from daskcluster.kernels.landmarks import WHOLE
from daskcluster.kernels.values import as_rows
from tests.support import blobs, counted, memory_limit, peak_bytes, refusal, run

KINDS = pytest.mark.parametrize("kind", [dc.LabelPropagation, dc.LabelSpreading])


def first_of_each(truth, count=1):
    y = np.full(len(truth), -1)
    for label in np.unique(truth):
        y[np.flatnonzero(truth == label)[:count]] = label
    return y


def ties_of(model, X):
    ties = Ties(model.landmarks_, np.zeros(len(model.landmarks_), bool), model.n_neighbors_)
    [(_, strip)] = ties.strips(as_rows(X))
    return strip.toarray() / WHOLE


@pytest.mark.parametrize(
    ("model", "pull", "keep"), [(dc.LabelPropagation(), 1, 1), (dc.LabelSpreading(alpha=0.8), 0.25, 0.2)]
)
def test_scores_are_the_limit_of_averaging_over_neighbours(model, pull, keep):
    X = np.random.default_rng(0).random((500, 2))
    y = np.where(np.arange(500) < 10, np.arange(500) % 3, -1)
    model.set_params(n_landmarks=30, random_state=0).fit(X, y)
    Z, given, scores = ties_of(model, X), np.eye(3)[y[:10]], np.zeros((30, 3))
    strong = Z[:10] * (Z[:10] >= Z[:10].max(axis=1, keepdims=True) / 4)
    edges = np.hstack([Z.T @ Z, pull * 50 * strong.T / strong.sum(axis=1)])
    for _ in range(3000):
        scores = edges @ np.vstack([scores, given]) / edges.sum(axis=1, keepdims=True)
    expected = Z @ scores
    assert_allclose(model.predict_proba(X), expected, atol=1e-4)
    expected[:10] += keep * (given - expected[:10])
    assert_allclose(model.label_distributions_, expected, atol=1e-4)


def test_only_spreading_overrules_a_wrong_label():
    X, truth = blobs()
    y = np.where(np.arange(600) < 300, truth, -1)
    y[0] = (y[0] + 1) % 3
    assert_array_equal(dc.LabelPropagation().fit(X, y).transduction_, [y[0], *truth[1:]])
    assert_array_equal(dc.LabelSpreading().fit(X, y).transduction_, truth)


@KINDS
@pytest.mark.parametrize("kernel", ["knn", "rbf"])
@pytest.mark.parametrize("n", [1000, 20_000])
def test_one_label_for_each_moon(kind, kernel, n):
    X, truth = da.compute(*dc.datasets.make_moons(n, noise=0.07, random_state=0))
    model = kind(kernel, random_state=0).fit(X, first_of_each(truth))
    assert np.mean(model.transduction_ == truth) > 0.99
    assert model.score(X, truth) == np.mean(model.predict(X) == truth)


@KINDS
@pytest.mark.parametrize("share", [0, 0.01])
def test_classes_of_very_different_sizes(kind, share):
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 2], [19_000, 800, 200])
    X = rng.standard_normal((20_000, 2)) + np.array([[0, 0], [6, 0], [0, 6.5]])[truth]
    y = np.where(rng.random(20_000) < share, truth, first_of_each(truth, 2))
    right = kind(random_state=0).fit_predict(X, y) == truth
    assert (np.bincount(truth, right) / np.bincount(truth)).min() > 0.95


def test_a_class_too_rare_for_the_sample():
    X, truth = np.random.default_rng(0).random((400_000, 2)), np.zeros(400_000, int)
    X[-8:], truth[-8:] = X[-8:] / 10 + 5, 1
    assert_array_equal(dc.LabelSpreading(n_landmarks=100, random_state=0).fit_predict(X, first_of_each(truth)), truth)


@KINDS
@pytest.mark.parametrize("n_landmarks", ["auto", 60])
def test_a_group_that_no_label_reaches(kind, n_landmarks):
    X, truth = blobs()
    expected = np.where(truth == 0, -1, truth)
    model = kind(n_landmarks=n_landmarks, random_state=0).fit(X, first_of_each(expected))
    assert_array_equal(model.transduction_, expected)
    assert_array_equal(model.predict(X), expected)
    assert_allclose(model.label_distributions_.sum(axis=1), truth != 0)


def test_labels_cross_chance_gaps_and_reach_a_few_outliers():
    X, truth = blobs(d=1)
    X[-2:], truth[-2:] = X[-2:] + 1e6, 2
    assert_array_equal(dc.LabelPropagation().fit_predict(X, first_of_each(truth)), truth)


@pytest.mark.parametrize(
    "names",
    [
        np.array([5, 70, 2**40, -1]),
        np.array([0, 3, 4, np.nan]),
        np.array(["ash", "elm", "oak", -1], dtype=object),
        np.array(["ash", "elm", "oak", ""]),
    ],
)
def test_classes_of_any_type(names, tmp_path):
    X, truth = blobs(90)
    model = dc.LabelPropagation().fit(X, names[first_of_each(truth)])
    model.save(tmp_path / "model.zarr", per_row=True)
    assert model.labels_.dtype == np.int32
    assert model.classes_.tolist() == names[:3].tolist()
    assert model.transduction_.tolist() == dc.load(tmp_path / "model.zarr").predict(X).tolist() == names[truth].tolist()


def test_lazy_labels_within_budgets_of_reads_and_memory(write):
    X, truth = blobs(400_000, 2, spread=3)
    y, (stored, reads) = first_of_each(truth, 50), counted(X, (20_000, 2))
    model, path = dc.LabelSpreading(n_landmarks=100, random_state=0), write(y, (33_000,))
    expected = model.fit_predict(X, y)
    with memory_limit("15MB"):
        assert peak_bytes(lambda: model.fit(stored, path)) < 15e6
        assert isinstance(model.label_distributions_, da.Array)
        assert_array_equal(model.transduction_, expected)
    assert reads() < 7  # four passes, whose blocks follow the larger chunks of y


@pytest.mark.parametrize(
    ("y", "message"),
    [(np.full(30, -1), "no label"), (np.arange(30) / 7, "continuous"), (np.zeros(29), "shape"), (None, "requires y")],
)
def test_bad_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        dc.LabelSpreading().fit(blobs(30)[0], y)


def test_the_command(capsys, write, tmp_path):
    (X, truth), out = blobs(), tmp_path / "result.zarr"
    arguments = ("propagate", write(X), "--labels", write(first_of_each(truth + 4)), "--out", out, "--overwrite")
    assert run(capsys, *arguments)["classes"] == [4, 5, 6]
    assert run(capsys, *arguments, "--alpha", 0.5, "--probabilities")["method"] == "LabelSpreading"
    assert_array_equal(xr.open_zarr(out).labels, truth + 4)
    assert_allclose(xr.open_zarr(out).probabilities, np.eye(3)[truth], atol=1e-9)
    assert "alpha must be" in refusal(capsys, *arguments, "--alpha", 2)
