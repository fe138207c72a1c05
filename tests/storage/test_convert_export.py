import csv
import datetime
import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.engine.samples import all_rows
from daskcluster.storage.from_csv import CsvTable, Dialect
from daskcluster.storage.location import Location
from tests.support import blobs, memory_limit, peak_bytes, refusal, run

X, TRUTH = blobs()
CLEAN = 'id,x,y,land\n007,1.5,-2.25,NA\n8,3e2,4,"a b"\n9,0.1,6.5,\n'
VALUES = [[1.5, -2.25], [300, 4], [0.1, 6.5]]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore:.*Zarr (format|V)")


@pytest.fixture
def convert(tmp_path):
    def convert_text(text, name="t.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        summary = dc.convert(tmp_path / name, tmp_path / "t.zarr", overwrite=True, **options)
        return zarr.open_array(tmp_path / "t.zarr" / "features")[:].tolist(), summary

    return convert_text


def lines(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        ("\n" + CLEAN.replace("\n", "\n\n") + ",,,\n", {}),
        (CLEAN.replace("\n8", "\n  \n8"), {}),
        ("Survey, of 2024\n\n" + CLEAN, {}),
        ("Survey,,,\n,,,\n" + CLEAN, {}),
        ("a,b,c,d\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (CLEAN.replace(",", " "), {"delimiter": " "}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "t.csv.gz"}),
        (CLEAN, {"name": "it's [1]*.csv"}),
    ],
)
def test_every_spelling_gives_the_same_table(convert, tmp_path, text, options):
    (tmp_path / "it's 1.csv").write_text("x,y\n0,0\n")
    values, summary = convert(text, keep=["id", "land"], **options)
    assert (values, summary["features"]) == (VALUES, ["x", "y"])
    dc.export([0, 1, 0], tmp_path / "out.parquet", data=tmp_path / "t.zarr", keep=["id", "land"])
    table = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (table["id"], table["land"]) == (["007", "8", "9"], ["NA", "a b", ""])


def test_what_is_left_out_or_missing_is_reported(convert):
    values, summary = convert("Survey\n,x,y\n0,1,NA\n,,\n1,TRUE, 2 \n")
    assert_array_equal(values, [[1, np.nan], [1, 2]])
    assert summary["titles_left_out"] == ["Survey"]
    assert (summary["blank_rows_left_out"], summary["rows_with_missing_values"]) == (1, 1)


def test_a_first_row_of_numbers(convert):
    assert convert("1.5,2\n3,4\n")[0] == [[1.5, 2], [3, 4]]
    assert convert("0,1\n3,4\n", header=True)[0] == [[3, 4]]
    assert convert("a,2\nb,4\n", header=False, columns=["column1"])[0] == [[2], [4]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {}, r"'land' .* 'a b' in data row 2, .*--columns.*--keep"),
        ("x;y\n1;2\n3;4,5\n", {}, r"'y' .* '4,5' in data row 2, .*--decimal ,"),
        ("x;y\n1.234;2,5\n", {"decimal": ","}, "'1.234' .* thousands"),
        ("x,y,z\n1,2,3\n4,5\n6,7,8\n", {}, "row 2 .* has 2 cells"),
        ("x,y\n" + "1,2\n" * 30_000 + "1,2,3\n", {}, "row 30,001 .* has 3 cells"),
        ("x,y\n1,2\n3,4\n5,6,7\n8,9,10\n11,12,13\n", {}, "names or data"),
        ("0,1\n3,4\n", {}, "--header or --no-header"),
        ("x,x\n1,2\n", {}, "two columns named 'x'"),
        ("x,y\n", {}, "no rows"),
        ("", {}, "no rows"),
        ("x,y\n1,1e9\n", {"dtype": "float16"}, "too large for float16"),
        (CLEAN, {"columns": ["x); drop table t; --"]}, "no column"),
    ],
    ids=range(12),
)
def test_what_cannot_be_read_rightly_is_named(convert, tmp_path, text, options, message):
    with pytest.raises(ValueError, match=message):
        convert(text, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_duckdb_never_fetches_an_extension(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN)
    with CsvTable(Location.of(tmp_path / "t.csv"), Dialect())._connection() as duck:
        settings = duck.sql("select value from duckdb_settings() where name like 'auto%known_extensions'").fetchall()
    assert settings == [("false",), ("false",)]


@settings(max_examples=10)
@given(st.lists(st.text("a0,;\"'= \né", max_size=5).map(str.strip), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_kept_text_comes_back_verbatim(tmp_path, texts, delimiter):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, lineterminator="\n").writerows([("x", "../t"), *enumerate(texts)])
    (tmp_path / "t.csv").write_text(buffer.getvalue(), "utf-8")
    dc.convert(tmp_path / "t.csv", tmp_path / "t.zarr", keep=["../t"], delimiter=delimiter, overwrite=True)
    for data, dialect in (("t.csv", {"delimiter": delimiter}), ("t.zarr", {})):
        options = {"data": tmp_path / data, "keep": ["../t"], "verbatim": True, "overwrite": True, **dialect}
        dc.export([0] * len(texts), tmp_path / "out.csv", **options)
        assert [line[1] for line in lines(tmp_path / "out.csv")[1:]] == texts


def test_a_formula_stays_text_in_csv_unless_asked(tmp_path):
    texts = ["=1+1", "@a", " +b", "-c", "-1.5", "+33", "a=b", None]
    pq.write_table(pa.table({"=t": texts, "n": [-1] * 8}), tmp_path / "t.parquet")
    options = {"data": tmp_path / "t.parquet", "keep": ["=t", "n"]}
    assert dc.export([-1] * 8, tmp_path / "safe.csv", **options)["cells_given_an_apostrophe"] == 4
    found = lines(tmp_path / "safe.csv")
    assert [line[1] for line in found] == ["'=t", "'=1+1", "'@a", "' +b", "'-c", "-1.5", "+33", "a=b", ""]
    assert found[1][2:] == ["-1", "-1"]
    dc.export([-1] * 8, tmp_path / "out.parquet", **options)
    assert pq.read_table(tmp_path / "out.parquet")["=t"].to_pylist() == texts


def test_from_csv_to_a_table_of_labels(tmp_path, capsys):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(
        id=np.arange(600) + 2**55, w=np.arange(600) % 3 / 2, labels="x"
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    data, result = tmp_path / "t.zarr", tmp_path / "r.zarr"
    assert run(capsys, "convert", tmp_path / "t.csv", data, "--keep", "id,w,labels")["rows"] == 600
    assert run(capsys, "kmeans", data, "-k", 3, "--weights", "w", "--out", result)["features"] == list("abcd")
    run(capsys, "export", result, tmp_path / "out.parquet", "--data", data, "--keep", "id,labels,b")
    labels = dc.KMeans(3, random_state=0).fit_predict(X, sample_weight=frame.w)
    expected = frame[["id", "labels", "b"]].assign(labels_=labels).reset_index(names="row")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), expected)
    assert_array_equal(xr.open_zarr(data).features, X)


def test_parquet_columns_keep_their_types_and_nulls(tmp_path):
    when = datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)
    own = pa.table({"id": [2**60 + 1, None, 3], "t": [when] * 3, "s": pa.array(["", None, "NA"]).dictionary_encode()})
    pq.write_table(own.append_column("v", pa.array(VALUES)), tmp_path / "t.parquet", row_group_size=2)
    dc.export([1, 0, 1], tmp_path / "a.parquet", data=tmp_path / "t.parquet", keep=own.column_names)
    found = pq.read_table(tmp_path / "a.parquet").select(own.column_names)
    assert (found.schema.types, found.to_pydict()) == (own.schema.types, own.to_pydict())
    dc.convert(tmp_path / "t.parquet", tmp_path / "t.zarr", keep=own.column_names)
    assert all_rows(dc.open_data(tmp_path / "t.zarr", columns="v").rows()).values.tolist() == VALUES
    dc.export([1, 0, 1], tmp_path / "b.parquet", data=tmp_path / "t.zarr", keep=["id", "s"])
    assert pq.read_table(tmp_path / "b.parquet").select(["id", "s"]).to_pydict() == own.select(["id", "s"]).to_pydict()


def test_a_npy_cube_keeps_its_shape(tmp_path):
    np.save(tmp_path / "cube.npy", X.T.reshape(4, 20, 30))
    with memory_limit("20kB"):
        assert dc.convert(tmp_path / "cube.npy", tmp_path / "t.zarr", feature_axis=0)["chunks"] == [3, 30, 4]
    data = dc.open_data(tmp_path / "t.zarr")
    assert data.shape == (20, 30)
    assert_array_equal(all_rows(data.rows()).values, X)


def test_a_map_is_exported_with_its_coordinates(tmp_path):
    coords = {"y": [60.0, 30.0], "x": [1, 2, 3], "height": (("y", "x"), [[1, 2, 3], [4, 5, 6]])}
    labels = xr.DataArray([[0, 1, -2], [1, 1, 0]], coords, ("y", "x"), "labels")
    dc.write_labels(labels, tmp_path / "r.zarr")
    with memory_limit("1kB"):
        dc.export(tmp_path / "r.zarr", tmp_path / "out.csv", data=tmp_path / "r.zarr", keep=["height"])
    expected = labels.to_dataframe().reset_index().reset_index(names="row")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected, check_dtype=False)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.npy"])
def test_order_and_memory_over_many_chunks(tmp_path, name):
    values = np.arange(1_600_000.0).reshape(-1, 4)
    table = pa.table(list(values.T), names=list("abcd"))
    {"t.csv": pyarrow.csv.write_csv, "t.parquet": pq.write_table}.get(name, lambda _, path: np.save(path, values))(
        table, tmp_path / name
    )
    with memory_limit("4MB"):
        assert peak_bytes(lambda: dc.convert(tmp_path / name, tmp_path / "t.zarr")) < values.nbytes / 2
        assert_array_equal(zarr.open_array(tmp_path / "t.zarr" / "features"), values)
        if name != "t.npy":
            dc.export(np.arange(400_000), tmp_path / "out.parquet", data=tmp_path / name, keep=["a"])
            found = pd.read_parquet(tmp_path / "out.parquet")
            assert_array_equal(found.a.astype(float), found.labels * 4)


def test_nothing_is_lost(tmp_path, capsys):
    source, data, result = tmp_path / "t.csv", tmp_path / "t.zarr", tmp_path / "r.zarr"
    source.write_text(CLEAN)
    dc.write_labels([0, 1, 0], result)
    pd.DataFrame({"row": [0], "labels": [1]}).to_parquet(tmp_path / "mine.parquet")
    run(capsys, "convert", source, data, "--columns", "x,y")
    for name in ("out.csv", "out.parquet"):
        run(capsys, "export", result, tmp_path / name)
        run(capsys, "export", result, tmp_path / name, "--overwrite")
    (tmp_path / "short.csv").write_text("id\na\nb\n")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for arguments, message in [
        (["convert", source, data, "--columns", "x"], "--overwrite"),
        (["convert", source, data, "--overwrite"], "not a number"),
        (["convert", source, source, "--overwrite"], "change the input"),
        (["convert", source, result, "--columns", "x", "--overwrite"], "will not be replaced"),
        (["kmeans", tmp_path / "mine.parquet", "-k", 1, "--out", data, "--overwrite"], "will not be replaced"),
        (["export", result, tmp_path / "out.csv"], "--overwrite"),
        (["export", result, source, "--overwrite"], "will not be replaced"),
        (["export", result, tmp_path / "mine.parquet", "--overwrite"], "will not be replaced"),
        (["export", result, data / "t.csv", "--data", data, "--keep", "x"], "change the input"),
        (
            ["export", result, tmp_path / "out.csv", "--data", tmp_path / "short.csv", "--keep", "id", "--overwrite"],
            "2 rows",
        ),
        (["export", result, tmp_path / "new.csv", "--keep", "id"], "--data"),
    ]:
        assert message in refusal(capsys, *arguments)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
