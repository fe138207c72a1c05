"""Clustering for larger-than-memory zarr data, on Dask, with scikit-learn's API."""

import importlib
from typing import Any

__version__ = "0.2.0"

# Names load on first use, so that the command starts quickly.
_NAMES = {
    "engine.blocks": ("MISSING", "NOISE"),
    "engine.progress": ("show_progress",),
    "storage.data": ("Data", "open_data"),
    "storage.publishing": ("check_output",),
    "storage.results": ("write_labels",),
    "storage.converting": ("convert",),
    "storage.exporting": ("export",),
    "base": ("load",),
    "centroid.kmeans": ("KMeans",),
    "centroid.minibatch": ("MiniBatchKMeans",),
    "centroid.kmedians": ("KMedians",),
    "centroid.kmedoids": ("KMedoids",),
    "centroid.mixture": ("GaussianMixture",),
    "density.dbscan": ("DBSCAN",),
    "density.eps": ("choose_eps", "k_distances"),
    "density.peaks": ("DensityPeaks",),
    "affinity.spectral": ("SpectralClustering",),
    "affinity.propagation": ("LabelPropagation", "LabelSpreading"),
    "hierarchy.agglomerative": ("AgglomerativeClustering",),
    "hierarchy.divisive": ("DivisiveClustering",),
    "hierarchy.bisecting": ("BisectingKMeans",),
    "selection": ("choose_k",),
    "summary": ("cluster_sizes", "one_hot", "summarize"),
}
_SUBMODULES = ("datasets", "metrics", "plot")

_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}
__all__ = [*_MODULE_OF, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _MODULE_OF:
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
