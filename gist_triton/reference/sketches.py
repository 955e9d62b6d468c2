"""MinHash and HyperLogLog sketches, and the estimates made from them."""

import numpy as np
from numpy.typing import ArrayLike

from gist_triton.reference.features import distances


def mix(bits: np.ndarray) -> np.ndarray:
    """MurmurHash3's finaliser, on uint32."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def sketches(
    edge_index: ArrayLike, n: int, k: int = 3, *, num_hashes: int = 128, precision: int = 8, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Each ball's minima [n, k, num_hashes] int32 and registers [n, k, 2^precision] uint8."""
    keys = np.random.SeedSequence(seed).generate_state(3 + num_hashes)
    hashes = mix(mix(np.arange(n, dtype=np.uint32) ^ keys[0])[:, None] ^ keys[1:])
    register = hashes[:, 0] % 2**precision
    rank = (33 - np.frexp(hashes[:, 1])[1]).astype(np.uint8)  # leading zeros, plus one
    minima = np.zeros((n, k, num_hashes), np.int32)
    registers = np.zeros((n, k, 2**precision), np.uint8)
    hops = distances(edge_index, n)
    for u, a in np.ndindex(n, k):
        ball = hops[u] <= a + 1
        minima[u, a] = hashes[ball, 2:].view(np.int32).min(axis=0)
        np.maximum.at(registers[u, a], register[ball], rank[ball])
    return minima, registers


def cardinality(registers: np.ndarray) -> np.ndarray:
    """[...]: Ertl's improved estimate from `registers` [..., m], not all of them empty."""
    m = registers.shape[-1]
    empty = (registers == 0).mean(axis=-1)
    sigma = empty + sum(empty ** (2.0**j) * 2.0 ** (j - 1) for j in range(1, 33))
    powers = np.where(registers > 0, np.ldexp(1.0, -registers.astype(np.int32)), 0).sum(axis=-1)
    return m * m / (2 * np.log(2) * (m * sigma + powers))


def sketch_intersections(minima: np.ndarray, registers: np.ndarray, pairs: ArrayLike) -> np.ndarray:
    """[Q, k, k] for `pairs` [2, Q]: the share of equal minima times the size of the union."""
    u, v = np.asarray(pairs)
    share = (minima[u, :, None] == minima[v, None, :]).mean(axis=-1)
    return share * cardinality(np.maximum(registers[u, :, None], registers[v, None, :]))


def sketch_gist(minima: np.ndarray, registers: np.ndarray, pairs: ArrayLike) -> np.ndarray:
    """[Q, k² + 2k] for `pairs` [2, Q]: shells are differences of balls."""
    u, v = np.asarray(pairs)
    balls = sketch_intersections(minima, registers, pairs)
    inner = np.diff(np.diff(balls, axis=1, prepend=0), axis=2, prepend=0)
    shell_sizes = np.diff(cardinality(registers), axis=1, prepend=0)
    of_u, of_v = shell_sizes[u] - inner.sum(axis=2), shell_sizes[v] - inner.sum(axis=1)
    return np.concatenate([inner.reshape(len(u), minima.shape[1] ** 2), of_u, of_v], axis=1)
