"""Plots. Each returns Matplotlib axes."""

from daskcluster.plot.density import decision_graph, k_distances
from daskcluster.plot.pictures import cluster_colors, clusters
from daskcluster.plot.selection import choose_k
from daskcluster.plot.spectrum import eigenvalues
from daskcluster.plot.trees import dendrogram

__all__ = ["choose_k", "cluster_colors", "clusters", "decision_graph", "dendrogram", "eigenvalues", "k_distances"]
