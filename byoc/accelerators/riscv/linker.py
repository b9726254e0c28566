"""Links a region's object code into a ROM, with the linker and the soft floats that Zig ships."""

import importlib.metadata
import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path

from byoc import cache
from byoc.cpu.machine import Machine
from byoc.errors import ToolError
from byoc.files import python_files

_START, _SCRIPT = (Path(__file__).with_name(name) for name in ("start.S", "memory.ld"))

STACK_BYTES = 16 << 10


def installed(package: str) -> Path:
    """The folder of a package that the extra `riscv` installs."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ToolError(f"target riscv needs the package {package}; run: pip install 'byoc-rtl[riscv]'")
    return Path(spec.origin).parent


def linker_digest() -> str:
    """Changes with all that `link` adds to the object code, and with the code that asks for it."""
    installed("ziglang")
    code = cache.digest_of_code([_START, _SCRIPT, *python_files("accelerators/riscv")])
    return cache.digest(importlib.metadata.version("ziglang"), code)


def _zig(folder: str, *arguments: str | Path) -> None:
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), folder)
    command = [installed("ziglang") / "zig", *arguments]
    finished = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | caches,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if finished.returncode:
        raise ToolError(f"zig {arguments[0]} could not make the RISC-V firmware:\n{finished.stderr.strip()}")


def _runtime(machine: Machine) -> Path:
    """A library of the start-up code, and of the arithmetic for which the core has no instruction."""

    def build(entry: Path) -> None:
        processor = "+".join(["generic_rv32", *machine.isa.features])
        system = f"riscv32-freestanding-{'eabihf' if 'f' in machine.isa.features else 'none'}"
        options = "-target", system, "-mcpu", processor, "-OReleaseFast", "-fcompiler-rt", "-fstrip"
        with tempfile.TemporaryDirectory() as folder:
            _zig(folder, "build-lib", _START, *options, f"-femit-bin={entry / 'runtime.a'}")

    return cache.entry("riscv", cache.digest(linker_digest(), *machine.isa.features), build) / "runtime.a"


def link(code: bytes, machine: Machine, reset_address: int) -> bytes:
    """The ROM for code that defines `main`. The symbol `ram` is the first address after it."""
    symbols = f"--defsym=reset_address={reset_address}", f"--defsym=stack_bytes={STACK_BYTES}"
    options = "--gc-sections", "--oformat=binary", "--undefined=_start", "-T", _SCRIPT, "-o", "rom"
    runtime = _runtime(machine)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "region.o").write_bytes(code)
        _zig(folder, "ld.lld", *symbols, *options, "region.o", runtime)
        return Path(folder, "rom").read_bytes()
