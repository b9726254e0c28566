"""Keeps Python's garbage collector from slowing the code that builds graphs and LLVM IR."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 500_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """By default Python looks for cycles after every 700 new objects, which takes a quarter of the time."""
    usual, *older = gc.get_threshold()
    # Whoever found the threshold low puts it back, so blocks may nest, and overlap on several threads.
    raises = 0 < usual < _OBJECTS_BETWEEN_COLLECTIONS
    if raises:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
    try:
        yield
    finally:
        if raises:
            gc.set_threshold(usual, *older)
