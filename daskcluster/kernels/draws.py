"""Random numbers that depend on the seed, the step and the row's index, and on nothing else."""

import zlib
from dataclasses import dataclass

import numpy as np

from daskcluster.kernels.jit import inner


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
        _split_mix(self._sequence().generate_state(1, np.uint64), indices, result)
        return result

    def _sequence(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.key[0], spawn_key=self.key[1:])


@inner
def _split_mix(state: np.ndarray, indices: np.ndarray, result: np.ndarray) -> None:
    """SplitMix64 (Steele, Lea and Flood 2014), which can jump straight to any position."""
    for row in range(len(indices)):
        bits = state[0] + np.uint64(indices[row]) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        result[row] = (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52
