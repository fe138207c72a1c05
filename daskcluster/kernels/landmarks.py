"""Each row's ties to its few nearest landmarks."""

import numpy as np

from daskcluster.kernels.few_nearest import few_nearest
from daskcluster.kernels.jit import inner
from daskcluster.kernels.nearest import Centers

WHOLE = 2**15
"""What a row's ties add up to, but for rounding. They are integers, so that no order of summing changes a sum."""
_WEAKEST = 0.01


@inner
def _weigh(indices: np.ndarray, squared: np.ndarray, lone: np.ndarray, gamma: float, ties: np.ndarray) -> None:
    last = squared.shape[1] - 1
    for row in range(len(ties)):
        least, edge = squared[row, 0], squared[row, last]
        # A row that alone makes a landmark is no nearer to it than to the next, or it would be tied to itself only.
        if last and lone[indices[row, 0]] and least <= 1e-12 * squared[row, 1]:
            least = squared[row, 1]
        total = 0.0
        for place in range(ties.shape[1]):
            excess = max(squared[row, place] - least, 0.0)
            if not least < edge < np.inf:
                weight = 1.0 if place == 0 or squared[row, place] <= least < np.inf else 0.0
            elif gamma:
                weight = np.exp(-gamma * excess)
            else:
                weight = 1 - excess / (edge - least)
                weight = weight if weight >= _WEAKEST else 0.0
            squared[row, place] = weight
            total += weight
        for place in range(ties.shape[1]):
            ties[row, place] = np.int64(squared[row, place] * (WHOLE / total) + 0.5)


def tie(
    values: np.ndarray, landmarks: Centers, lone: np.ndarray, count: int, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `count` nearest landmarks and the next, and the int64 weights of its ties to the former.

    A weight falls in line with the squared distance, to zero at the next landmark (Nie et al. 2016), and one under
    a hundredth of the row's strongest is cut. With a `gamma` above zero, weights are Gaussian instead.
    """
    indices, squared = few_nearest(values, landmarks, min(count + 1, len(lone)))
    ties = np.empty((len(values), min(count, len(lone))), np.int64)
    _weigh(indices, squared, lone, gamma, ties)
    return indices, ties
