"""The same numbers in other layouts: what each costs k-means beyond the time to read it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import zarr

import daskcluster as dc
from benchmarks.harness import SETTINGS, benchmark, blobs, reading_seconds, scaled, timed, watch

WIDTH, CLUSTERS, SIDE = 16, 32, 512


def parquet_seconds(path):
    """With pyarrow alone, a row group at a time on every core."""
    with ThreadPoolExecutor(dask.system.CPU_COUNT) as pool:
        groups = range(pq.read_metadata(path).num_row_groups)

        def read(group):
            return len(pq.ParquetFile(path).read_row_group(group, use_threads=False))

        return timed(lambda: sum(pool.map(read, groups)), most=3)[0]


def layouts(X, folder):
    """Each as a name, a path, the options to open it with, and a function that times only reading it."""
    zarr.create_array(folder / "matrix.zarr", data=X, chunks=(SIDE * SIDE, WIDTH), overwrite=True)
    yield "zarr matrix", folder / "matrix.zarr", {}, reading_seconds
    cube = X.T.reshape(WIDTH, -1, SIDE)
    zarr.create_array(folder / "cube.zarr", data=cube, chunks=(1, SIDE, SIDE), overwrite=True)
    yield "cube, chunked per band", folder / "cube.zarr", {"feature_axis": 0}, reading_seconds
    pq.write_table(as_table(X), folder / "columns.parquet", row_group_size=SIDE * SIDE)
    yield "Parquet, a column a feature", folder / "columns.parquet", {}, parquet_seconds
    lists = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(X.ravel(), WIDTH)})
    pq.write_table(lists, folder / "lists.parquet", row_group_size=SIDE * SIDE)
    yield "Parquet, a column of lists", folder / "lists.parquet", {}, parquet_seconds


def as_table(X):
    return pa.table(list(X.T), names=[f"x{n}" for n in range(X.shape[1])])


def rows_and_folder():
    folder = Path(SETTINGS["stores"]) / "tables"
    folder.mkdir(parents=True, exist_ok=True)
    return blobs(-(-scaled(8_000_000) // SIDE) * SIDE, WIDTH, CLUSTERS), folder


@benchmark
def tables_layouts():
    """The data fits the memory limit, so a fit reads it once."""
    X, folder = rows_and_folder()
    dc.KMeans(CLUSTERS, random_state=0).fit(X[:100_000])
    first = None
    for name, path, options, read in layouts(X, folder):
        reading = read(path)
        fitting, model = timed(lambda: dc.KMeans(CLUSTERS, random_state=0).fit(dc.open_data(path, **options)), most=3)  # noqa: B023
        first = first or (fitting - reading, model.inertia_)
        yield {
            "layout": f"{name}, {len(X):,} x {WIDTH}",
            "fit s": fitting,
            "reading alone s": reading,
            "after reading, against the matrix": (fitting - reading) / first[0],
            "inertia, against the matrix": f"{model.inertia_ / first[1]:.6f}",
        }


@benchmark
def tables_convert():
    X, folder = rows_and_folder()
    X = X[: len(X) // 2]
    pyarrow.csv.write_csv(as_table(X), folder / "source.csv")
    pq.write_table(as_table(X), folder / "source.parquet")
    np.save(folder / "source.npy", X)
    for source in sorted(folder.glob("source.*")):
        out = folder / "converted.zarr"
        run = watch("-m", "daskcluster", "convert", source, out, "--dtype", "float32", "--overwrite", "--json", "-q")
        yield {
            "source": f"{source.suffix}, {len(X):,} x {WIDTH}",
            "MB": source.stat().st_size / 1e6,
            "seconds": run.seconds,
            "peak MB": run.peak_mb,
            "same values": "yes" if np.array_equal(zarr.open_array(out / "features"), X) else "no",
        }
