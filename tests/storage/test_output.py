import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from numpy.testing import assert_array_equal

import daskcluster as dc
from tests.support import blobs, chunkings

X, TRUTH = blobs()


def stored(path):
    return zarr.open_group(path, mode="r")["labels"][:]


@given(chunkings(600))
def test_any_chunks_are_written(tmp_path, chunks):
    labels = da.from_array(TRUTH, (chunks,))
    dc.write_labels(labels, tmp_path / "out", overwrite=True)
    assert_array_equal(stored(tmp_path / "out"), TRUTH)


def test_unknown_chunks_are_written(tmp_path):
    labels = da.from_array(TRUTH, 100)
    dc.write_labels(labels[labels > 0], tmp_path / "out")
    assert_array_equal(stored(tmp_path / "out"), TRUTH[TRUTH > 0])


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_only_a_result_is_replaced_and_only_on_request(tmp_path, scheme):
    out = f"{scheme}{tmp_path}/out.zarr"
    dc.write_labels([0, 1], out)
    with pytest.raises(FileExistsError, match="overwrite"):
        dc.write_labels([2], out)
    dc.write_labels(da.from_zarr(out, "labels") + 5, out, overwrite=True)
    assert_array_equal(stored(out), [5, 6])
    zarr.create_array(f"{out}-data", data=X)
    with pytest.raises(FileExistsError, match="not a daskcluster result"):
        dc.write_labels([2], f"{out}-data", overwrite=True)
    assert_array_equal(zarr.open_array(f"{out}-data", mode="r")[:], X)


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_write_leaves_the_old_result(tmp_path, failure):
    def fail_late(part):
        if part[0] == 9:
            raise failure
        return part

    dc.write_labels([0, 1], tmp_path / "out")
    with pytest.raises(failure):
        dc.write_labels(da.arange(10, chunks=1).map_blocks(fail_late, meta=TRUTH), tmp_path / "out", overwrite=True)
    assert_array_equal(stored(tmp_path / "out"), [0, 1])
    assert [entry.name for entry in tmp_path.iterdir()] == ["out"]


def test_a_result_holds_its_model(tmp_path):
    model = dc.KMeans(3, init=X[:3]).fit(X)
    dc.write_labels(model.labels_, tmp_path / "out", model=model, arrays={"distance": model.transform(X)})
    loaded = dc.load(tmp_path / "out")
    assert_array_equal(loaded.labels_, model.labels_)
    assert_array_equal(loaded.init, X[:3])
    assert_array_equal(dc.load(tmp_path / "out" / "model").cluster_centers_, model.cluster_centers_)
    assert_array_equal(xr.open_zarr(tmp_path / "out").distance, model.transform(X))


def test_load_refuses_what_it_cannot_trust(tmp_path, write):
    with pytest.raises(ValueError, match="not a daskcluster model"):
        dc.load(write(X))
    dc.KMeans(3).fit(X).save(tmp_path / "m")
    group = zarr.open_group(tmp_path / "m")
    mark = group.attrs["daskcluster"]
    for change, message in (({"format": 99}, "format version 99"), ({"class": "load"}, "does not have")):
        group.attrs["daskcluster"] = mark | change
        with pytest.raises(ValueError, match=message):
            dc.load(tmp_path / "m")
    group.attrs["daskcluster"] = mark
    (tmp_path / "m" / "state._centers" / "c" / "0" / "0").unlink()
    with pytest.raises(OSError, match="lost a chunk"):
        dc.load(tmp_path / "m")


def test_a_converted_table_and_a_result_never_replace_each_other(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    dc.convert(tmp_path / "rows.npy", tmp_path / "table")
    dc.convert(tmp_path / "rows.npy", tmp_path / "table", overwrite=True)
    dc.write_labels([0, 1], tmp_path / "result")
    with pytest.raises(FileExistsError, match="not a daskcluster result"):
        dc.write_labels([0, 1], tmp_path / "table", overwrite=True)
    with pytest.raises(FileExistsError, match="not a daskcluster table"):
        dc.convert(tmp_path / "rows.npy", tmp_path / "result", overwrite=True)
    with pytest.raises(ValueError, match="not a daskcluster model"):
        dc.load(tmp_path / "table")
