"""A radix sort. NumPy's sort of int64 is several times slower on some processors, AMD's Zen 4 among them."""

import numpy as np

from daskcluster.kernels.jit import inner

_WIDEST = 11  # bits of a digit, whose counts fit the first-level cache


def sorted_by_bits(keys: np.ndarray, low: int, high: int) -> np.ndarray:
    """Int64 `keys` in the stable order of their bits from `low` up to `high`. It overwrites `keys`."""
    rounds, spare = -(-(high - low) // _WIDEST), np.empty_like(keys)
    width = -(-(high - low) // max(rounds, 1))
    for digit in range(rounds):
        _deal(keys, low + digit * width, np.zeros(2**width, np.uint64), spare)
        keys, spare = spare, keys
    return keys


@inner
def _deal(keys: np.ndarray, shift: int, places: np.ndarray, dealt: np.ndarray) -> None:
    last, one, total = len(places) - 1, np.uint64(1), np.uint64(0)
    for key in keys:
        places[np.uint64(key >> shift & last)] += one
    for digit in range(len(places)):
        places[digit], total = total, total + places[digit]
    for key in keys:
        at = np.uint64(key >> shift & last)
        dealt[places[at]] = key
        places[at] += one
