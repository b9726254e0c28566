"""A run that takes one step at a time and keeps all that it sees."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from byoc.backend import Kernel, Meter, Region, Target
from byoc.errors import InputError
from byoc.files import PathName, make_folder, replacing
from byoc.ir import Array, Graph, Node, Value
from byoc.ir.text import Names
from byoc.runtime.profile import HOST

_LONGEST_FILE_STEM = 80


def debug_run(
    folder: PathName,
    graph: Graph,
    stages: Sequence[tuple[Target, Region]],
    known: dict[Value, Array],
    on_host: Callable[[Graph], Kernel],
) -> tuple[Array, ...]:
    """Give `graph.results`, and write graph.txt, tensors/*.npy and nodes.json, even after a failure."""
    record = _Record(Path(folder).expanduser(), graph)
    try:
        for value, array in known.items():
            record.tensor(value, array)
        for target, region in stages:
            # The smallest piece that can run is a match: on the CPU, that is one node.
            for match in region.matches:
                part = Region(match.graph.inputs, match.nodes, match.root.outputs, matches=(match,))
                inputs, meter = [known[value] for value in part.inputs], Meter()
                kernel = on_host(part) if target.name == HOST else target.compile(part)
                start = perf_counter()
                results = kernel(inputs, meter)
                seconds = perf_counter() - start
                for value, result in zip(part.outputs, results, strict=True):
                    known[value] = target.checked(value, part.nodes[-1].layer, result).copy()
                    record.tensor(value, known[value])
                if len(part.nodes) > 1:
                    _record_hidden_values(record, part, inputs, on_host)
                record.step(part.nodes, target, seconds, meter)
    finally:
        record.close()
    return tuple(np.array(value.array if value.is_constant else known[value]) for value in graph.results)


def _record_hidden_values(
    record: "_Record", part: Region, inputs: list[Array], on_host: Callable[[Graph], Kernel]
) -> None:
    """Values inside a match never leave the device, so the CPU computes them, and the record says so."""
    hidden = tuple(value for node in part.nodes[:-1] for value in node.outputs)
    for value, array in zip(
        hidden, on_host(Graph(part.inputs, part.nodes, hidden))(inputs, Meter()), strict=True
    ):
        record.tensor(value, array, stand_in=True)


class _Record:
    def __init__(self, folder: Path, graph: Graph) -> None:
        self._folder, self._names = folder, Names()
        self._tensors: dict[str, dict[str, Any]] = {}
        self._nodes: list[dict[str, Any]] = []
        if any(make_folder(folder).iterdir()):
            raise InputError(f"{folder} is not empty; a debug run needs a new or empty folder")
        make_folder(folder / "tensors")
        with replacing(folder / "graph.txt") as file:
            file.write(f"{graph.text(names=self._names)}\n".encode())

    def tensor(self, value: Value, array: Array, stand_in: bool = False) -> None:
        stem = re.sub(r"[^A-Za-z0-9_-]+", "_", value.name)[-_LONGEST_FILE_STEM:]
        path = f"tensors/{len(self._tensors):04}{'_' if stem else ''}{stem}.npy"
        with replacing(self._folder / path) as file:
            np.save(file, array)
        self._tensors[self._names[value]] = {"file": path, "type": str(value.type), "cpu_stand_in": stand_in}

    def step(self, nodes: Sequence[Node], target: Target, seconds: float, meter: Meter) -> None:
        """The nodes of one match run as one, so its last node carries the time and the counters."""
        counters: Counter[str] = Counter()
        for charged in meter.charges.values():
            counters.update(charged)
        for node in nodes:
            self._nodes.append(
                {
                    "layer": node.layer,
                    "op": node.op.name,
                    "target": target.name,
                    "inputs": [self._names[value] for value in node.inputs],
                    "outputs": [self._names[value] for value in node.outputs],
                    "wall_seconds": seconds if node is nodes[-1] else None,
                    "counters": counters if node is nodes[-1] else {},
                }
            )

    def close(self) -> None:
        with replacing(self._folder / "nodes.json") as file:
            file.write(json.dumps({"nodes": self._nodes, "tensors": self._tensors}, indent=1).encode())
