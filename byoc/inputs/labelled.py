"""Samples whose right class is known, because each lies in a subfolder that is named after it."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from byoc.errors import InputError
from byoc.inputs.labels import Labels, class_count
from byoc.inputs.samples import Samples
from byoc.ir import quoted

_WORDNET_ID = re.compile(r"^(n\d{8}) ")


@dataclass(frozen=True)
class RightClasses:
    output: int
    """The position of the output that scores the classes."""
    of_samples: tuple[frozenset[int], ...]
    """One class for each sample, or several where they share a name."""
    by_number: bool
    """Whether the subfolders were taken as the numbers of classes."""


def right_classes(samples: Samples, labels: Sequence[Labels | None]) -> RightClasses | None:
    """None if the samples lie in no subfolders, or the model scores no classes.

    If there are subfolders but they do not name classes, the `InputError` says which does not.
    """
    counts = {at: n for at, value in enumerate(samples.graph.outputs) if (n := class_count(value.type))}
    folders = [samples.subfolder(index) for index in range(len(samples))]
    names = [name for name in dict.fromkeys(folders) if name is not None]
    if not counts or not names:
        return None
    if None in folders:
        raise InputError(f"{next(iter(samples.files[folders.index(None)].values()))} lies in no subfolder")
    unknown = names
    for at in sorted(counts, key=lambda at: labels[at] is None):
        by_name = _classes_by_name(labels[at])
        named = {name: by_name[_plain(name)] for name in names if _plain(name) in by_name}
        numbered = {name: {int(name)} for name in names if name.isdecimal() and int(name) < counts[at]}
        # Numbers that are labels themselves, such as "1" to "6", must not be taken for places.
        found = named or numbered
        if len(found) == len(names):
            return RightClasses(at, tuple(frozenset(found[str(name)]) for name in folders), not named)
        unknown = min(unknown, [name for name in names if name not in found], key=len)
    hint = "" if any(labels) else "; name the classes with --labels"
    raise InputError(f"the subfolder {quoted(unknown[0])} is neither a label nor a class's number{hint}")


def _plain(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", unicodedata.normalize("NFC", name).casefold())).strip()


def _classes_by_name(labels: Labels | None) -> dict[str, set[int]]:
    """A label such as "n02123045 tabby, tabby cat" also goes by each of its three parts."""
    whole: dict[str, set[int]] = {}
    parts: dict[str, set[int]] = {}
    for index, label in enumerate(labels.names if labels else ()):
        whole.setdefault(_plain(label), set()).add(index)
        for part in _WORDNET_ID.sub(r"\1,", label).split(","):
            parts.setdefault(_plain(part), set()).add(index)
    return parts | whole
