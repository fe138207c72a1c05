import numpy as np
import pytest
import sklearn.mixture
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc
from tests.support import blobs, counted, memory_limit, peak_bytes, refusal, run, same_partition

KINDS = ["full", "tied", "diag", "spherical"]
FITTED = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "lower_bounds_"]
pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")


def start(X, k, kind, **more):
    d = X.shape[1]
    matrix = np.eye(d) / 4 + 0.01
    precisions = {"full": [matrix] * k, "tied": matrix, "diag": np.full((k, d), 0.3), "spherical": np.full(k, 0.3)}
    given = {"weights_init": np.full(k, 1 / k), "means_init": X[:k], "precisions_init": np.array(precisions[kind])}
    return {"n_components": k, "covariance_type": kind, "max_iter": 6, "tol": 0, **given, **more}


def assert_same_fit(ours, theirs):
    for name in FITTED:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7, atol=1e-8, err_msg=name)


@given(
    kind=st.sampled_from(KINDS),
    d=st.sampled_from([1, 2, 3, 5, 8, 13, 23, 40]),
    k=st.integers(1, 7),
    n=st.integers(700, 1100),
    spread=st.sampled_from([0.5, 8]),
)
def test_follows_scikit_learn(kind, d, k, n, spread):
    X, _ = blobs(n, d, k, spread=spread)
    parameters = start(X, k, kind, reg_covar=1e-3)
    ours, theirs = dc.GaussianMixture(**parameters).fit(X), sklearn.mixture.GaussianMixture(**parameters).fit(X)
    assert_same_fit(ours, theirs)
    assert_array_equal(ours.labels_, theirs.predict(X))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-6, atol=1e-290)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-8, atol=1e-8)
    for name in ("score", "bic", "aic"):
        assert getattr(ours, name)(X) == pytest.approx(getattr(theirs, name)(X), rel=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_blocks_merge_and_stop_as_scikit_learn_does(kind, write):
    X = np.sort(blobs(60_000, 3, 3, spread=5)[0], axis=0) + blobs(60_000, 3, 1, seed=1)[0]
    parameters = start(X[::20_000], 3, kind, tol=1e-2, max_iter=50)
    ours = dc.GaussianMixture(**parameters).fit(write(X, (5000, 3)))
    theirs = sklearn.mixture.GaussianMixture(**parameters).fit(X)
    assert_same_fit(ours, theirs)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, True)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_are_repeats(kind):
    X, _ = blobs(spread=6)
    weights = np.random.default_rng(0).integers(4, size=len(X))
    repeated = np.repeat(X, weights, axis=0)
    ours = dc.GaussianMixture(**start(X, 3, kind)).fit(X, sample_weight=weights)
    theirs = sklearn.mixture.GaussianMixture(**start(X, 3, kind)).fit(repeated)
    assert_same_fit(ours, theirs)
    assert ours.bic(X, sample_weight=weights) == pytest.approx(theirs.bic(repeated))
    assert_same_fit(dc.GaussianMixture(**start(X, 3, kind)).fit(X, sample_weight=weights * 1e-30), theirs)


@pytest.mark.parametrize("kind", KINDS)
def test_an_offset_costs_no_precision(kind):
    X = np.round(blobs(spread=3)[0] * 1024) / 1024
    plain, shifted = (dc.GaussianMixture(**start(X + by, 3, kind)).fit(X + by) for by in (0, 2.0**30))
    assert_allclose(shifted.covariances_, plain.covariances_, rtol=1e-5, atol=1e-5)


def test_a_remote_start_costs_no_precision():
    X = blobs(k=1)[0]
    model = dc.GaussianMixture(**start(X + 1e9, 1, "full", max_iter=1, reg_covar=0)).fit(X)
    assert_allclose(model.covariances_[0], np.cov(X.T, bias=True), atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_two_values_have_the_regularising_variance(kind):
    X = np.repeat(np.float32([0, 9999]), 500)[:, None]
    model = dc.GaussianMixture(2, covariance_type=kind, reg_covar=0.1, random_state=0).fit(X)
    assert_array_equal(model.covariances_, np.full_like(model.covariances_, 0.1))


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_a_constant_column_is_handled_or_named(kind):
    X, truth = blobs()
    X[:, 2] = 1e9 + 0.1
    assert same_partition(dc.GaussianMixture(3, covariance_type=kind, random_state=0).fit_predict(X), truth)
    with pytest.raises(ValueError, match=r"feature 2 is constant.*reg_covar"):
        dc.GaussianMixture(3, covariance_type=kind, reg_covar=0).fit(X)


@pytest.mark.parametrize("kind", KINDS)
def test_a_component_without_rows_is_named(kind):
    X, _ = blobs()
    parameters = start(np.vstack([X[:2], np.full(4, 1e6)]), 3, kind)
    with pytest.warns(ConvergenceWarning, match=r"components \[2\]"):
        model = dc.GaussianMixture(**parameters).fit(X)
    assert all(np.isfinite(getattr(model, name)).all() for name in FITTED)
    assert_allclose(model.predict_proba([[1e200, -1e200, 0, 0]]).sum(), 1)


@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random_from_data", "random"])
def test_every_start_finds_the_groups_through_a_sample(init):
    X, truth = blobs(30_000, 2, 2)
    model = dc.GaussianMixture(2, init_params=init, n_init=4, tol=1e-9, max_iter=200, random_state=0).fit(X)
    assert model.lower_bound_ == pytest.approx(model.score(X), abs=1e-4)
    assert init == "random" or same_partition(model.labels_, truth)


def test_given_means_keep_their_order():
    X, truth = blobs()
    means = [X[truth == group][0] for group in range(3)]
    assert_array_equal(dc.GaussianMixture(3, means_init=means).fit_predict(X), truth)
    assert_array_equal(dc.GaussianMixture(3, means_init=means, max_iter=0).fit(X).means_, means)


def test_warm_starts_add_up():
    X, _ = blobs(spread=6)
    stepwise = dc.GaussianMixture(**start(X, 3, "full", max_iter=3, warm_start=True)).fit(X).fit(X)
    assert_allclose(stepwise.means_, dc.GaussianMixture(**start(X, 3, "full")).fit(X).means_)
    with pytest.raises(ValueError, match="warm_start needs"):
        stepwise.fit(X[:, :2])


def test_standardizing_gives_means_in_the_inputs_units():
    X, truth = blobs()
    X *= [1, 1e3, 1e-3, 1]
    model = dc.GaussianMixture(3, random_state=0).fit(dc.open_data(X, standardize=True))
    assert same_partition(model.predict(X), truth)
    assert_allclose(model.means_, [X[model.labels_ == c].mean(axis=0) for c in range(3)])


@pytest.mark.parametrize("kind", KINDS)
def test_drawn_rows_follow_the_model(kind):
    X = blobs(k=2, d=2)[0] @ [[1, 0.7], [0, 2]]
    model = dc.GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    drawn, labels = model.sample(20_000)
    again = dc.GaussianMixture(2, covariance_type=kind, means_init=model.means_).fit(drawn)
    assert_array_equal(again.labels_, labels)
    assert_allclose(again.covariances_, model.covariances_, atol=0.05)


def test_typical_rows_are_nearest_by_mahalanobis_distance():
    X, _ = blobs()
    model = dc.GaussianMixture(3, random_state=0).fit(X)
    gaps = X[:, None] - model.means_
    distances = np.sqrt(np.einsum("nki,kij,nkj->kn", gaps, model.precisions_, gaps))
    indices, found = model.nearest_rows(X, 4, return_distance=True)
    assert_array_equal(indices, distances.argsort(axis=1)[:, :4])
    assert_allclose(found, np.sort(distances, axis=1)[:, :4])


def test_a_sorted_store_takes_few_reads_and_little_memory():
    X, truth = blobs(400_000, 8, 4, spread=3)
    X = X[np.argsort(truth)].astype(np.float32)
    X[-30:] += 5000
    stored, reads = counted(X, (5000, 8))
    expected = dc.GaussianMixture(5, random_state=0).fit(X)
    model = dc.GaussianMixture(5, random_state=0)
    with memory_limit("12MB"):
        assert peak_bytes(lambda: model.fit(stored)) < 12e6
    assert reads() <= 5
    assert_allclose(model.means_, expected.means_, rtol=1e-9)
    assert_allclose(np.sort(model.weights_)[0] * len(X), 30)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_components": 601}, "n_samples=600 should be >= n_components=601"),
        ({"covariance_type": "banded"}, "covariance_type must be"),
        ({"weights_init": [0.5, 0.6]}, "sum to 1"),
        ({"means_init": np.zeros((2, 3))}, r"means_init must have shape \(2, 4\)"),
        ({"precisions_init": -np.array([np.eye(4)] * 2)}, "positive-definite"),
        ({"precisions_init": np.array([np.tri(4)] * 2)}, "symmetric"),
        ({"covariance_type": "spherical", "precisions_init": [1, 0]}, "must be positive"),
    ],
)
def test_bad_parameters_name_their_cause(parameters, message):
    with pytest.raises(ValueError, match=message):
        dc.GaussianMixture(**{"n_components": 2} | parameters).fit(blobs()[0])


def test_covariances_that_cannot_fit_are_refused():
    with memory_limit("20MB"), pytest.raises(MemoryError, match='covariance_type="diag"'):
        dc.GaussianMixture(10).fit(np.zeros((20, 1000)))


def test_the_command_stores_probabilities(write, tmp_path, capsys):
    X, truth = blobs()
    path, out = write(X, (100, 4)), tmp_path / "result.zarr"
    summary = run(capsys, "gaussian-mixture", path, "-k", 3, "--probabilities", "--out", out)
    assert summary["log_likelihood"] == pytest.approx(dc.load(out).score(X))
    result = xr.open_zarr(out)
    assert same_partition(result.labels, truth)
    assert_allclose(result.probabilities, dc.load(out).predict_proba(X))
    assert "n_components" in refusal(capsys, "gaussian-mixture", path, "-k", 0, "--out", tmp_path / "other.zarr")
