import math
from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.stats import hypergeom

import daskcluster as dc
from daskcluster import metrics
from tests.support import chunkings, counted, memory_limit, peak_bytes

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(0, 5, 600)
FOUND = np.where(RNG.random(600) < 0.6, TRUTH, RNG.integers(-1, 7, 600))
NAMES = [name for name in metrics.compare([0], [0]) if name != "n_samples"]


def reference(truth, found):
    scores = {name: getattr(sklearn.metrics, f"{name}_score")(truth, found) for name in NAMES}
    return pytest.approx({"n_samples": len(truth), **scores}, abs=1e-9)


@given(st.data(), st.integers(1, 60), st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, 1000, 10**15]))
def test_every_score_is_scikit_learns_in_any_chunks(data, n, classes, clusters, stride):
    truth, found = (
        np.array(data.draw(st.lists(st.integers(0, k - 1), min_size=n, max_size=n))) for k in (classes, clusters)
    )
    truth, found = (truth - 3) * stride, found * stride
    lazy = [da.from_array(labels, (data.draw(chunkings(n)),)) for labels in (truth, found)]
    assert metrics.compare(*lazy) == reference(truth, found)
    assert_array_equal(metrics.contingency_matrix(*lazy), sklearn.metrics.cluster.contingency_matrix(truth, found))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"{name}_score", {}) for name in NAMES),
        ("v_measure_score", {"beta": 0.3}),
        ("homogeneity_completeness_v_measure", {"beta": 2}),
        *(
            (f"{kind}_mutual_info_score", {"average_method": method})
            for kind in ("adjusted", "normalized")
            for method in ("min", "max", "geometric")
        ),
    ],
)
def test_each_function(name, options):
    expected = getattr(sklearn.metrics, name)(TRUTH, FOUND, **options)
    assert getattr(metrics, name)(TRUTH, FOUND, **options) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    "convert",
    [
        lambda labels: labels.astype(str),
        lambda labels: labels.astype(bytes),
        lambda labels: labels.astype(np.dtypes.StringDType()),
        lambda labels: pd.Series(labels.astype(str), dtype="category"),
        lambda labels: pd.Series(labels, dtype="category"),
        lambda labels: (labels * 30 - 9).astype(np.int8),
        lambda labels: (labels + 1).astype(np.uint64) + np.uint64(2**64 - 20),
        lambda labels: labels + 2**61,
        lambda labels: labels.astype(np.float32),
        lambda labels: labels / 4,
        lambda labels: labels.tolist(),
    ],
)
def test_labels_of_any_type(convert):
    with memory_limit("100kB"):
        assert metrics.compare(convert(TRUTH), convert(FOUND)) == reference(TRUTH, FOUND)


def test_maps_are_matched_by_their_dimensions_names(write):
    truth, found = TRUTH[:400].reshape(20, 20), FOUND[:400].reshape(20, 20)
    turned = write(truth.T, (7, 9), dimension_names=("x", "y"))
    expected = reference(TRUTH[:400], FOUND[:400])
    assert metrics.compare(turned, xr.DataArray(found, dims=("y", "x")).chunk(6)) == expected
    assert metrics.compare(TRUTH[:400], write(found, (3, 20))) == expected


def test_missing_and_ignored_rows_are_left_out():
    found = np.where(np.arange(600) % 7, FOUND, dc.MISSING)
    kept = found != dc.MISSING
    assert metrics.compare(TRUTH, found) == reference(TRUTH[kept], found[kept])
    kept &= (TRUTH > 1) & (found != dc.NOISE)
    expected = reference(TRUTH[kept], found[kept])
    assert metrics.compare(TRUTH, found, ignore_truth=[0, 1], ignore_found=dc.NOISE) == expected
    text = np.where(TRUTH == 1, None, TRUTH.astype(str))
    assert metrics.compare(text, found, ignore_truth=["0", np.nan, 7], ignore_found=dc.NOISE) == expected


def test_rows_with_no_label_are_refused_unless_they_are_left_out():
    with pytest.raises(ValueError, match=r"row 1: .*ignore_truth=np\.nan"):
        metrics.rand_score([0, np.nan, 1], [0, 0, 1])
    assert metrics.rand_score([0, np.nan, 1], [0, 0, 1], ignore_truth=np.nan) == 1
    assert metrics.rand_score(pd.Series(["a", None, "b"], dtype="string"), [0, 0, 1], ignore_truth=pd.NA) == 1
    assert metrics.rand_score(da.from_array(np.array([0, np.nan, 1]), 1), [0, dc.MISSING, 1]) == 1


@pytest.mark.parametrize(
    ("truth", "found", "options", "cause"),
    [
        ([0, 1], [0, 1, 2], {}, r"shape \(3,\)"),
        ([0, 1], [-2, -2], {}, "no rows are left"),
        ([], [], {}, "no rows"),
        (1, 1, {}, "one label for each row"),
        (np.array([1, "a"], object), [0, 1], {}, "all numbers or all text"),
        ([0], [0], {"beta": -1}, "beta"),
        ([0], [0], {"average_method": "mean"}, "average_method"),
        (None, None, {"contingency": [[0.5]]}, "whole numbers"),
    ],
)
def test_bad_input(truth, found, options, cause):
    with pytest.raises(ValueError, match=cause):
        metrics.compare(truth, found, **options)


@pytest.mark.parametrize("labels", [np.arange(1000), np.zeros(1000)])
def test_equal_trivial_labellings_score_one(labels):
    scores = metrics.compare(labels, labels[::-1])
    assert [scores[name] for name in ("adjusted_mutual_info", "normalized_mutual_info", "v_measure")] == [1, 1, 1]


def test_a_table_of_billions_is_counted_in_big_integers():
    table = np.array([[4_000_000_001, 17, 900_000_000], [5, 3_000_000_003, 2_000_000_000]])
    both, down, across = (sum(math.comb(int(n), 2) for n in x) for x in (table.flat, table.sum(1), table.sum(0)))
    chance = Fraction(down * across, math.comb(int(table.sum()), 2))
    scores = metrics.compare(None, None, contingency=table)
    assert scores["adjusted_rand"] == float((both - chance) / (Fraction(down + across, 2) - chance))
    assert 0 < scores["normalized_mutual_info"] - scores["adjusted_mutual_info"] < 1e-9


def test_adjusted_mutual_information_of_thousands_of_clusters():
    n = 1_000_000
    truth, found, overlaps = np.arange(n) % 8000, np.arange(n) % 7000, np.arange(1, 20)
    expected = sum(
        8000 * times * hypergeom.pmf(overlaps, n, 125, size) @ (overlaps / n * np.log(n * overlaps / (125 * size)))
        for size, times in ((142, 1000), (143, 6000))
    )
    shared, own = sklearn.metrics.mutual_info_score(truth, found), metrics.mutual_info_score(found, found)
    adjusted = (shared - expected) / ((math.log(8000) + own) / 2 - expected)
    assert metrics.adjusted_mutual_info_score(truth, found) == pytest.approx(adjusted, abs=1e-9)


def test_one_read_in_bounded_memory():
    truth, found = (np.resize(labels, 4_000_000).astype(np.int32) for labels in (TRUTH, FOUND))
    (a, reads_of_a), (b, reads_of_b) = counted(truth, (20_000,)), counted(found, (10_000,))
    expected = metrics.compare(truth, found)
    with memory_limit("12MB"):
        assert metrics.compare(a, b) == pytest.approx(expected)
        assert (reads_of_a(), reads_of_b()) == (1, 1)
        assert peak_bytes(lambda: metrics.compare(a, b)) < 12e6


def test_memory_grows_with_the_cells_only():
    labels = da.from_array(RNG.permutation(200_000) * 10**9, 20_000)
    with memory_limit("60MB"):
        assert metrics.contingency_matrix(labels, labels, sparse=True).nnz == 200_000
        with pytest.raises(MemoryError, match="sparse=True"):
            metrics.contingency_matrix(labels, labels)
    with memory_limit("4MB"), pytest.raises(MemoryError, match="non-zero cells"):
        metrics.adjusted_rand_score(labels, labels)


def test_on_a_cluster(client, write):
    assert metrics.compare(write(TRUTH, (50,)), da.from_array(FOUND, 70)) == reference(TRUTH, FOUND)
