"""A driver's calls as steps for the harness: taken at once, or gathered and repeated natively."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from byoc.errors import TargetError
from byoc.ir import Array
from byoc.rtl.running.native import Action, DriverStep, Simulation
from byoc.rtl.running.packing import Layout, Word, word_of

Extents = int | Sequence[int]


def shape_of(extents: Extents | None) -> tuple[int, ...]:
    shape = () if extents is None else tuple(np.atleast_1d(extents).astype(int).tolist())
    if min(shape, default=0) < 0:
        raise TargetError(f"a shape must state every size, unlike {extents}")
    return shape


class Script:
    """Turns the arrays of a driver's calls into words, and runs each call or gathers it for `repeat`."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self.passes: int | None = None
        """How often the block that is being gathered will run."""
        self.kept: list[Array] = []
        """Arrays that streams have yet to send."""
        self.repacked = 0
        """Bytes that had to be rearranged on their way to a port."""
        self._steps: list[DriverStep] = []
        self._held: list[Array | None] = []
        self._results: list[Callable[[], Any]] = []

    def rows(self, values: Any, word: Word) -> tuple[Array, Layout]:
        """A call's values with a row for each pass, or one row for all passes, and their layout."""
        array = np.asarray(values) if not isinstance(values, int) else None
        if array is None or (array.ndim == 0 and array.dtype.kind in "iub"):
            data = word_of(int(values), word.width, word.port)
            array = np.frombuffer(data, f"V{len(data)}")
            return array[None], word.layout(array.dtype)
        if isinstance(values, list | tuple | range):
            array = array.astype(np.int64) if not array.size else array
            word = word.for_numbers
        if self.passes is None or array.ndim == 0:
            array = array[None]
        elif len(array) not in (1, self.passes):
            raise TargetError(
                f"in repeat({self.passes}), an array for {word.port} has a row for each pass, or one "
                f"for all; "
                f"this one is {list(array.shape)}"
            )
        elif not array.strides[0]:
            array = array[:1]
        return array, word.layout(array.dtype)

    def pack(self, layout: Layout, given: Array, rows: Array, *, whole_words: bool) -> Array:
        words = layout.pack(rows, whole_words=whole_words)
        self.repacked += 0 if np.may_share_memory(words, given) else words.nbytes
        return words

    def owned(self, data: Array, values: Any) -> Array:
        """Data that is used after the call must not change with the caller's array."""
        changeable = isinstance(values, np.ndarray) and values.flags.writeable
        return data.copy() if changeable and np.may_share_memory(data, values) else data

    def write(self, step: DriverStep, rows: Array, layout: Layout) -> None:
        """Take a step that writes values as the method `rows` gives them, padded to whole words."""
        data = self.pack(layout, rows, rows.reshape(len(rows), math.prod(rows.shape[1:])), whole_words=True)
        self.take(step, data if self.passes is None else self.owned(data, rows))

    def read(
        self,
        step: DriverStep,
        word: Word,
        shape: Extents | None,
        dtype: DTypeLike | None,
        *,
        exact: bool = False,
    ) -> Any:
        """Take a step that reads an array. With no `dtype`, each word is one unsigned number.

        With `exact`, the step ends at the array's last byte rather than at the end of a word.
        """
        if shape is None and dtype is None and self.passes is None:
            data = np.zeros((1, -(-word.width // 8)), np.uint8)
            return self.take(step, data, lambda: int.from_bytes(data.tobytes(), "little"))
        if dtype is None:
            word, dtype = word.for_numbers, np.uint64
        extents = shape_of(shape)
        layout, count = word.layout(dtype), math.prod(extents)
        leading = () if self.passes is None else (self.passes,)
        data = np.empty((math.prod(leading), layout.words(count) * layout.word_bytes), np.uint8)
        step = step._replace(size=layout.nbytes(count)) if exact else step
        return self.take(step, data, lambda: layout.unpack(data, count).reshape((*leading, *extents)))

    def idle(self, cycles: int, bus: int | None = None) -> None:
        """Run for some cycles of a bus's clock, or of the counted clock."""
        if not isinstance(cycles, numbers.Integral) or cycles < 0:
            raise TargetError(f"the clock cannot run for {cycles!r} cycles")
        self.take(DriverStep(Action.IDLE, bus or 0, address=bus is not None, value=cycles))

    def take(
        self, step: DriverStep, data: Array | None = None, result: Callable[[], Any] | None = None
    ) -> Any:
        """Run a step now and return `result()`, or gather it if a repeat block is open.

        `data` holds the bytes that the step moves, with a row for each pass or one row for all.
        """
        if data is not None:
            width = data.shape[1]
            stride = width if len(data) > 1 else 0
            step = step._replace(data=data.ctypes.data, size=step.size or width, stride=stride)
        if self.passes is None:
            self.simulation.run([step])
            return result() if result else None
        self._steps.append(step)
        self._held.append(data)
        if result:
            self._results.append(result)
        return None

    @contextmanager
    def repeat(self, passes: int) -> Iterator[list[Array]]:
        if self.passes is not None:
            raise TargetError("repeat blocks do not nest; make the outer one a Python loop")
        if passes < 0:
            raise TargetError(f"a block cannot repeat {passes} times")
        results: list[Array] = []
        self.passes = int(passes)
        try:
            yield results
            self.simulation.run(self._steps, self.passes)
            results += [result() for result in self._results]
        finally:
            self.passes, self._steps, self._held, self._results = None, [], [], []

    def require_now(self, what: str) -> None:
        if self.passes is not None:
            raise TargetError(f"{what} cannot be part of a repeat block; do it before or after")
