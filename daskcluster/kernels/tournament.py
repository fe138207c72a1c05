"""A priority queue over a fixed set of entrants, whose keys may rise or fall."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner


class Tournament(NamedTuple):
    keys: np.ndarray  # (n,): infinity for an entrant that is out
    winners: np.ndarray  # (2n,): match `i` is between the winners of `2i` and `2i + 1`; the entrants start at `n`


def new_tournament(n: int) -> Tournament:
    winners = np.full(2 * n, 0, np.int64)
    winners[n:] = np.arange(n)
    return Tournament(np.full(n, np.inf), winners)


@inner
def enter(queue: Tournament, entrant: int, key: float) -> None:
    """Set a key. Once every entrant has one, `winners[1]` has the least, and among equals the lowest number."""
    keys, winners = queue
    keys[entrant] = key
    match = (len(keys) + entrant) // 2
    while match:
        a, b = winners[2 * match], winners[2 * match + 1]
        winners[match] = b if keys[b] < keys[a] or (keys[b] == keys[a] and b < a) else a
        match //= 2
