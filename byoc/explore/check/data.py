"""Test data in which each element depends only on the seed, the operand and the element's place.

A smaller tensor is therefore a part of a larger one, and one knob can change while the data is held.
"""

import random

import numpy as np

from byoc.ir import Array, Shape

_STEPS = np.random.default_rng(0).integers(2**63, size=8, dtype=np.uint64) | np.uint64(1)
"""What one step along each axis adds to an element's key."""


class Stretch(int):
    """The length of an axis whose first element has the place `start`."""

    start: int

    def __new__(cls, length: int, start: int) -> "Stretch":
        extent = super().__new__(cls, length)
        extent.start = start
        return extent


def start_of(extent: int) -> int:
    return extent.start if isinstance(extent, Stretch) else 0


def noise(rng: random.Random, shape: Shape) -> Array:
    """64 random bits for each element, by the finalizer of SplitMix64."""
    keys = np.full(1, rng.getrandbits(64), np.uint64)
    for axis, extent in enumerate(reversed(shape)):
        if (first := start_of(extent)) or extent > 1:
            places = np.arange(first, first + extent, dtype=np.uint64) * _STEPS[axis]
            keys = keys + places.reshape(-1, *[1] * axis)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    return keys.view(np.int64).reshape(shape)


def fractions(rng: random.Random, shape: Shape) -> Array:
    """Real numbers from -1 to 1."""
    return noise(rng, shape) / 2.0**63


def draw(
    rng: random.Random, shape: Shape, dtype: np.dtype, magnitude: str, negative: bool, most_bits: int = 48
) -> Array:
    """An operand's data. Integers are drawn as signed, so the negative ones are the upper half of uint8."""
    if dtype.kind == "f":
        reals = fractions(rng, shape) * {"small": 1, "medium": 2, "any": 6, "extreme": 24}[magnitude]
        return np.asarray(reals if negative else abs(reals), dtype)
    bits, width = noise(rng, shape), min(8 * dtype.itemsize, 48)
    if magnitude == "extreme":
        high = 2 ** (width - 1) - 1
        # Runs of one extreme are what makes sums overflow.
        edges = np.array(rng.choices([-high - 1, high, high, -high, high - 1, 0], k=rng.choice([1, 1, 2, 4])))
        values = np.where(bits >> 20 & 15, edges[(bits >> 24 & 3) % len(edges)], bits >> (64 - width))
    else:
        widest = rng.randint(8, max(min(width, most_bits), 8))
        values = bits >> (64 - {"small": 4, "medium": min(widest, 2 + width // 2), "any": widest}[magnitude])
    return np.asarray(values if negative else np.maximum(values, ~values)).astype(dtype)
