"""Keeps compiled regions in the cache, since planning a large network takes about a second."""

import functools
import json
import marshal
from pathlib import Path

from byoc import cache, pattern
from byoc.accelerators.npu.codegen import Executable, compile_region
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import Base, Engine
from byoc.backend import Region
from byoc.files import python_files

_FEW_MATCHES = 8
"""A region of no more than this is planned about as quickly as it would be read."""
_MARSHAL_BY_VALUE = 2
"""Later versions of the format also record which equal objects are the same object."""


def executable_of(config: Config, region: Region) -> Executable:
    if len(region.matches) <= _FEW_MATCHES:
        return compile_region(config, region)
    return cache.reused(
        "npu",
        _key(config, region),
        make=lambda: compile_region(config, region),
        write=lambda folder, executable: _write(folder, region, executable),
        read=lambda folder: _read(folder, region),
    )


@functools.cache
def _generator_digest() -> str:
    folders = python_files("accelerators/npu", "backend", "ir", "ops", "passes")
    return cache.digest_of_code([*folders, Path(pattern.__file__)])


def _key(config: Config, region: Region) -> str:
    # The whole operators that the NPU takes read their operands' scales. `repr` would be slow on so many.
    quants = [value.type.quant for node in region.nodes for value in (*node.inputs, *node.outputs)]
    scales = marshal.dumps(
        [each and (each.scales, each.zero_points, each.axis) for each in quants], _MARSHAL_BY_VALUE
    )
    matches = [(match.pattern.name, len(match.nodes)) for match in region.matches]
    return cache.digest(_generator_digest(), repr((config, matches)), scales, *region.content())


def _write(folder: Path, region: Region, executable: Executable) -> None:
    (folder / "stream.bin").write_bytes(executable.stream)
    (folder / "constants.bin").write_bytes(executable.constants)
    plan = [
        [*executable.sizes.items()],
        [executable.inputs[value] for value in region.inputs],
        [executable.outputs[value] for value in region.outputs],
        [*executable.turns.items()],
        executable.estimated_cycles,
    ]
    (folder / "plan.json").write_text(json.dumps(plan))


def _read(folder: Path, region: Region) -> Executable:
    sizes, inputs, outputs, turns, estimated_cycles = json.loads((folder / "plan.json").read_bytes())
    return Executable(
        stream=(folder / "stream.bin").read_bytes(),
        constants=(folder / "constants.bin").read_bytes(),
        sizes={Base(base): size for base, size in sizes},
        inputs=dict(zip(region.inputs, inputs, strict=True)),
        outputs=dict(zip(region.outputs, outputs, strict=True)),
        turns={Engine(engine): layers for engine, layers in turns},
        estimated_cycles=estimated_cycles,
    )
