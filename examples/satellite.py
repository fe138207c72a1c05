"""A class map of a satellite scene, and each class's mean spectrum.

python examples/satellite.py                                      # a made-up scene
python examples/satellite.py scene.zarr --feature-axis band --nodata 0 -k 8
python examples/satellite.py cube.npy --feature-axis 2
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.ndimage
import xarray as xr

import daskcluster as dc


def made_up_scene(path, side, n_covers):
    """Eight uint16 bands, chunked per band, with patches of cover and a corner of no-data."""
    rng = np.random.default_rng(0)
    cover = scipy.ndimage.zoom(rng.random((n_covers, 8, 8)), (1, side / 8, side / 8), order=3).argmax(axis=0)
    cube = rng.uniform(800, 4000, (8, n_covers))[:, cover] + rng.normal(0, 100, (8, side, side))
    cube[:, np.add.outer(range(side), range(side)) < side // 4] = 0
    coords = {"y": 4_500_000 - 30.0 * np.arange(side), "x": 500_000 + 30.0 * np.arange(side)}
    scene = xr.DataArray(cube.astype(np.uint16), coords, ("band", "y", "x"), "reflectance")
    scene.chunk(band=1, y=512, x=512).to_zarr(path, mode="w", zarr_format=2)
    return path


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", help="a zarr store or a .npy file (default: a made-up scene)")
    parser.add_argument("--component", help="the array to take from a group")
    parser.add_argument("--feature-axis", default="band", type=lambda a: int(a) if a.lstrip("-").isdigit() else a)
    parser.add_argument("--nodata", type=float)
    parser.add_argument("-k", type=int, default=6)
    parser.add_argument("--side", type=int, default=1000, help="of the made-up scene, in pixels")
    parser.add_argument("--out", type=Path, default="satellite-out", help="a folder")
    options = parser.parse_args(arguments)
    if options.data is None:
        options.data, options.nodata = made_up_scene(options.out / "made-up.zarr", options.side, options.k), 0

    reading = {"component": options.component, "feature_axis": options.feature_axis, "nodata": options.nodata}
    scene = dc.open_data(options.data, missing="skip", **reading)
    model = dc.KMeans(options.k, random_state=0).fit(scene)
    result = options.out / "classes.zarr"
    dc.write_labels(model.labels_, result, model=model, overwrite=True)  # with the scene's coordinates

    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
    dc.plot.clusters(None, result, ax=left)
    colors = dc.plot.cluster_colors(result)
    for label, color in colors.items():
        right.plot(model.cluster_centers_[label], color=color)
    right.set(title="Mean spectra", xlabel="band")
    figure.savefig(options.out / "classes.png", dpi=130)
    print(f"wrote {result} and classes.png beside it")


if __name__ == "__main__":
    main()
