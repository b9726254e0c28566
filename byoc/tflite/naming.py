"""The names of a file's layers and tensors, and the cuts that a user asks for by those names."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from byoc.frontend import cutting
from byoc.tflite import variables
from byoc.tflite.container import Container, OperatorEntry
from byoc.tflite.schema import DTYPES_BY_NAME


@dataclass(frozen=True, eq=False)
class _Flow:
    """All that an operator reads and writes, variables included."""

    entry: OperatorEntry
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]


class TensorNames:
    """Names come from the whole file, so that a cut does not change them."""

    def __init__(self, file: Container, entries: Sequence[OperatorEntry]) -> None:
        self._file, self._entries = file, entries
        results = [file.tensor_name(entry.outputs[0]) if entry.outputs else "" for entry in entries]
        self.layers = dict(zip(entries, _layer_names(results), strict=True))

    @cached_property
    def _called(self) -> dict[str, list[int]]:
        """The computed tensors that go by each name. A layer's name stands for its first result."""
        called = defaultdict(list)
        for entry in self._entries:
            for at, index in enumerate(entry.outputs):
                for name in {self._file.tensor_name(index), "" if at else self.layers[entry]} - {""}:
                    called[name].append(index)
        return dict(called)

    def find(self, names: Sequence[str], metadata: Mapping[str, Any]) -> list[int]:
        """The tensors with these names, which may also be the signature's names for its outputs."""
        places = metadata.get("signature", {}).get("outputs", {})
        signed = {name: [self._file.outputs[at]] for name, at in places.items()}
        return list(cutting.find_tensors(names, self._called | signed).values())

    @cached_property
    def _flows(self) -> dict[OperatorEntry, _Flow]:
        held = variables.Variables(self._file, self._entries)
        return {
            entry: _Flow(entry, [*entry.inputs, *held.read_by(entry)], [*entry.outputs, *held.written(entry)])
            for entry in self._entries
        }

    def needed(self, ends: Sequence[int]) -> list[OperatorEntry]:
        """The operators that some tensors depend on, in this run or by way of the state."""
        kept = {flow.entry for flow in cutting.needed(list(self._flows.values()), ends)}
        return [entry for entry in self._entries if entry in kept or entry.code == variables.CALL_ONCE]

    def cut_metadata(self, metadata: Mapping[str, Any], ends: Sequence[int]) -> dict[str, Any]:
        """The metadata of the model that ends in other tensors."""
        places = {index: at for at, index in enumerate(self._file.outputs)}
        return cutting.cut_metadata(metadata, [places.get(index) for index in ends])

    def way_round(
        self, entries: Sequence[OperatorEntry], refused: Iterable[OperatorEntry], ends: Sequence[int]
    ) -> str:
        """The end of a refusal, which names the tensors to cut at."""
        unique = {
            index: name
            for name, (index, *others) in self._called.items()
            if not others and self._file.type_name(index) in DTYPES_BY_NAME
        }
        steps, lacking = ([self._flows[entry] for entry in each] for each in (entries, refused))
        return cutting.way_round(steps, lacking, self._file.inputs, ends, unique.get)


def _layer_names(outputs: Sequence[str]) -> list[str]:
    """A layer is named after its output tensor, with its index where that is empty or repeated."""
    names, uses = list(outputs), Counter(outputs)
    for index, name in enumerate(outputs):
        while not name or uses[name] > (name == outputs[index]):
            name = f"{name}#{index}"
        names[index] = name
        uses.setdefault(name, 1)
    return names
