"""Import only the part of a model that some of its tensors need, and suggest such tensors in a refusal.

This works on a file's operators before they are understood, so that those past the cut can be anything.
"""

import difflib
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from byoc.errors import GraphError
from byoc.ir import quoted
from byoc.ops.rules import require
from byoc.text import printable

_MOST_SUGGESTED = 12
_WAYS_FORWARD = {
    '"ethos-u"': "it was compiled by Vela, so give the model from before that step",
    '"edgetpu-custom-op"': "it was compiled for the Edge TPU, so give the model from before that step",
    '"Flex': "Flex operators need TensorFlow itself, so convert without SELECT_TF_OPS",
}


class FileStep(Protocol):
    """An operator of a file. Its tensors are named in the reader's own way, such as by index."""

    @property
    def inputs(self) -> Sequence[Hashable]: ...

    @property
    def outputs(self) -> Sequence[Hashable]: ...


_Key = TypeVar("_Key", bound=Hashable)
_Step = TypeVar("_Step", bound=FileStep)


def find_tensors(names: str | Iterable[str], called: Mapping[str, Sequence[_Key]]) -> dict[str, _Key]:
    """The tensor of each name that the user gave. `called` lists the tensors that go by each name."""
    found = {}
    for name in [names] if isinstance(names, str) else names:
        require(isinstance(name, str), f"an output is given by its name, not as {name!r}")
        require(name not in found, f"the output {quoted(name)} is given twice")
        if not (tensors := called.get(name)):
            close = [each for each in called if name in each] or difflib.get_close_matches(name, called)
            hint = f"; did you mean {' or '.join(map(quoted, close[:3]))}?" if close else ""
            raise GraphError(f"it computes no tensor called {quoted(name)}{hint}")
        if len(set(tensors)) > 1:
            others = [each for each in called if each.startswith(f"{name}#")]
            hint = f"; choose one by its layer's name, such as {quoted(others[0])}" if others else ""
            raise GraphError(f"{len(set(tensors))} tensors are called {quoted(name)}{hint}")
        found[name] = tensors[0]
    require(found, "at least one output must be named")
    return found


def needed(steps: Sequence[_Step], wanted: Iterable[Hashable]) -> list[_Step]:
    """The steps that the wanted tensors depend on, in their order."""
    kept = _reach(wanted, [step.outputs for step in steps], [step.inputs for step in steps])
    return [step for at, step in enumerate(steps) if at in kept]


def cut_metadata(metadata: Mapping[str, Any], places: Sequence[int | None]) -> dict[str, Any]:
    """A model's metadata after a cut. `places` has each output's old position, if it had one."""
    cut = dict(metadata)
    labels = dict(enumerate(cut.pop("labels", ())))
    if any(kept := [None if at is None else labels.get(at) for at in places]):
        cut["labels"] = kept
    if signature := cut.get("signature"):
        named = {name: places.index(at) for name, at in signature["outputs"].items() if at in places}
        cut["signature"] = {**signature, "outputs": named}
    return cut


def refusal(lacks: Iterable[str]) -> str:
    """The message for the operators of a model that byoc lacks. `lacks` has an entry for each use."""
    counts = Counter(lacks)
    listed = ", ".join(each + f" ({counts[each]} times)" * (counts[each] > 1) for each in sorted(counts))
    ways = [way for mark, way in _WAYS_FORWARD.items() if mark in listed]
    way = "; ".join(ways) or "the manual's operators page lists what byoc runs"
    return f"unsupported operators: {listed}; {way}"


def way_round(
    steps: Sequence[FileStep],
    refused: Iterable[FileStep],
    inputs: Iterable[Hashable],
    outputs: Iterable[Hashable],
    name_of: Callable[[Any], str | None],
) -> str:
    """The end of a refusal, which says how to run all that does not depend on the refused steps.

    `inputs` and `outputs` are the model's. `name_of` gives None for a tensor that cannot be an output.
    If nothing can be computed from the inputs, the text is empty.
    """
    lacking = set(map(id, refused))
    blocked = {at for at, step in enumerate(steps) if id(step) in lacking}
    unknown = [tensor for at in blocked for tensor in steps[at].outputs]
    reads, writes = [step.inputs for step in steps], [step.outputs for step in steps]
    blocked |= _reach(unknown, reads, writes)
    computed = {tensor for at in _reach(inputs, reads, writes) - blocked for tensor in writes[at]}
    ends = dict.fromkeys([*(tensor for at in sorted(blocked) for tensor in steps[at].inputs), *outputs])
    names = [name for tensor in ends if tensor in computed and (name := name_of(tensor))]
    if not names:
        return ""
    flags = " ".join(f"--output {shlex.quote(printable(name))}" for name in names[:_MOST_SUGGESTED])
    more = f" and {len(names) - _MOST_SUGGESTED} more" * (len(names) > _MOST_SUGGESTED)
    return f". To run the part before that, pass {flags}{more}, or the same names in outputs=[...]"


def _reach(
    start: Iterable[Hashable], entries: Sequence[Sequence[Hashable]], exits: Sequence[Sequence[Hashable]]
) -> set[int]:
    """The steps that are met on the way from some tensors, going in by `entries` and out by `exits`.

    The steps' order does not matter, since a variable is written after it is read.
    """
    entered: dict[Hashable, list[int]] = defaultdict(list)
    for at, tensors in enumerate(entries):
        for tensor in tensors:
            entered[tensor].append(at)
    waiting, reached = list(start), set()
    while waiting:
        for at in entered.pop(waiting.pop(), ()):
            if at not in reached:
                reached.add(at)
                waiting += exits[at]
    return reached
