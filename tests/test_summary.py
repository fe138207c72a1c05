from collections import Counter

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from tests.support import blobs, chunkings, counted, memory_limit, peak_bytes

X, LABELS = blobs(60, 2, 5)


@given(chunkings(60), st.sampled_from([1, 7, 10**14]))
def test_cluster_sizes(chunks, stride):
    labels = (LABELS**2 - 2) * stride
    assert list(dc.cluster_sizes(da.from_array(labels, (chunks,))).items()) == sorted(Counter(labels.tolist()).items())


@given(chunkings(60), chunkings(60), st.sampled_from([0, 1e9]))
def test_weights_equal_repeated_rows_in_any_chunks(rows, cuts, offset):
    values, labels, weights = X + offset, np.sort(LABELS) - 2, np.arange(60) % 3 + 1
    table = dc.summarize(da.from_array(values, (rows, 1)), da.from_array(labels, (cuts,)), sample_weight=weights)
    groups = pd.DataFrame(np.repeat(values - offset, weights, 0)).groupby(np.repeat(labels, weights))
    assert (table.index.tolist(), table["count"].tolist()) == ([-1, 0, 1, 2], [12] * 4)
    assert_array_equal(table.weight, groups.size()[1:])
    assert_allclose(table.filter(like="std"), groups.std(ddof=0)[1:], rtol=1e-6)
    for statistic in ("mean", "min", "max"):
        assert_allclose(table.filter(like=statistic) - offset, groups.agg(statistic)[1:], atol=1e-12 + 1e-15 * offset)


def test_columns_serve_as_labels_and_weights():
    frame = pd.DataFrame({"kind": ["b", "a", "b"], "w": [1, 0, 3], "size": [0.0, 9, 4]})
    table = dc.summarize(frame, "kind", sample_weight="w")
    assert table.loc["b"].to_dict() == pytest.approx(
        {"count": 2, "weight": 4, "size_mean": 3, "size_std": 3**0.5, "size_min": 0, "size_max": 4}
    )
    assert np.isnan(table.size_mean["a"])


def test_means_on_the_sphere():
    frame = pd.DataFrame({"pickup_lon": [179.0, -179, 0, 180, 350, 352], "z": 1, "Latitude": [0.0, 0, 89, 89, 0, 0]})
    labels = [0, 0, 1, 1, 2, 2]
    table = dc.summarize(frame, labels)
    assert_allclose(table.pickup_lon_mean[[0, 2]].abs(), [180, 351])
    assert_allclose(table.Latitude_mean, [0, 90, 0], atol=1e-9)
    assert_allclose(table.pickup_lon_std[0], 1, rtol=1e-3)
    assert_allclose(table.radius_km, 111.2, rtol=1e-3)
    assert dc.summarize(frame, labels, spherical=None).pickup_lon_mean[0] == 0
    radians = np.radians(frame[["Latitude", "pickup_lon"]].to_numpy())
    assert_allclose(dc.summarize(radians, labels, spherical="radians").radius_km, table.radius_km)
    with pytest.raises(ValueError, match="spherical=None"):
        dc.summarize(frame * 1000, labels)


def test_one_read_in_bounded_memory():
    values, labels = blobs(200_000, 16, 50)
    stored, reads = counted(values, (2000, 16))
    with memory_limit("8MB"):
        assert_allclose(dc.summarize(stored, labels).x3_max, pd.Series(values[:, 3]).groupby(labels).max())
        assert reads() == 1
        assert peak_bytes(lambda: dc.summarize(stored, labels)) < 8e6
        with pytest.raises(MemoryError, match="clusters"):
            dc.summarize(stored, np.arange(200_000))


def test_one_hot_is_lazy_and_keeps_a_maps_shape():
    labels = (LABELS - 2).reshape(6, 10)
    stored, reads = counted(labels, (4, 4))
    lazy = dc.one_hot(stored, 4)
    assert reads() == 0
    assert_array_equal(lazy.compute(), labels[..., None] == np.arange(4))
    found = dc.one_hot(xr.DataArray(labels, dims=("y", "x")).chunk(4), dtype=bool)
    assert (found.dims, found.dtype) == (("y", "x", "cluster"), bool)
    assert_array_equal(found, labels[..., None] == np.arange(3))


def test_one_hot_of_text_and_of_stray_labels():
    assert dc.one_hot(["b", None, "a"]).tolist() == [[0, 1], [0, 0], [1, 0]]
    assert dc.one_hot([10**12, 3, 4], categories=[10**12, 4]).tolist() == [[1, 0], [0, 0], [0, 1]]
    with pytest.raises(MemoryError, match="categories"):
        dc.one_hot([10**12])
    with pytest.raises(ValueError, match="label 2 is not one of n_clusters=2"):
        dc.one_hot([0, 2], 2)
