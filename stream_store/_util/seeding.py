"""Random numbers that are the same for a key on every platform and in every release.

numpy may change what its `Generator` methods draw, but not Philox's raw bits, so everything here
is built on those bits and on SHA-256. Any change to this file changes every published stream.

A stream has a separate key for each purpose: the SHA-256 hash of the order version, the seed, the
purpose, the task and the epoch. The size of the shards has no effect. `tests/streams/golden.json`
pins the result. Only calibrated angles depend on floating-point arithmetic, so a stream with
`transfer` is exact on every machine only through its lock file.
"""

import hashlib
import json

import numpy as np
from numpy.typing import NDArray

ORDER_VERSION = 1

Key = tuple[int | str, ...]
Indices = NDArray[np.int64]


def digest(value: object) -> str:
    """Returns the SHA-256 of a value's canonical JSON."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def integer(key: Key, bits: int) -> int:
    """Returns a uniform random integer of that many bits."""
    return int(digest([ORDER_VERSION, *key]), 16) >> (256 - bits)


def permutation(key: Key, size: int) -> Indices:
    """Returns a uniform random permutation of `range(size)`."""
    draws = np.random.Philox(key=integer(key, 128)).random_raw(size)
    # With its position in the low bits every draw is unique, so any sort gives one answer, and a
    # plain sort is several times faster than an argsort.
    low_bits = np.uint64((1 << size.bit_length()) - 1)
    draws &= ~low_bits
    draws |= np.arange(size, dtype=np.uint64)
    draws.sort()
    draws &= low_bits
    return draws.view(np.int64)


def uniforms(key: Key, positions: Indices) -> NDArray[np.float64]:
    """Returns a number in [0, 1) for each position, independent of the others (SplitMix64)."""
    word = np.uint64
    bits = (positions.astype(word) + word(1)) * word(0x9E3779B97F4A7C15) + word(integer(key, 64))
    bits = (bits ^ (bits >> word(30))) * word(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> word(27))) * word(0x94D049BB133111EB)
    return ((bits ^ (bits >> word(31))) >> word(11)) / 2.0**53


def failures_before_success(key: Key, probability: float) -> int:
    """Draws from the geometric distribution, without logarithms, which vary by platform."""
    uniform = (integer(key, 52) + 1) / 2**52
    powers = [1.0 - probability]
    while powers[-1] >= uniform:
        powers.append(powers[-1] * powers[-1])
    failures, survival = 0, 1.0
    for bit in reversed(range(len(powers))):
        if survival * powers[bit] >= uniform:
            survival *= powers[bit]
            failures += 1 << bit
    return failures
