"""The mutual information that two random labellings with given cluster sizes have on average."""

import numpy as np

from daskcluster.kernels.jit import inner

_NEGLIGIBLE = 1e-18


@inner
def _expected_term(a: float, b: float, n: float) -> float:
    """The mean of `overlap * log(overlap / mean overlap)` for clusters of `a` and `b` among `n` rows.

    The overlap is hypergeometric. Its chances are walked outward from the mode by their ratios, and scaled by their
    own sum, so that no factorial of `n` costs precision.
    """
    mean, rest = a * b / n, n - a - b
    mode = min(max(np.floor((a + 1) * (b + 1) / (n + 2)), -rest), min(a, b))
    mass = total = 0.0
    overlap, chance = mode, 1.0
    while chance > _NEGLIGIBLE * min(mean, 1.0):
        mass += chance
        total += chance * _excess(overlap, mean)
        chance *= (a - overlap) * (b - overlap) / ((overlap + 1) * (rest + overlap + 1))
        overlap += 1
    overlap, chance = mode, 1.0
    while True:
        chance *= overlap * (rest + overlap) / ((a - overlap + 1) * (b - overlap + 1))
        overlap -= 1
        if not chance > _NEGLIGIBLE:
            return total / mass
        mass += chance
        total += chance * _excess(overlap, mean)


@inner
def _excess(overlap: float, mean: float) -> float:
    """Taking off `overlap - mean`, whose average is zero, leaves no negative term to cancel."""
    return overlap * np.log(overlap / mean) - (overlap - mean) if overlap > 0 else mean


@inner
def expected_information(sizes: np.ndarray, repeats: np.ndarray, others: np.ndarray, times: np.ndarray) -> float:
    """The share, in nats, of `repeats` clusters of each of `sizes`, against a whole labelling given likewise."""
    n = total = 0.0
    for other in range(len(others)):
        n += others[other] * times[other]
    for size in range(len(sizes)):
        part = 0.0
        for other in range(len(others)):
            part += times[other] * _expected_term(np.float64(sizes[size]), np.float64(others[other]), n)
        total += repeats[size] * part
    return total / n
