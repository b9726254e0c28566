"""Run a cocotb bench on a design, under Verilator or Icarus."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from byoc.errors import HardwareError, InputError, ToolError
from byoc.rtl.building.builds import cached_build
from byoc.rtl.building.cxx import Compilation
from byoc.rtl.building.programs import run
from byoc.rtl.building.toolchain import require
from byoc.rtl.building.verilog import Verilog
from byoc.rtl.building.wrapper import with_plain_ports
from byoc.rtl.design import Design
from byoc.rtl.running import probes


def run_bench(
    design: Design,
    bench: str | os.PathLike[str],
    *,
    simulator: Literal["verilator", "icarus"] = "verilator",
    tests: str | None = None,
    env: Mapping[str, object] | None = None,
    seed: int = 0,
) -> list[str]:
    """Run the cocotb tests in a Python file, or those whose names match the regular expression `tests`.

    Returns their names. Raises unless some ran and all passed. The bench finds `env` in `os.environ`.
    """
    try:
        from cocotb_tools.config import pygpi_entry_point
        from find_libpython import find_libpython
    except ImportError as error:
        raise ToolError("benches need cocotb 2.1; install byoc with its cocotb extra") from error
    module = Path(bench).resolve()
    if not module.is_file():
        raise InputError(f"there is no bench {bench}")
    if simulator not in ("verilator", "icarus"):
        raise InputError(f'the simulator is "verilator" or "icarus", not {simulator!r}')

    with tempfile.TemporaryDirectory(prefix="byoc-") as scratch, ExitStack() as stack:
        folder, coverage = Path(scratch), probes.COVERAGE.get()
        plain = with_plain_ports(design)
        command = _icarus(plain, folder) if simulator == "icarus" else _verilator(plain, coverage)
        if coverage and simulator == "verilator":
            command.append(
                f"+verilator+coverage+file+{stack.enter_context(coverage.collecting(design.root))}"
            )

        # cocotb's runner would build the design again, so it is started as its manual says for custom flows.
        results, libpython = folder / "results.xml", os.environ.get("LIBPYTHON_LOC") or find_libpython()
        if not libpython:
            raise ToolError(
                "cocotb needs a Python that was built with a shared library, and this one has none"
            )
        environment = {
            "GPI_USERS": f"{libpython};{pygpi_entry_point()}",
            "COCOTB_TRUST_INERTIAL_WRITES": str(int(simulator == "verilator")),
            **os.environ,
            "PYGPI_PYTHON_BIN": sys.executable,
            "PYTHONPATH": os.pathsep.join([str(module.parent), *map(str, sys.path)]),
            "COCOTB_TOPLEVEL": plain.module,
            "COCOTB_TEST_MODULES": module.stem,
            "COCOTB_TEST_FILTER": tests or "",
            "COCOTB_RANDOM_SEED": str(seed),
            "COCOTB_RESULTS_FILE": str(results),
            **{name: str(value) for name, value in (env or {}).items()},
        }
        log = run(command, design.root, environment).stdout  # In that folder for $readmemh.
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
        ran = {case.get("name", ""): case for case in cases if case.find("skipped") is None}
        failed = [
            name for name, case in ran.items() if any(each.tag in ("failure", "error") for each in case)
        ]
        if failed or not ran:
            problem = f"fails {', '.join(failed)}" if failed else "finished no test"
            output = "\n".join(log.splitlines()[-150:])
            raise HardwareError(f"{design.top} {problem} of {module.name} under {simulator}:\n{output}")
        return list(ran)


def _verilator(design: Verilog, coverage: probes.Coverage | None) -> list[str]:
    import cocotb
    from cocotb_tools.config import libs_dir, share_dir

    def link(compilation: Compilation, output: Path) -> None:
        main = share_dir / "lib" / "verilator" / "verilator.cpp"
        libraries = (
            f"-L{libs_dir}",
            f"-Wl,-rpath,{libs_dir}",
            "-lcocotbvpi_verilator",
            "-Wl,--allow-shlib-undefined",
        )
        compilation.link_program(output, main, *libraries)

    flags = ("--vpi", "--public-flat-rw", *(coverage.flags if coverage else ()))
    program, _ = cached_build(design, flags, "bench", link, salt=f"{cocotb.__version__} {libs_dir}")
    return [str(program)]


def _icarus(design: Verilog, folder: Path) -> list[str]:
    from cocotb_tools.config import lib_entry

    iverilog = require("iverilog")
    (folder / "options").write_text(f"+timescale+{design.timescale}\n")
    result = iverilog.run(
        *(
            "-g2012",
            "-grelative-include",
            "-s",
            design.module,
            "-f",
            folder / "options",
            "-o",
            folder / "design.vvp",
        ),
        *(f"-I{each}" for each in (*design.include_folders, design.root)),
        *(f"-y{each}" for each in design.library_folders),
        *(f"-D{name}" if text is None else f"-D{name}={text}" for name, text in design.defines.items()),
        *(f"-P{design.module}.{name}={text}" for name, text in design.literals.items()),
        *design.verilog_files,
    )
    if result.returncode:
        raise ToolError(f"Icarus rejects {design.top}:\n" + "\n".join(result.stdout.splitlines()[:30]))
    vvp = shutil.which("vvp", path=iverilog.path.parent) or "vvp"
    return [vvp, "-m", lib_entry("vpi", "icarus"), str(folder / "design.vvp"), "-none"]
