"""Reproducible random streams."""

import hashlib

import numpy as np


def create_random_stream(seed: int, ensemble: str, index: int) -> np.random.Generator:
    """Return a generator determined only by `seed`, `ensemble` and `index`."""
    key = hashlib.sha256(f"{seed}/{ensemble}/{index}".encode()).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(key)))
