"""Every method on the classic shapes, in one picture.

python examples/gallery.py --out gallery.png
python examples/gallery.py points.npy -k 5 --eps 0.1                # your own rows instead
"""

import argparse
import io

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import daskcluster as dc


def shapes(n):
    """Each with its number of clusters, and its true labels."""
    centers = [(-6, -5), (-1, 5), (6, -2)]
    blobs, truth = map(np.asarray, dc.datasets.make_blobs(n, centers=centers, random_state=0))
    spread = np.array(centers)[truth] + (blobs - np.array(centers)[truth]) * np.array([0.5, 2, 1])[truth, None]
    yield 2, *map(np.asarray, dc.datasets.make_rings(n, radii=(0.45, 1), noise=0.05, random_state=0))
    yield 2, *map(np.asarray, dc.datasets.make_moons(n, noise=0.05, random_state=0))
    yield 3, spread, truth
    stripes = np.array([(-2.5, 0), (0, 0), (2.5, 0)])[truth] + (blobs - np.array(centers)[truth]) @ [
        [1.3, 2],
        [0.2, -0.15],
    ]
    yield 3, stripes, truth
    yield 3, blobs, truth


def methods(k, eps):
    seeded = {"random_state": 0}
    return {
        "KMeans": dc.KMeans(k, **seeded),
        "MiniBatch\nKMeans": dc.MiniBatchKMeans(k, **seeded),
        "KMedians": dc.KMedians(k, **seeded),
        "KMedoids": dc.KMedoids(k, **seeded),
        "Gaussian\nMixture": dc.GaussianMixture(k, n_init=3, max_iter=500, tol=1e-5, **seeded),
        "DBSCAN": dc.DBSCAN(eps, min_samples=8),
        "Density\nPeaks": dc.DensityPeaks(k),
        "Spectral\nClustering": dc.SpectralClustering(k, **seeded),
        "Agglomerative\n(Ward)": dc.AgglomerativeClustering(k),
        "Agglomerative\n(single)": dc.AgglomerativeClustering(k, linkage="single"),
        "Divisive\nClustering": dc.DivisiveClustering(k),
        "Bisecting\nKMeans": dc.BisectingKMeans(k, **seeded),
    }


def labellings(k, X, truth, eps):
    data = dc.open_data(X, standardize=True)
    for name, model in methods(k, eps).items():
        yield name, model.fit_predict(data)
    if truth is not None:
        few = np.where(np.arange(len(truth)) % 50 == 0, truth, -1)
        yield "Propagation\n(2% labelled)", dc.LabelPropagation().fit(data, few).transduction_
        yield "Spreading\n(2% labelled)", dc.LabelSpreading().fit(data, few).transduction_


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", help="zarr, Parquet or .npy (default: the classic shapes)")
    parser.add_argument("-k", type=int, default=3, help="for your own rows")
    parser.add_argument("--eps", type=float, default=0.185, help="for DBSCAN, in standard deviations")
    parser.add_argument("--rows", type=int, default=1500, help="in each shape")
    parser.add_argument("--out", default="gallery.png")
    options = parser.parse_args(arguments)

    sets = [(options.k, options.data, None)] if options.data else list(shapes(options.rows))
    found = [dict(labellings(*given, options.eps)) for given in sets]
    size = (1.15 * len(found[0]), 1.15 * len(sets) + 0.4)
    figure, grid = plt.subplots(len(sets), len(found[0]), figsize=size, squeeze=False, layout="constrained")
    for number, (row, (_, X, _), results) in enumerate(zip(grid, sets, found, strict=True)):
        for ax, (name, labels) in zip(row, results.items(), strict=True):
            dc.plot.clusters(X, labels, kind="points", bins=56, legend=False, ax=ax)
            ax.set(xticks=[], yticks=[], xlabel="", ylabel="", aspect="auto")
            ax.set_title("" if number else name, fontsize=10)
            ax.spines[:].set_color("0.85")
    figure.savefig(drawn := io.BytesIO(), dpi=110)
    Image.open(drawn).convert("RGB").quantize(64).save(options.out, optimize=True)  # a palette keeps the file small
    print("wrote", options.out)


if __name__ == "__main__":
    main()
