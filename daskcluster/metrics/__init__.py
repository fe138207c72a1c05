"""Distances and scores, under scikit-learn's names, for data of any size."""

from daskcluster.metrics.agreement import (
    adjusted_mutual_info_score,
    adjusted_rand_score,
    compare,
    completeness_score,
    fowlkes_mallows_score,
    homogeneity_completeness_v_measure,
    homogeneity_score,
    mutual_info_score,
    normalized_mutual_info_score,
    rand_score,
    v_measure_score,
)
from daskcluster.metrics.contingency import contingency_matrix
from daskcluster.metrics.dispersion import calinski_harabasz_score, davies_bouldin_score
from daskcluster.metrics.pairwise import (
    cosine_similarity,
    gaussian_similarity,
    jaccard_similarity,
    pairwise_distances,
    pairwise_distances_argmin,
    pairwise_distances_argmin_min,
    pearson_similarity,
    rbf_kernel,
)
from daskcluster.metrics.silhouette import silhouette_estimate, silhouette_samples, silhouette_score

__all__ = [
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "compare",
    "completeness_score",
    "contingency_matrix",
    "cosine_similarity",
    "davies_bouldin_score",
    "fowlkes_mallows_score",
    "gaussian_similarity",
    "homogeneity_completeness_v_measure",
    "homogeneity_score",
    "jaccard_similarity",
    "mutual_info_score",
    "normalized_mutual_info_score",
    "pairwise_distances",
    "pairwise_distances_argmin",
    "pairwise_distances_argmin_min",
    "pearson_similarity",
    "rand_score",
    "rbf_kernel",
    "silhouette_estimate",
    "silhouette_samples",
    "silhouette_score",
    "v_measure_score",
]
