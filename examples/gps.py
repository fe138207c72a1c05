"""Exact DBSCAN on latitudes and longitudes: a table of the clusters, labels beside your ids, and a picture.

python examples/gps.py                                            # made-up positions in a CSV file
python examples/gps.py pings.csv --columns lat lon --keep id --km 0.2 --min-samples 20
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import daskcluster as dc


def made_up_positions(path, n_rows):
    """Twelve towns, and a twentieth of the rows scattered between them."""
    rng = np.random.default_rng(0)
    box = (44, -1), (50, 8)
    places = rng.uniform(*box, (12, 2))[rng.integers(12, size=n_rows)] + rng.normal(0, 0.06, (n_rows, 2))
    places[: n_rows // 20] = rng.uniform(*box, (n_rows // 20, 2))
    pd.DataFrame(places.round(6), columns=["latitude", "longitude"]).to_csv(path, index_label="id")
    return path


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", help="CSV, Parquet or zarr (default: made-up positions)")
    parser.add_argument("--columns", nargs=2, default=["latitude", "longitude"], help="in this order, in degrees")
    parser.add_argument("--keep", nargs="*", default=[], help="columns to export beside the labels")
    parser.add_argument("--km", type=float, default=4, help="how near a neighbour is")
    parser.add_argument("--min-samples", type=int, default=20)
    parser.add_argument("--rows", type=int, default=200_000, help="how many to make up")
    parser.add_argument("--out", type=Path, default="gps-out", help="a folder")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    if options.data is None:
        options.data, options.keep = made_up_positions(options.out / "made-up.csv", options.rows), ["id"]

    source = options.data
    if str(source).endswith((".csv", ".tsv", ".gz")):
        source = options.out / "points.zarr"
        dc.convert(options.data, source, columns=options.columns, keep=options.keep, overwrite=True)
    points = dc.open_data(source, columns=options.columns, missing="skip")
    model = dc.DBSCAN(options.km, min_samples=options.min_samples, metric="haversine_km").fit(points)
    result = options.out / "places.zarr"
    dc.write_labels(model.labels_, result, model=model, overwrite=True)

    table = dc.summarize(points, result, spherical="degrees").drop(index=dc.NOISE, errors="ignore")
    print(table.nlargest(10, "count")[["count", *(f"{name}_mean" for name in options.columns), "radius_km"]])
    dc.export(result, options.out / "labels.parquet", data=source, keep=options.keep + options.columns, overwrite=True)
    figure, ax = plt.subplots(figsize=(11, 5.5), layout="constrained")
    dc.plot.clusters(points, result, ax=ax)
    figure.savefig(options.out / "places.png", dpi=150, bbox_inches="tight")
    print(f"wrote {result}, and labels.parquet and places.png beside it")


if __name__ == "__main__":
    main()
