"""Independent random streams from one seed. Adding an offset to it would make runs overlap."""

import zlib

import numpy as np


def generator(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(purpose.encode()), *indices, seed])


def env_seed(seed: int, purpose: str, *indices: int) -> int:
    """A seed below 2**31, as ALE needs. Training's are even and all others odd: none is shared."""
    return 2 * int(generator(seed, purpose, *indices).integers(2**30)) + (purpose != "train")
