"""Cosine k-means on embeddings, and the most typical rows of each cluster.

python examples/embeddings.py                                     # made-up float16 embeddings in Parquet
python examples/embeddings.py documents/ --column embedding --keep id -k 1000
python examples/embeddings.py vectors.zarr -k 1000
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daskcluster as dc


def made_up_embeddings(path, n_rows, n_topics):
    vectors, _ = dc.datasets.make_blobs(n_rows, 96, centers=n_topics, cluster_std=4, random_state=0, dtype=np.float16)
    schema = pa.schema({"id": pa.string(), "embedding": pa.list_(pa.float16(), 96)})
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, n_rows, 50_000):
            part = vectors[start : start + 50_000].compute()
            ids = [f"doc-{start + n}" for n in range(len(part))]
            writer.write_table(pa.table([ids, pa.FixedSizeListArray.from_arrays(part.ravel(), 96)], schema=schema))
    return path


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", help="Parquet, zarr or .npy (default: made-up embeddings)")
    parser.add_argument("--column", help="a table's column of embeddings")
    parser.add_argument("--keep", nargs="*", default=[], help="columns to export beside the labels")
    parser.add_argument("-k", type=int, default=50)
    parser.add_argument("--rows", type=int, default=500_000, help="how many to make up")
    parser.add_argument("--out", type=Path, default="embeddings-out", help="a folder")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    if options.data is None:
        options.data = made_up_embeddings(options.out / "made-up.parquet", options.rows, options.k)
        options.column, options.keep = "embedding", ["id"]

    data = dc.open_data(options.data, columns=options.column)
    model = dc.KMeans(options.k, metric="cosine", random_state=0).fit(data)
    result, table = options.out / "topics.zarr", options.out / "topics.parquet"
    dc.write_labels(model.labels_, result, model=model, overwrite=True)
    dc.export(result, table, data=options.data if options.keep else None, keep=options.keep, overwrite=True)

    sizes, typical = dc.cluster_sizes(result), model.nearest_rows(data, 3)
    for label in sorted(sizes, key=sizes.get, reverse=True)[:10]:
        rows = pq.read_table(table, filters=[("row", "in", typical[label].tolist())])
        names = rows[options.keep[0] if options.keep else "row"].to_pylist()
        print(f"cluster {label}: {sizes[label]:,} rows, such as {names}")
    print(f"wrote {result} and {table}")


if __name__ == "__main__":
    main()
