"""Synthesize a design with Yosys for a Lattice ECP5, and count its cells."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from byoc import cache
from byoc.errors import ToolError
from byoc.rtl import Design
from byoc.rtl.building.toolchain import require
from byoc.rtl.building.verilog import Verilog
from byoc.rtl.building.wrapper import with_plain_ports

# What each cell takes, as nextpnr packs it: a carry cell is two LUTs, and a 16x4 RAM is four
# with two more for its write port.
_TAKES = {
    "luts": {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6},
    "flip_flops": {"TRELLIS_FF": 1},
    "dsps": {"MULT18X18D": 1},
    "brams": {"DP16KD": 1, "PDPW16KD": 1},
}
_MOST_ERROR_LINES = 12


@dataclass(frozen=True)
class Synthesis:
    cells: Mapping[str, int]
    """How many there are of each type."""
    netlist: Path
    """In Yosys's JSON, which nextpnr reads."""
    version: str

    @property
    def area(self) -> dict[str, int]:
        """4-input LUTs, flip-flops, 18x18 multipliers and 18-kilobit block RAMs."""
        return {
            resource: sum(weight * self.cells.get(cell, 0) for cell, weight in takes.items())
            for resource, takes in _TAKES.items()
        }


def synthesize(design: Design) -> Synthesis:
    """Runs `synth_ecp5`, unless the cache has its result."""
    # The last stage only renames and checks, and takes long on a large design.
    flow = [
        f"synth_ecp5 -top {with_plain_ports(design).module} -run :check",
        "hierarchy -check",
        "blackbox =A:whitebox",
    ]
    folder = run_yosys(
        design, [*flow, "tee -q -o {out}/cells.json stat -json", "write_json {out}/netlist.json"]
    )
    cells = json.loads((folder / "cells.json").read_bytes())["design"]["num_cells_by_type"]
    return Synthesis(cells, folder / "netlist.json", require("yosys").version)


def run_yosys(design: Design, commands: Sequence[str]) -> Path:
    """Read the design and run commands on it. Returns the cached folder that they call `{out}`."""
    yosys = require("yosys")

    def fill(folder: Path) -> None:
        log = folder / "yosys.log"
        with tempfile.TemporaryDirectory(prefix="byoc-") as name:
            # Yosys splits its commands at spaces and ";", so the user's text goes in a file of
            # arguments, and the output folder goes by a link.
            scratch = Path(name)
            _link_data_files(design, scratch)
            (scratch / ".byoc-out").symlink_to(folder)
            arguments = _arguments(with_plain_ports(design))
            (scratch / ".byoc.f").write_bytes(os.fsencode("\n".join(map(_quoted, arguments))))
            script = ["read_slang -f .byoc.f", *(each.replace("{out}", ".byoc-out") for each in commands)]
            ran = yosys.run("-l", log, "-p", "; ".join(script), cwd=scratch)
        if ran.returncode:
            raise ToolError(f"Yosys cannot synthesize {design.top}:\n{_errors(ran.stdout)}\nIts log is {log}")
        if design.fingerprint() != fingerprint:
            raise ToolError(f"the sources of {design.top} changed while Yosys ran; run it again")

    fingerprint = design.fingerprint()
    return cache.entry("synthesis", cache.digest(yosys.version, fingerprint, *_READING, *commands), fill)


# As lenient as Verilator is, and deaf to what only a simulation means.
_READING = (
    "--single-unit",
    "--libraries-inherit-macros",
    "--incdir-first",
    "--compat=vcs",
    "--timescale=1ns/1ps",
    "--ignore-assertions",
    "--ignore-timing",
    "--unroll-limit=65536",
)


def _arguments(design: Verilog) -> Iterator[str]:
    yield from (*_READING, "--top", design.module)
    for folder in design.source_folders:
        yield from ("-I", str(folder), "-y", str(folder))
    for name, text in design.defines.items():
        yield from ("-D", name if text is None else f"{name}={text}")
    for name, text in design.literals.items():
        yield from ("-G", f"{name}={text}")
    yield from map(str, design.verilog_files)


def _quoted(argument: str) -> str:
    return re.sub(r"[^\w/.=-]", r"\\\g<0>", argument)


def _link_data_files(design: Design, scratch: Path) -> None:
    """So that `$readmemh` finds by a relative path what the simulation finds."""
    for folder in design.search_folders:
        for path in folder.iterdir():
            if not (link := scratch / path.name).is_symlink():
                link.symlink_to(path)


def _errors(log: str) -> str:
    lines = log.splitlines()
    errors = [line for line in lines if re.search(r"\berror:", line, re.IGNORECASE)]
    return "\n".join(errors[:_MOST_ERROR_LINES] or lines[-_MOST_ERROR_LINES:])
