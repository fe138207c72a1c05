"""Putting a run of keys partly in order, with `order` moved alongside."""

import numpy as np

from daskcluster.kernels.jit import inner


@inner
def select(keys: np.ndarray, order: np.ndarray, first: int, last: int, middle: int) -> None:
    """No key before `middle` ends above any key from it on."""
    state = 1
    while last - first > 1:
        state = state * 48271 % 2147483647  # so that no order of the rows is slow
        a, b, c = keys[first + state % (last - first)], keys[(first + last) // 2], keys[last - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        cut = move_below(keys, order, first, last, pivot)
        if cut == first:  # the pivot is the least key, so set its equals aside
            cut = move_below(keys, order, first, last, np.nextafter(pivot, np.inf))
            if middle <= cut or cut == first:  # only a pivot of infinity or NaN sets nothing aside
                return
        if middle == cut:
            return
        first, last = (first, cut) if middle < cut else (cut, last)


@inner
def move_below(keys: np.ndarray, order: np.ndarray, first: int, last: int, pivot: float) -> int:
    """Lomuto's partition without a branch, which random keys would mispredict half the time."""
    cut = np.uint64(first)
    for place in range(np.uint64(first), np.uint64(last)):
        key, row = keys[place], order[place]
        keys[place], order[place] = keys[cut], order[cut]
        keys[cut], order[cut] = key, row
        cut += np.uint64(key < pivot)
    return int(np.int64(cut))


@inner
def key_at(keys: np.ndarray, order: np.ndarray, first: int, last: int, middle: int) -> float:
    """`select`, and give the key that sorting would put at `middle`."""
    select(keys, order, first, last, middle)
    least = keys[middle]
    for place in range(middle + 1, last):
        least = min(least, keys[place])
    return least
