"""Fitting from several starts, and keeping the best."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def is_given(init: Any) -> bool:
    """Whether `init` holds the centres themselves."""
    return not (isinstance(init, str) or callable(init))


def count_starts(init: Any, n_init: int | str, if_random: int = 1) -> int:
    if is_given(init):
        if n_init not in ("auto", 1):
            warnings.warn("the starting centres are given, so n_init is 1", RuntimeWarning, stacklevel=3)
        return 1
    if n_init == "auto":
        return if_random if callable(init) or init == "random" else 1
    return int(n_init)


def cheapest(tries: Iterable[T], cost: Callable[[T], float]) -> T:
    """Of equals the first: rounding must not choose between tries that found the same thing. None beats zero."""
    tries = iter(tries)
    least = cost(best := next(tries))
    while least and (other := next(tries, None)) is not None:
        if (other_cost := cost(other)) < least - 1e-10 * abs(least):
            best, least = other, other_cost
    return best
