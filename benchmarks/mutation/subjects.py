"""The designs that are mutated, and the real networks that each one runs."""

import copy
import functools
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import byoc
from benchmarks.timing import DATA, model_path
from byoc import rtl
from byoc.backend import Meter, Region
from byoc.compiler import plan
from byoc.errors import HardwareError
from byoc.inputs import seeded_inputs
from byoc.ops import trace
from tests.support.async_fifo import AsyncFifo
from tests.support.cfu_kws import CfuKws
from tests.support.picorv32 import Picorv32

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
MOBILENETS = ("mobilenet_v1_0.25_128_quant", "mobilenet_v2_0.35_160_int8")
WATCHDOG = 10_000
"""No design here is ever quiet for so long, and a mutant that hangs is then cheap."""


@dataclass(frozen=True)
class Subject:
    make_target: Callable[[], rtl.RtlTarget]
    sources: Sequence[str]
    """The files to mutate, as globs from the design's root."""
    networks: Sequence[str]
    mutants: int
    is_general: bool = False
    """Most of such a design is never used by its target, so only lines that the networks run are mutated."""


def _example(name: str) -> Callable[[], rtl.RtlTarget]:
    return lambda: byoc.target(EXAMPLES / name)


# PULP's engine is left out: it hangs under stalls as it is, so `check` would fail every mutant of it.
SUBJECTS = {
    "conv": Subject(_example("conv"), ["*.sv"], MOBILENETS, 42),
    "dot": Subject(_example("dot"), ["*.sv"], [*MOBILENETS, "ad01_int8"], 30),
    "requantizer": Subject(_example("requantizer"), ["*.sv"], MOBILENETS, 40),
    "systolic": Subject(_example("systolic"), ["*.sv"], [MOBILENETS[0], "kws_ref_model"], 30),
    "cfu-kws": Subject(CfuKws, ["cfu.sv", "mac.sv"], ["kws_ref_model"], 32),
    "async-fifo": Subject(AsyncFifo, ["*.v"], ["kws_ref_model", "micro_speech_quantized"], 20, True),
    "picorv32": Subject(Picorv32, ["*.v"], ["ad01_int8", "micro_speech_quantized"], 10, True),
}


def working_copy(target: rtl.RtlTarget, folder: Path) -> rtl.RtlTarget:
    """The same target on a copy of its Verilog in `folder`, set up to build quickly."""
    original = target.design()
    root = original.root if original.files[0].is_relative_to(original.root) else original.files[0].parent
    shutil.copytree(root, folder, copy_function=shutil.copyfile)

    def moved(paths: Sequence[Path]) -> tuple[Path, ...]:
        return tuple(folder / path.relative_to(root) if path.is_relative_to(root) else path for path in paths)

    design = copy.copy(original)
    design.root, design.watchdog = folder, WATCHDOG
    design.files, design.include_folders = moved(original.files), moved(original.include_folders)
    # `check` asks for random 'x bits. With the flag always on, its build is the same as the networks'.
    design.flags = (*original.flags, "--x-assign", "unique", "-CFLAGS", "-O1")
    # Looking for edits before each case is a fifth of the time, so `edit` says when there is one.
    design.build = functools.cache(design.build)
    members = {"design": lambda self: design, "name": target.name}
    return type(type(target).__name__, (type(target),), members)(**target.parameters)


def edit(target: rtl.RtlTarget, file: Path, text: str) -> None:
    """Change a file of a working copy."""
    file.write_text(text)
    target.design().build.cache_clear()


class Networks:
    """What a target takes of some networks, with the tensors that the interpreter gives for a photo."""

    def __init__(self, target: rtl.RtlTarget, names: Sequence[str]) -> None:
        self._target = target
        self._regions = [each for name in names for each in self._regions_of(name)]

    def _regions_of(self, name: str) -> Iterator[tuple[Region, list[np.ndarray], list[np.ndarray]]]:
        graph = byoc.load(model_path(name))
        planned = plan(graph, [self._target])
        photo = DATA / "images" / "parrot.jpg"
        inputs = byoc.compile(graph).bind([photo], {}) if name in MOBILENETS else seeded_inputs(graph, 0)
        known = dict(trace(planned.graph, *inputs))
        regions = [region for owner, region in planned.regions if owner]
        assert regions, f"{self._target.name} takes nothing of {name}"
        for region in regions:
            inputs, outputs = ([known[value] for value in side] for side in (region.inputs, region.outputs))
            yield region, list(map(np.ascontiguousarray, inputs)), outputs

    def are_right(self) -> bool:
        """Whether every region gives the right results, as `byoc run` would require."""
        try:
            return all(
                all(map(np.array_equal, self._target.compile(region)(inputs, Meter((), len)), expected))
                for region, inputs, expected in self._regions
            )
        except HardwareError:
            return False
