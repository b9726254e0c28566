"""Say what the wrong values of many failing cases have in common, and show one case."""

import math
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from byoc import ops
from byoc.explore.check.specimens import Failure
from byoc.ir import Array
from byoc.ops.rules import limits
from byoc.rtl.buses.memories import JUNK
from byoc.runtime import MismatchError
from byoc.runtime.verification import differences

_FEW = 24
"""An array of more elements is too long to show, and fewer wrong elements are too few to judge by."""
_ROUNDING = (ops.requantize, ops.quantize, ops.average_pool, ops.quantized_softmax, ops.resize_bilinear)


def symptoms(failures: Sequence[Failure]) -> Iterator[str]:
    """Only what is true of every one of the failures is told."""
    errors = [each.error for each in failures if isinstance(each.error, MismatchError)]
    if len(errors) < len(failures) or sum(error.count for error in errors) < _FEW:
        return
    wrong = [differences(error.got, error.expected) for error in errors]
    if lanes := _lanes(wrong):
        yield lanes
    else:
        yield from _values(errors, wrong)


def _values(errors: Sequence[MismatchError], wrong: Sequence[Array]) -> Iterator[str]:
    pairs = [(error.got[where], error.expected[where]) for error, where in zip(errors, wrong, strict=True)]
    share = sum(error.count for error in errors) / sum(error.got.size for error in errors)
    if all((got.view(np.uint8) == JUNK).all() for got, _ in pairs):
        yield "The wrong values were never written: they are the junk that the buffer began with."
    elif all(np.array_equal(np.sort(got), np.sort(expected)) for got, expected in pairs):
        yield "The values are right, but in the wrong order."
    elif all(np.isin(pair[1], _bounds(error)).all() for error, pair in zip(errors, pairs, strict=True)):
        yield "Every wrong value should have been the least or the greatest allowed: look at saturation."
    elif all((abs(got.astype(float) - expected) == 1).all() for got, expected in pairs):
        # If nearly all values are off by one, then something is being added, not rounded.
        rounds = any(node.op in _ROUNDING or node.op.whole for node in errors[0].match.nodes)
        yield "Every wrong value is off by one" + (": look at rounding." if rounds and share < 0.6 else ".")


def _bounds(error: MismatchError) -> list[int]:
    attrs = error.match.root.attrs
    bounds = attrs.get("minimum"), attrs.get("maximum")
    return [each for each in bounds if each is not None] or list(limits(error.expected.dtype))


def _lanes(wrong: Sequence[Array]) -> str | None:
    """Hardware spreads channels, pixels or plain elements over its lanes, so each is looked at."""
    tables = [each.reshape(-1, each.shape[-1] if each.ndim else 1) for each in wrong]
    found = [
        _lane("channel", [np.flatnonzero(each.any(0)) for each in tables]),
        _lane("pixel or row", [np.flatnonzero(each.any(1)) for each in tables]),
    ]
    place = " in ".join(filter(None, found)) or _lane("element", [np.flatnonzero(each) for each in tables])
    return place and f"Only {place} is wrong: look at that lane."


def _lane(unit: str, places: Sequence[Array]) -> str | None:
    """Describes places that all lie a whole number of periods apart, if there are enough to be sure."""
    together = np.concatenate(places)
    period = math.gcd(*np.unique(together - together[0]).tolist())
    if period < 2 or len(together) < _FEW or max(map(len, places)) < 3:
        return None
    return f"{unit} {together[0] % period} of every {period}"


def exhibit(failure: Failure) -> str:
    """The graph, and its data where there is little."""
    trial, error = failure.specimen.trial, failure.error
    arrays = [(value.name, array) for value, array in trial.known.items()]
    arrays += [(value.name, value.array) for value in trial.region.constants if value.shape]
    if isinstance(error, MismatchError):
        arrays += [("expected", error.expected), ("got", error.got)]
    lines = [f"{name} = {array.ravel().tolist()}" for name, array in arrays if array.size <= _FEW]
    return textwrap.indent("\n".join([str(trial.region).rstrip(), *lines]), "    ")
