import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.engine.samples import all_rows
from tests.support import blobs, counted, same_partition

X, TRUTH = blobs()
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore:.*Zarr (format|V)")


def read(source, **options):
    return all_rows(dc.open_data(source, **options).rows())


@pytest.fixture
def scene():
    cube = (X.T.reshape(4, 20, 30) + 10).round(2)
    cube[1, 3, 4] = np.nan
    coords = {
        "band": ["blue", "green", "red", "nir"],
        "y": np.arange(20) * -30.0,
        "x": np.arange(30) * 30.0,
        "latitude": (("y", "x"), cube[0] * 2),
        "time": np.datetime64("2020-01-02", "ns"),
    }
    reflectance = (("band", "y", "x"), cube, {"grid_mapping": "crs"})
    return xr.Dataset({"reflectance": reflectance, "crs": ((), 0, {"crs_wkt": "EPSG:32633"})}, coords)


def test_opening_reads_no_chunk():
    array, reads = counted(X, (100, 4))
    model = dc.KMeans(3).fit(X)
    assert model.predict(dc.open_data(array)).shape == (600,)
    assert reads() == 0


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("encoding", [{"dtype": "int16", "scale_factor": 0.01, "add_offset": 5}, {"dtype": "float32"}])
def test_a_store_is_decoded_as_xarray_does_and_keeps_its_coordinates(scene, tmp_path, zarr_format, encoding):
    path = tmp_path / "scene.zarr"
    stored = {"reflectance": encoding | {"_FillValue": -9999, "chunks": (1, 8, 8)}}
    scene.to_zarr(path, zarr_format=zarr_format, encoding=stored)
    decoded = xr.open_zarr(path)
    expected = decoded.reflectance.values.reshape(4, -1).T
    sources = [(path, None), (path, "reflectance"), (path / "reflectance", None), (decoded, None)]
    for n, (source, component) in enumerate(sources):
        data = dc.open_data(source, component=component, feature_axis="band", missing="skip")
        assert_array_equal(read(data).values, np.delete(expected, 94, axis=0))
        assert data.feature_names == ("blue", "green", "red", "nir")
        dc.write_labels(dc.KMeans(3, random_state=0).fit_predict(data), tmp_path / f"{n}.zarr")
        labels = xr.open_zarr(tmp_path / f"{n}.zarr").labels
        assert (labels.dims, labels.dtype, labels[3, 4].values) == (("y", "x"), np.int32, dc.MISSING)
        for name in ("y", "x", "latitude", "time"):
            assert_array_equal(labels[name], scene[name])
        assert labels[labels.attrs["grid_mapping"]].attrs["crs_wkt"] == "EPSG:32633"


def test_nodata_is_a_stored_value(scene, tmp_path):
    encoding = {"reflectance": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -1}}
    scene.to_zarr(tmp_path / "s.zarr", encoding=encoding)
    stored = zarr.open_array(tmp_path / "s.zarr" / "reflectance")[:].reshape(4, -1)
    kept = np.flatnonzero(~np.isin(stored, [-1, stored[0, 0]]).any(axis=0))
    for source in (tmp_path / "s.zarr", xr.open_zarr(tmp_path / "s.zarr")):
        assert_array_equal(read(source, feature_axis=0, nodata=stored[0, 0]).indices, kept)


def test_a_plain_arrays_fill_value_is_data(write):
    assert len(read(write(np.zeros((5, 2), np.int16), zarr_format=2, fill_value=0))) == 5


def test_xarray_in_gives_xarray_out(scene):
    for source, kind in ((scene.reflectance, np.ndarray), (scene.reflectance.chunk(y=7), da.Array)):
        data = dc.open_data(source, feature_axis="band", missing="skip")
        model = dc.KMeans(3, random_state=0).fit(data)
        assert isinstance(model.labels_.data, kind)
        assert_array_equal(model.labels_.x, scene.x)
        assert model.transform(data).dims == ("y", "x", "cluster")


def test_variables_as_bands_are_matched_by_name(scene, tmp_path):
    bands = scene.reflectance.fillna(0).to_dataset("band")
    bands["nir"] = bands.nir.T
    bands.to_zarr(tmp_path / "bands.zarr")
    with pytest.raises(ValueError, match=r"4 data arrays \(blue, green, nir, red\)"):
        dc.KMeans(3).fit(tmp_path / "bands.zarr")
    data = dc.open_data(tmp_path / "bands.zarr", columns=["red", "nir"])
    assert_array_equal(read(data).values, scene.reflectance.values[2:].reshape(2, -1).T)
    model = dc.KMeans(3, random_state=0).fit(data)
    assert list(model.feature_names_in_) == ["red", "nir"]
    for other in (bands, dc.open_data(bands, columns=["nir", "red"]), dc.open_data(scene, feature_axis="band")):
        assert_array_equal(model.predict(other), model.labels_)
    with pytest.raises(ValueError, match="lacks nir"):
        model.predict(dc.open_data(bands, columns=["red", "blue"]))


def test_several_feature_axes(write):
    values = np.arange(120.0).reshape(2, 5, 3, 4)
    expected = values.transpose(1, 3, 2, 0).reshape(20, 6)
    assert_array_equal(
        read(write(values, (1, 2, 2, 3)), feature_axis=(2, 0), columns=[5, 0]).values, expected[:, [5, 0]]
    )


def test_weights_and_masks_from_anywhere(write):
    weights = np.arange(600) % 3
    expected = dc.KMeans(3, init=X[:3]).fit(X, sample_weight=weights)
    columns = xr.Dataset({name: ("row", X[:, n]) for n, name in enumerate("abcd")} | {"w": ("row", weights)})
    for data, given in [
        (write(X, (70, 4)), write(weights, (250,))),
        (write(X, (70, 4)), list(weights)),
        (X, da.from_array(weights, 33)),
        (dc.open_data(columns, columns=list("abcd")), "w"),
    ]:
        model = dc.KMeans(3, init=X[:3]).fit(data, sample_weight=given)
        assert_allclose(model.cluster_centers_, expected.cluster_centers_)
        assert_array_equal(model.labels_, expected.labels_)
    assert expected.labels_.min() == 0
    assert_array_equal(read(X, mask=write(weights, (250,))).indices, np.flatnonzero(weights))
    with pytest.raises(ValueError, match="row 2 has -1"):
        dc.KMeans(3).fit(X, sample_weight=1 - weights)
    with pytest.raises(ValueError, match=r"\(599,\).*\(600,\)"):
        dc.KMeans(3).fit(X, sample_weight=weights[1:])


def test_skipping_most_rows_warns_and_all_rows_fails():
    with pytest.warns(UserWarning, match=r"skipped 500 of 600 rows \(83.3%\)"):
        dc.KMeans(3).fit(dc.open_data(X, mask=np.arange(600) < 100))
    with pytest.raises(ValueError, match="all 600 rows are masked or missing"):
        dc.KMeans(3).fit(dc.open_data(X * np.nan, missing="skip"))


def test_a_masked_array_is_missing_where_masked():
    assert_array_equal(read(np.ma.masked_equal([[1, 2], [3, 0], [5, 6]], 0), missing="skip").indices, [0, 2])


def test_standardize_is_applied_once(tmp_path):
    raw = np.column_stack([X * [1, 1e4, 1e-4, 1] + 50, np.full(600, 0.1)])
    scaled = np.column_stack([(X - X.mean(axis=0)) / X.std(axis=0), np.zeros(600)])
    expected = dc.KMeans(3, init=scaled[:3], tol=0).fit(scaled)
    dc.KMeans(3, init=raw[:3], tol=0).fit(dc.open_data(raw, standardize=True)).save(tmp_path / "m")
    model = dc.load(tmp_path / "m")
    assert model.inertia_ == pytest.approx(expected.inertia_)
    assert_allclose(model.cluster_centers_, [raw[expected.labels_ == c].mean(axis=0) for c in range(3)])
    for data in (raw[:50], dc.open_data(raw[:50], standardize=True)):
        assert_array_equal(model.predict(data), expected.labels_[:50])
    with pytest.raises(ValueError, match="fitted without standardize"):
        expected.predict(dc.open_data(raw, standardize=True))


def test_a_mistyped_path_creates_nothing(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"typo\.zarr"):
        dc.KMeans(2).fit(tmp_path / "typo.zarr")
    assert not list(tmp_path.iterdir())


def test_a_store_that_workers_cannot_see_is_never_zeros(write, client):
    path = write(X, (100, 4))
    opened = [dc.open_data(path), dc.open_data(zarr.open_array(path))]
    shutil.rmtree(path)
    for data in opened:
        with pytest.raises(FileNotFoundError, match=r"cannot see .* every worker shares"):
            dc.KMeans(2).fit(data)
    assert not Path(path).exists()


def test_a_rewritten_store_is_read_anew(write, client):
    path = write(X, (100, 4))
    first = dc.KMeans(3, random_state=0).fit(path)
    kept = first.labels_.persist()
    assert same_partition(kept.compute(), TRUTH)
    zarr.open_array(path)[:] = X[::-1] + 100
    second = dc.KMeans(3, random_state=0).fit(path)
    assert second.cluster_centers_.min() > 90
    assert same_partition(second.labels_.compute(), TRUTH[::-1])


@pytest.mark.parametrize("compressors", ["auto", None, zarr.codecs.BloscCodec()])
def test_a_truncated_chunk_names_the_store(write, tmp_path, compressors):
    path = write(X, (100, 4), compressors=compressors)
    labels = dc.KMeans(3).fit(X).predict(path)
    chunk = Path(path, "c", "3", "0")
    chunk.write_bytes(chunk.read_bytes()[:-200])
    with pytest.raises(OSError, match=Path(path).name):
        dc.write_labels(labels, tmp_path / "out.zarr")
    assert [entry.name for entry in tmp_path.iterdir()] == [Path(path).name]
