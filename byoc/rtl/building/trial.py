"""Find out whether a Verilator and a compiler work together, by building a design with them once."""

import ctypes
import sys
import tempfile
from pathlib import Path

from byoc import cache
from byoc.errors import TargetError, ToolError
from byoc.rtl.building.cxx import Compilation, identity
from byoc.rtl.building.programs import Toolchain
from byoc.rtl.building.verilator import verilate
from byoc.rtl.building.verilog import Verilog

_DESIGN = "module trial (input clk, d, output logic q); always_ff @(posedge clk) q <= d; endmodule\n"


def trial_failure(pair: Toolchain, try_again: bool) -> str:
    """Why the pair cannot build and load a design, or "" if it can. The answer is kept in the cache."""
    failure: str | None = cache.recall("trials", identity(pair))
    if failure is None or (failure and try_again):
        failure = _build(pair)
        cache.remember("trials", identity(pair), failure)
        if failure:
            tools = f"{pair.verilator.path} with {pair.compiler.path}"
            print(f"byoc: passing over {tools}, which cannot build a design: {failure}", file=sys.stderr)
    return failure


def _build(pair: Toolchain) -> str:
    with tempfile.TemporaryDirectory(prefix="byoc-") as scratch:
        folder = Path(scratch).resolve()
        (folder / "trial.sv").write_text(_DESIGN)
        try:
            verilate(pair.verilator, Verilog(folder, "trial.sv", None, None, (), None, ()), (), folder)
            Compilation(pair, folder).link_library(folder / "trial.so")
            ctypes.CDLL(str(folder / "trial.so"))
        except (OSError, TargetError, ToolError) as error:
            return str(error)
    return ""
