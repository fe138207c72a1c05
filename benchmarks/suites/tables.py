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
from benchmarks.harness import SETTINGS, benchmark, blobs, scaled, timed, watch

WIDTH, CLUSTERS, SIDE = 16, 32, 512


def read_zarr(path):
    """With zarr alone, a row of chunks at a time on every core."""
    array = zarr.open_array(path)
    axis = array.ndim - 2
    step = array.chunks[axis]
    spans = [(slice(None),) * axis + (slice(start, start + step),) for start in range(0, array.shape[axis], step)]
    with ThreadPoolExecutor(dask.system.CPU_COUNT) as pool:
        return sum(pool.map(lambda span: array[span].size, spans))


def read_parquet(path):
    """With pyarrow alone, a row group at a time on every core."""
    with ThreadPoolExecutor(dask.system.CPU_COUNT) as pool:
        groups = range(pq.read_metadata(path).num_row_groups)
        return sum(pool.map(lambda n: len(pq.ParquetFile(path).read_row_group(n, use_threads=False)), groups))


def layouts(X, folder):
    """Each as a name, a path, the options to open it with, and a function that only reads it."""
    zarr.create_array(folder / "matrix.zarr", data=X, chunks=(SIDE * SIDE, WIDTH), overwrite=True)
    yield "zarr matrix", folder / "matrix.zarr", {}, read_zarr
    cube = X.T.reshape(WIDTH, -1, SIDE)
    zarr.create_array(folder / "cube.zarr", data=cube, chunks=(1, SIDE, SIDE), overwrite=True)
    yield "cube, chunked per band", folder / "cube.zarr", {"feature_axis": 0}, read_zarr
    pq.write_table(as_table(X), folder / "columns.parquet", row_group_size=SIDE * SIDE)
    yield "Parquet, a column a feature", folder / "columns.parquet", {}, read_parquet
    lists = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(X.ravel(), WIDTH)})
    pq.write_table(lists, folder / "lists.parquet", row_group_size=SIDE * SIDE)
    yield "Parquet, a column of lists", folder / "lists.parquet", {}, read_parquet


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
        reading, _ = timed(lambda: read(path), most=3)  # noqa: B023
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
