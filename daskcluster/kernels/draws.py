"""Random numbers that depend on the seed, the step and the row's index, and on nothing else."""

import zlib
from dataclasses import dataclass

import numpy as np

from daskcluster.kernels.jit import inlined, inner


@dataclass(frozen=True)
class Draws:
    """A stream of randomness. `draws.step("sample", 3)` names an independent one."""

    key: tuple[int, ...]

    def step(self, *names: str | int) -> "Draws":
        return Draws(self.key + tuple(zlib.crc32(n.encode()) if isinstance(n, str) else n for n in names))

    def generator(self) -> np.random.Generator:
        """For choices that belong to no row."""
        return np.random.default_rng(self._sequence())

    def uniform(self, indices: np.ndarray) -> np.ndarray:
        """One number in (0, 1) for each int64 row index."""
        result = np.empty(len(indices))
        _fill(self._state(), indices, result)
        return result

    def below(self, indices: np.ndarray, chances: np.ndarray | float) -> np.ndarray:
        """The positions where `uniform` is below `chances`."""
        positions = np.empty(len(indices) + 1, np.int64)
        return positions[: _sift(self._state(), indices, np.array(chances, np.float64, copy=None, ndmin=1), positions)]

    def _state(self) -> np.ndarray:
        return self._sequence().generate_state(1, np.uint64)

    def _sequence(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.key[0], spawn_key=self.key[1:])


@inlined
def _split_mix(state: np.uint64, index: int) -> float:
    """SplitMix64 (Steele, Lea and Flood 2014), which can jump straight to any position."""
    bits = state + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return float((np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52)


@inner
def _fill(state: np.ndarray, indices: np.ndarray, result: np.ndarray) -> None:
    for row in range(len(indices)):
        result[row] = _split_mix(state[0], indices[row])


@inner
def _sift(state: np.ndarray, indices: np.ndarray, chances: np.ndarray, positions: np.ndarray) -> int:
    count, seed, stride = 0, state[0], np.uint64(len(chances) > 1)
    for row in range(len(indices)):
        positions[np.uint64(count)] = row
        count += _split_mix(seed, indices[row]) < chances[np.uint64(row) * stride]
    return count
