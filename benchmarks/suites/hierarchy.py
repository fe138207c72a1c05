"""Hierarchies. Every sum of squares is recomputed here, in float64, from the labels."""

from functools import partial

import numpy as np
import sklearn.cluster
import zarr
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from benchmarks.harness import SETTINGS, benchmark, blobs, command, public, scaled, store, timed, usage


def scatter(X, labels):
    """The within-cluster sum of squares."""
    counts, total = np.maximum(np.bincount(labels), 1), 0.0
    for column in X.T:
        column = column.astype(np.float64)
        total += np.square(column - (np.bincount(labels, column) / counts)[labels]).sum()
    return total


def height_error(ours, theirs):
    return f"{np.abs(np.sort(ours) / np.sort(theirs) - 1).max():.0e}"


@benchmark
def hierarchy_exact():
    import fastcluster

    X = blobs(scaled(20_000), 10, 20, dtype=np.float64)
    for linkage in ("ward", "average", "complete"):
        model = dc.AgglomerativeClustering(20, linkage=linkage)
        model.fit(X[:100])
        ours, _ = timed(partial(model.fit, X), patience=4, most=3)
        routines = [fastcluster.linkage, fastcluster.linkage_vector][: 1 + (linkage == "ward")]
        theirs, Z = min((timed(partial(routine, X, linkage), most=2) for routine in routines), key=lambda run: run[0])
        yield {
            "linkage": linkage,
            "rows": len(X),
            "ours s": ours,
            "fastcluster s": theirs,
            "ratio": theirs / ours,
            "largest relative difference in a height": height_error(model.distances_, Z[:, 2]),
        }


@benchmark
def hierarchy_single():
    import genieclust

    X = blobs(scaled(1_000_000), 2, 20, dtype=np.float64)
    model = dc.AgglomerativeClustering(20, linkage="single")
    model.fit(X[:20_000])
    ours, _ = timed(partial(model.fit, X), patience=4, most=3)
    # A Gini threshold of one is single linkage. A new estimator has no spanning tree to reuse.
    theirs, peer = timed(lambda: genieclust.Genie(20, gini_threshold=1.0).fit(X), patience=4, most=3)
    agreement = adjusted_rand_score(peer.labels_, model.labels_)
    yield {"rows": len(X), "ours s": ours, "genieclust s": theirs, "ratio": theirs / ours, "ARI": agreement}


@benchmark
def hierarchy_summaries():
    X = public("birch1")["X"].astype(np.float64)[:: round(1 / min(SETTINGS["scale"], 1))]
    exact = dc.AgglomerativeClustering(100, max_leaves=len(X))
    exact.fit(X[:200])
    seconds, _ = timed(partial(exact.fit, X), most=1)
    for seed in range(3):
        model = dc.AgglomerativeClustering(100, max_leaves=len(X) // 5, random_state=seed)
        ours, _ = timed(partial(model.fit, X), most=2)
        excess = f"{scatter(X, model.labels_) / scatter(X, exact.labels_) - 1:+.2%}"
        yield {"seed": seed, "summarised s": ours, "exact Ward s": seconds, "sum of squares above exact": excess}


@benchmark
def hierarchy_store():
    X, truth = dc.datasets.make_blobs(scaled(50_000_000), 16, centers=16, random_state=1)
    path = store("blobs-50M-16", lambda: X)
    run = command("agglomerative", path, "-k", 16, "--memory-limit", "1GB")
    first = slice(min(len(X), 1_000_000))
    labels = zarr.open_array(SETTINGS["stores"] / "result.zarr" / "labels", mode="r")[first]
    agreement = adjusted_rand_score(truth[first].compute(), labels)
    yield {"rows": len(X), **usage(run, path), "ARI of the first million": agreement}


@benchmark
def hierarchy_bisecting():
    for name, spread, seeds in (("separated", 1, range(5)), ("overlapping", 8, range(1))):
        X = blobs(scaled(2_000_000), 32, 64, spread=spread)
        dc.BisectingKMeans(4).fit(X[:50_000])
        means = []
        for kind in (dc.BisectingKMeans, sklearn.cluster.BisectingKMeans):
            runs = [timed(partial(kind(64, random_state=seed).fit, X), most=1) for seed in seeds]
            means.append(np.mean([(seconds, scatter(X, model.labels_)) for seconds, model in runs], axis=0).tolist())
        (ours, our_inertia), (theirs, their_inertia) = means
        yield {
            "clusters": name,
            "seeds averaged": len(seeds),
            "ours s": ours,
            "scikit-learn s": theirs,
            "ratio": theirs / ours,
            "inertia, ours / scikit-learn": f"{our_inertia / their_inertia:.4f}",
        }
