"""Say what a failure looks like, in words that point at its cause."""

import textwrap
from collections.abc import Iterator, Mapping

import numpy as np

from byoc.ir import Array, Graph, Value
from byoc.ops.rules import limits
from byoc.rtl.buses.memories import JUNK
from byoc.runtime import MismatchError
from byoc.runtime.verification import differences

_FEW = 24


def symptoms(failure: Exception) -> Iterator[str]:
    """What the wrong values have in common. A large case shows that best."""
    if not isinstance(failure, MismatchError) or failure.expected.dtype.kind not in "iu":
        return
    got, expected = failure.got.ravel(), failure.expected.ravel()
    wrong = np.flatnonzero(differences(got, expected))
    if len(wrong) > 3 and (got[wrong].view(np.uint8) == JUNK).all():
        yield "The wrong values were never written: they are the junk that the buffer began with."
    elif (
        len(wrong) > 3 and len(np.unique(got[wrong])) > 2 and np.array_equal(np.sort(got), np.sort(expected))
    ):
        yield "The values are right, but in the wrong order."
    elif (abs(got[wrong].astype(float) - expected[wrong]) == 1).all():
        yield "Every wrong value is off by one: look at rounding."
    elif len(wrong) > 3 and np.isin(expected[wrong], limits(expected.dtype)).all():
        yield "Every wrong value should have been the greatest or least of its type: look at saturation."
    if len(wrong) > 7:
        for lanes in (64, 32, 16, 8, 4, 2):
            places = np.unique(wrong % lanes)
            if len(places) == 1:
                yield f"Only every {lanes}th element is wrong, from element {places[0]}: look at that lane."
                break


def exhibit(graph: Graph, known: Mapping[Value, Array], failure: Exception) -> str:
    """The graph, and its data where there is little."""
    arrays = [(value.name, array) for value, array in known.items()]
    arrays += [(value.name, value.array) for value in graph.constants if value.shape]
    if isinstance(failure, MismatchError):
        arrays += [("expected", failure.expected), ("got", failure.got)]
    lines = [f"{name} = {array.ravel().tolist()}" for name, array in arrays if array.size <= _FEW]
    return textwrap.indent("\n".join([str(graph).rstrip(), *lines]), "    ")
