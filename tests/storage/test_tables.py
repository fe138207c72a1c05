import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.engine.samples import all_rows, moments
from daskcluster.storage.opening import open_source
from tests.support import blobs, memory_limit, peak_bytes, run

X, TRUTH = blobs()
WEIGHTS = np.arange(600) % 3
FRAME = pd.DataFrame(X, columns=list("abcd"), index=pd.Index(np.arange(600) * 3 + 7, name="id"))
WIDE = FRAME.assign(w=WEIGHTS, name=np.array(["NA", "b", "c"])[TRUTH], ok=WEIGHTS > 0)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore:.*Zarr (format|V)")


def read(source, **options):
    return all_rows(dc.open_data(source, **options).rows())


@pytest.fixture(params=["pandas", "dask", "file", "folder"])
def as_table(request, tmp_path):
    """The same frame as each kind of table."""

    def make(frame):
        if request.param == "pandas":
            return frame
        if request.param == "file":
            frame.to_parquet(tmp_path / "t.parquet", row_group_size=70)
            return tmp_path / "t.parquet"
        (tmp_path / "t").mkdir()
        (tmp_path / "t" / "_SUCCESS").touch()
        for n, start in enumerate(range(0, 600, 50)):
            frame.iloc[start : start + 50].to_parquet(tmp_path / "t" / f"part.{n}.parquet")
        return tmp_path / "t" if request.param == "folder" else dd.read_parquet(tmp_path / "t")

    return make


def test_columns_in_row_order_and_never_the_index(as_table):
    table = as_table(FRAME)
    assert_array_equal(read(table).values, X)
    assert_array_equal(read(table, columns=["d", "a"]).values, X[:, [3, 0]])
    with pytest.raises(ValueError, match="no column 'e': it has a, b, c, d"):
        dc.open_data(table, columns=["e"])


def test_weights_masks_and_labels_from_columns(as_table):
    table = as_table(WIDE)
    with pytest.raises(ValueError, match=r"column 'name' .* text .*--columns.*a, b, c, d, w, ok"):
        dc.KMeans(3).fit(table)
    data = dc.open_data(table, columns=list("abcd"))
    model = dc.KMeans(3, init=X[:3]).fit(data, sample_weight="w")
    expected = dc.KMeans(3, init=X[:3]).fit(X, sample_weight=WEIGHTS)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(np.asarray(model.predict(table)), expected.labels_)
    assert_array_equal(read(table, columns=["a"], mask="ok").indices, np.flatnonzero(WEIGHTS))
    assert all_rows(data.rows(y="name")).extras["y"].tolist() == WIDE.name.tolist()
    with pytest.raises(ValueError, match="no column 'weight'"):
        model.fit(data, sample_weight="weight")
    with pytest.raises(ValueError, match="mask must hold numbers"):
        read(table, columns=["a"], mask="name")


def test_a_named_weight_is_not_a_feature(as_table):
    model = dc.KMeans(3).fit(as_table(FRAME.assign(w=WEIGHTS)), sample_weight="w")
    assert list(model.feature_names_in_) == list("abcd")


def test_embeddings_and_their_absence(as_table):
    vectors = list(X[:, 1:].astype(np.float32))
    vectors[0] = vectors[75] = None
    table = as_table(FRAME[["a"]].assign(v=vectors))
    data = dc.open_data(table, missing="skip")
    assert data.feature_names == ("a", "v[0]", "v[1]", "v[2]")
    assert_allclose(read(data).values, np.delete(X, [0, 75], axis=0), rtol=1e-6)
    model = dc.KMeans(3, random_state=0).fit(data)
    assert_array_equal(np.asarray(model.predict(data))[[0, 75]], dc.MISSING)
    with pytest.raises(ValueError, match="row 0 contains NaN"):
        read(table, columns="v")


def test_ragged_embeddings_are_named(as_table):
    vectors = list(X)
    vectors[31] = X[31, :2]
    with pytest.raises(ValueError, match="'v' has lists of 4 values, but row 31 has 2"):
        read(as_table(pd.DataFrame({"v": vectors})))


def test_nulls_and_nodata_in_each_columns_own_type(as_table):
    frame = pd.DataFrame({"n": pd.array(range(600), "Int32"), "f": np.float32(1), "b": pd.array([True] * 600)})
    frame.loc[3, "n"], frame.loc[400, "f"], frame.loc[500, "b"] = None, np.float32(-9999.9), None
    kept = np.delete(np.arange(600), [3, 400, 500])
    assert_array_equal(read(as_table(frame), nodata=-9999.9).values, np.column_stack([kept, [1] * 597, [1] * 597]))


def test_a_pandas_frame_gives_numpy():
    assert isinstance(dc.KMeans(3).fit(FRAME, sample_weight=WIDE.w).labels_, np.ndarray)
    with pytest.raises(ValueError, match="two columns named 'a'"):
        dc.open_data(FRAME[["a", "a"]])


def test_a_dask_frame_gives_an_aligned_series(tmp_path):
    made = dd.from_pandas(WIDE.assign(n=range(600)), npartitions=6)
    made.to_parquet(tmp_path / "t")
    for whole in (made, dd.read_parquet(tmp_path / "t")):
        frame = whole[(whole.w > 0) & ((whole.n < 70) | (whole.n > 300))]
        expected = frame.compute()
        model = dc.KMeans(3, init=X[:3, :2]).fit(frame[["a", "b"]], sample_weight=frame.w)
        labels = dc.KMeans(3, init=X[:3, :2]).fit_predict(expected[["a", "b"]], sample_weight=expected.w)
        assert (model.labels_.name, model.labels_.dtype) == ("labels", np.int32)
        column = model.labels_ if frame.known_divisions else model.labels_.to_dask_array()
        pd.testing.assert_frame_equal(frame.assign(k=column).compute(), expected.assign(k=labels))
        assert_array_equal(model.labels_.compute().index, expected.index)
        assert_array_equal(model.transform(frame).compute().idxmin(axis=1), labels)
    dc.write_labels(model.labels_, tmp_path / "out.zarr")
    assert_array_equal(zarr.open_array(tmp_path / "out.zarr" / "labels"), labels)


@pytest.mark.parametrize("kind", [pa.list_(pa.float16(), 4), pa.large_list(pa.float32()), pa.list_(pa.int8())])
def test_each_kind_of_list(tmp_path, kind):
    values = X.astype(pa.array([], kind.value_type).to_numpy().dtype)
    lists = pa.FixedSizeListArray.from_arrays(values.ravel(), 4).cast(kind)
    pq.write_table(pa.table({"v": lists}), tmp_path / "t.parquet", row_group_size=250)
    assert_array_equal(read(tmp_path / "t.parquet").values, values)


def test_files_of_differing_types_partitions_and_patterns(tmp_path):
    for folder, column in (("land=FR", [1, 2]), ("land=NA", [2.5])):
        (tmp_path / "t" / folder).mkdir(parents=True)
        pq.write_table(pa.table({"x": column}), tmp_path / "t" / folder / "0.parquet")
    for source in (tmp_path / "t", tmp_path / "t" / "*" / "*.parquet"):
        found = all_rows(dc.open_data(source).rows(y="land"))
        assert (found.values.tolist(), found.extras["y"].tolist()) == ([[1], [2], [2.5]], ["FR", "FR", "NA"])
    pq.write_table(pa.table({"z": [1]}), tmp_path / "t" / "z.parquet")
    with pytest.raises(OSError, match=r"z\.parquet.*lacks the column 'x'"):
        read(tmp_path / "t", columns="x")


def test_per_row_inputs_from_files(tmp_path, capsys):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "w.npy", WEIGHTS)
    WIDE.to_parquet(tmp_path / "t.parquet")
    WIDE[["w"]].to_parquet(tmp_path / "w.parquet")
    expected = dc.KMeans(3, random_state=0).fit(X, sample_weight=WEIGHTS).inertia_
    for weights in ("w.npy", "w.parquet", "t.parquet/w"):
        options = ["-k", 3, "--weights", tmp_path / weights, "--out", tmp_path / "out", "--overwrite"]
        assert run(capsys, "kmeans", tmp_path / "x.npy", *options)["inertia"] == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"7 columns .*t\.parquet/NAME"):
        read(X, mask=tmp_path / "t.parquet")


@given(array_shapes(max_dims=4), st.sampled_from("CF"), st.sampled_from(["<f4", ">f8", "u1", "?"]), st.data())
def test_any_region_of_a_npy_file(tmp_path, shape, order, dtype, data):
    array = np.asarray(np.arange(np.prod(shape)).reshape(shape) % 7, dtype, order)
    np.save(tmp_path / "a.npy", array)
    starts = [data.draw(st.integers(0, n - 1)) for n in shape]
    region = tuple(slice(a, data.draw(st.integers(a + 1, n))) for a, n in zip(starts, shape, strict=True))
    assert_array_equal(open_source(tmp_path / "a.npy").variables[""].array.read(region), array[region])


def test_a_npy_cube(tmp_path):
    np.save(tmp_path / "cube.npy", X.T.reshape(4, 20, 30))
    assert_array_equal(read(tmp_path / "cube.npy", feature_axis=0, columns=[2, 0]).values, X[:, [2, 0]])


@pytest.mark.parametrize("name", ["big.npy", "big.parquet"])
def test_memory_is_bounded_even_with_one_huge_row_group(tmp_path, name):
    values = np.random.default_rng(0).random((150_000, 64), np.float32)
    np.save(tmp_path / "big.npy", values)
    lists = pa.FixedSizeListArray.from_arrays(values.ravel(), 64)
    pq.write_table(pa.table({"v": lists}), tmp_path / "big.parquet", use_dictionary=False, compression=None)
    with memory_limit("12MB"):
        assert_allclose(moments(dc.open_data(tmp_path / name).rows()).mean, values.mean(axis=0, dtype=float))
        assert peak_bytes(lambda: moments(dc.open_data(tmp_path / name).rows())) < 12e6


@pytest.mark.parametrize("name", ["x.npy", "x.parquet"])
def test_a_changed_lost_or_damaged_file_is_named(tmp_path, name):
    path = tmp_path / name
    np.save(path, X) if name == "x.npy" else FRAME.to_parquet(path)
    data = dc.open_data(path)
    path.write_bytes(path.read_bytes()[:-200])
    for source in (data, path):
        with pytest.raises(OSError, match=name):
            read(source)
    path.unlink()
    with pytest.raises(FileNotFoundError, match="cannot see"):
        read(data)


def test_pickles_and_text_are_not_opened(tmp_path):
    np.save(tmp_path / "o.npy", np.array([[{}]]))
    with pytest.raises(ValueError, match="pickled"):
        dc.open_data(tmp_path / "o.npy")
    with pytest.raises(ValueError, match="daskcluster convert"):
        dc.open_data(tmp_path / "t.csv")


def test_parquet_on_a_cluster(tmp_path, client):
    WIDE.to_parquet(tmp_path / "t.parquet", row_group_size=100)
    model = dc.KMeans(3, random_state=0).fit(dc.open_data(tmp_path / "t.parquet", columns=list("abcd")))
    assert_array_equal(model.labels_, dc.KMeans(3, random_state=0).fit_predict(X))
    assert_array_equal(model.predict(dd.from_pandas(FRAME, npartitions=2)).compute(), model.labels_)


def test_anndata(tmp_path):
    root = zarr.create_group(tmp_path / "cells.zarr", zarr_format=2, attributes={"encoding-type": "anndata"})
    root.create_group("X", attributes={"encoding-type": "csr_matrix"}).create_array("data", data=np.ones(3))
    root.create_array("obsm/X_pca", data=X, chunks=(100, 2))
    root.create_array("obs/_index", shape=600, dtype=str)[:] = [f"cell{n}" for n in range(600)]
    root.create_array("obs/depth", data=WEIGHTS)
    kind = root.create_group("obs/kind", attributes={"encoding-type": "categorical"})
    kind.create_array("codes", data=(TRUTH - 1).astype(np.int8))
    kind.create_array("categories", shape=2, dtype=str)[:] = ["B", "T"]
    kinds = np.array([None, "B", "T"])[TRUTH].tolist()

    data = dc.open_data(tmp_path / "cells.zarr", component="obsm/X_pca")
    assert_array_equal(read(data).values, X)
    found = all_rows(data.rows("depth", y="kind", z=tmp_path / "cells.zarr/obs/kind"))
    assert found.extras["y"].tolist() == found.extras["z"].tolist() == kinds
    assert_array_equal(found.weights, WEIGHTS)
    dc.export(TRUTH, tmp_path / "t.parquet", data=tmp_path / "cells.zarr", keep=["_index", "kind"])
    table = pq.read_table(tmp_path / "t.parquet").to_pydict()
    assert (table["_index"][7], table["kind"]) == ("cell7", kinds)
    with pytest.raises(TypeError, match=r"sparse.*obsm/X_pca"):
        dc.open_data(tmp_path / "cells.zarr", component="X")
    with pytest.raises(ValueError, match=r"sparse.*obsm/X_pca"):
        dc.KMeans(3).fit(tmp_path / "cells.zarr")


def test_sparse_input_is_refused():
    for source in (scipy.sparse.csr_array(X), FRAME.astype(pd.SparseDtype(float))):
        with pytest.raises(TypeError, match="sparse input is not supported"):
            dc.open_data(source)
