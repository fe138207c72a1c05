"""What swapping a row for a medoid would change, for all the medoids in one sweep (Schubert and Rousseeuw 2021)."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner, summing_inner


class Service(NamedTuple):
    """For each row that the medoids serve: its weight, its nearest medoid, and the distances to that and the next."""

    weights: np.ndarray
    labels: np.ndarray
    nearest: np.ndarray
    second: np.ndarray
    runners_up: np.ndarray


@summing_inner
def _changes(distances: np.ndarray, service: Service, losses: np.ndarray, changes: np.ndarray) -> None:
    """Fill `changes` with the cost of putting a row, at these `distances` from the served, in each medoid's place."""
    weights, labels, nearest, second, _ = service
    gain = 0.0
    for row in range(len(distances)):
        distance, near, far = distances[row], nearest[row], second[row]
        step = (distance if distance < far else far) - near
        gain += weights[row] * (step if step < 0 else 0.0)
        losses[row] = weights[row] * (step if step > 0 else 0.0)
    for medoid in range(len(changes)):
        changes[medoid] = gain
    for row in range(len(distances)):
        changes[np.uint32(labels[row])] += losses[row]


@inner
def _scan(
    distances: np.ndarray,
    service: Service,
    enough: float,
    losses: np.ndarray,
    changes: np.ndarray,
    best: np.ndarray,
    leavers: np.ndarray,
) -> int:
    for candidate in range(len(distances)):
        _changes(distances[candidate], service, losses, changes)
        leaver = 0
        for medoid in range(len(changes)):
            if changes[medoid] < changes[leaver]:
                leaver = medoid
        best[candidate], leavers[candidate] = changes[leaver], leaver
        if changes[leaver] < enough:
            return candidate + 1
    return len(distances)


def best_swaps(
    distances: np.ndarray, service: Service, k: int, enough: float = -np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """For each candidate, a row of `distances`: the least change in cost, and the medoid that would leave.

    The results end with the first change below `enough`.
    """
    best, leavers = np.empty(len(distances)), np.empty(len(distances), np.int32)
    count = _scan(distances, service, enough, np.empty(distances.shape[1]), np.empty(k), best, leavers)
    return best[:count], leavers[:count]


@inner
def _offer(distances: np.ndarray, rows: np.ndarray, medoid: int, service: Service) -> None:
    _, labels, nearest, second, runners_up = service
    for place in range(len(rows)):
        row, distance = rows[place], distances[place]
        if distance < nearest[row]:
            second[row], runners_up[row] = nearest[row], labels[row]
            nearest[row], labels[row] = distance, medoid
        elif distance < second[row]:
            second[row], runners_up[row] = distance, medoid


@inner
def offer(distances: np.ndarray, rows: np.ndarray, first: int, service: Service) -> None:
    """Let `rows` take any nearer medoids among those from `first` on, each of which has a row of `distances`."""
    for place in range(len(distances)):
        _offer(distances[place], rows, first + place, service)
