"""A compiled region as plain data: what the cache keeps, the kernel loads and `export` writes.

A step finds a buffer through its `arguments`, which are pairs of a slot in the frame and an offset.
A pair may also be a number that the step reads, and a zero.
The frame is an array of 64-bit words at the start of a run's workspace. The arena comes after it, and
then one scratch area for each thread.
"""

from typing import NamedTuple

import numpy as np

from byoc.ir import Array

# The frame's slots. The region's inputs and then its outputs follow the workspace.
DETAIL, CONSTANTS, WORKSPACE = range(3)

ALIGNMENT = 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def aligned_bytes(size: int) -> Array:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


class Call(NamedTuple):
    """One step of a region."""

    function: str
    arguments: list[int]
    tasks: int
    """How many independent parts its threads can share."""
    work: int
    """About how many instructions it executes."""
    layer: str
    messages: list[str]
    """What each status from 1 up means."""


class Image(NamedTuple):
    calls: list[Call]
    constants: Array
    shared_bytes: int
    """The size of the frame and the arena together."""
    scratch_bytes: int
