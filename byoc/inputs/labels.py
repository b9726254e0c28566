"""Class names, fitted to an output so that none is shifted unnoticed, and an output's top classes."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from byoc.errors import InputError
from byoc.ir import Array, Graph, TensorType, quoted

MOST_LABEL_BYTES = 1 << 24
_NUMBERED = re.compile(r"\{?\"?(\d{1,7})(?:\.0)?\"?(?:\s*[:,;]\s*|[.)]?\s+)(\S.*)")
_QUOTED = re.compile(r"""(["'])(.*)\1\}?""")
_BACKGROUND = re.compile(r"[\W_]*(background|dummy|unknown|unlabell?ed)?[\W_]*", re.IGNORECASE)


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]
    """One for each class, without control characters. A class that has no name has ""."""
    notes: tuple[str, ...] = ()
    """How they were made to fit. Show these to the user."""


@dataclass(frozen=True)
class Prediction:
    index: int
    score: float
    """The real value, not the stored one."""
    label: str | None


def class_count(kind: TensorType) -> int | None:
    """How many classes an output scores, if it is shaped like [batch, classes] or [batch, 1, 1, classes]."""
    holds_scores = kind.dtype.kind == "f" or kind.quant is not None or kind.dtype.itemsize == 1
    spread = [extent for extent in kind.shape[kind.rank > 1 :] if extent != 1]
    return spread[0] if holds_scores and kind.size and len(spread) == 1 else None


def read_labels(path: str | os.PathLike[str]) -> list[str]:
    """The lines of a label file."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MOST_LABEL_BYTES + 1)
        if len(content) > MOST_LABEL_BYTES:
            raise InputError(f"{path} is over {MOST_LABEL_BYTES >> 20} MiB, too large for a label file")
        text = content.decode("utf-8-sig")
        if "\0" not in text:
            return re.split(r"\r\n|\r|\n", text)
    except OSError as error:
        raise InputError(f"cannot read the labels {path}: {error.strerror}") from error
    except UnicodeDecodeError:
        pass
    raise InputError(f"the labels {path} are not UTF-8 text; save them as UTF-8, one label a line")


def _unquoted(name: str) -> str:
    """As spreadsheets and Python's dictionaries write names."""
    return match[2] if (match := _QUOTED.fullmatch(name)) else name


def fit_labels(lines: Sequence[str], count: int, source: str) -> Labels:
    """Names for `count` classes from lines of text, or an error if their places are in doubt."""
    names = ["".join(char if char.isprintable() else " " for char in line).strip(" ,;") for line in lines]
    while names and not names[-1]:
        names.pop()
    numbered = [_NUMBERED.fullmatch(name) for name in names if name]
    places = {int(match[1]): _unquoted(match[2]) for match in numbered if match}
    has_heading = 0 in places and numbered[0] is None
    names = [_unquoted(name) for name in names]
    if places and len(places) == len(numbered) - has_heading:
        if sorted(places) == list(range(1, count + 1)):
            note = f"{source} counts from 1, so its label 1 is class 0"
            return Labels(tuple(places[at + 1] for at in range(count)), (note,))
        # Otherwise the numbers are part of the names, as in "5 euro".
        if max(places) < count or len(names) != count:
            names = [places.get(at, "") for at in range(max(places) + 1)]
    if len(names) == count:
        return Labels(tuple(names))
    has_background = bool(names and _BACKGROUND.fullmatch(names[0]))
    mismatch = f"{source} has {len(names)} labels for {count} classes"
    if len(names) == count + 1 and has_background:
        return Labels(tuple(names[1:]), (f"{mismatch}, so its first, {quoted(names[0])}, is left out",))
    if (len(names), count) == (1000, 1001) and not has_background:
        return Labels(("background", *names), (f"{mismatch}, so class 0 is taken as ImageNet's background",))
    raise InputError(f"{mismatch}; it needs one line for each class, in order, and no other lines")


def output_labels(graph: Graph, path: str | os.PathLike[str] | None = None) -> tuple[Labels | None, ...]:
    """Each output's labels: from the file, which must fit at least one, or else from the model."""
    packed = dict(enumerate(graph.metadata.get("labels", ())))
    given = None if path is None else read_labels(path)
    fitted: list[Labels | None] = [None] * len(graph.outputs)
    shapes = ", ".join(str(value.type) for value in graph.outputs)
    refusal = InputError(f"labels name classes, but no output is a row of class scores: {shapes}")
    for position, value in enumerate(graph.outputs):
        lines = packed.get(position) if given is None else given
        if lines is not None and (count := class_count(value.type)):
            try:
                fitted[position] = fit_labels(lines, count, str(path or "the model's label file"))
            except InputError as error:
                refusal = error
    if given is not None and not any(fitted):
        raise refusal
    return tuple(fitted)


def real_values(array: Array, kind: TensorType) -> Array:
    """What a tensor's stored numbers stand for, in float64."""
    if kind.quant is None:
        return array.astype(np.float64)
    along = [-1 if axis == kind.quant.axis else 1 for axis in range(kind.rank)]
    return (array - np.reshape(kind.quant.zero_points, along)) * np.reshape(kind.quant.scales, along)


def top_classes(
    array: Array, kind: TensorType, labels: Labels | None = None, count: int = 5
) -> list[list[Prediction]]:
    """The best classes for each row of the batch; no rows if the output is not class scores."""
    if (classes := class_count(kind)) is None:
        return []
    return [
        [
            Prediction(index, float(row[index]), labels.names[index] or None if labels else None)
            for index in np.argsort(-row, kind="stable")[:count].tolist()
        ]
        for row in real_values(array, kind).reshape(-1, classes)
    ]
