"""Keeps Python's garbage collector from slowing the code that builds graphs and LLVM IR."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 5_000
_COLLECTIONS_BEFORE_OLDER_OBJECTS = 1_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Look for cycles only among new objects, while they are still in the processor's cache.

    By default Python walks the older objects again and again too, which takes a quarter of the time.
    """
    usual = gc.get_threshold()
    # Whoever found the threshold low puts it back, so blocks may nest, and overlap on several threads.
    raises = 0 < usual[0] < _OBJECTS_BETWEEN_COLLECTIONS
    if raises:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, _COLLECTIONS_BEFORE_OLDER_OBJECTS)
    try:
        yield
    finally:
        if raises:
            gc.set_threshold(*usual)
