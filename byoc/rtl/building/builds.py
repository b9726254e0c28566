"""A design as a library that Python can load, cached by content."""

import dataclasses
import multiprocessing
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from byoc import cache
from byoc.rtl.building.cxx import Compilation, identity, produce
from byoc.rtl.building.ports import Port
from byoc.rtl.building.toolchain import toolchain
from byoc.rtl.building.verilator import design_arguments, verilate
from byoc.rtl.building.verilog import Verilog

_SECONDS_UNANNOUNCED = 3


def cached_build(
    design: Verilog,
    flags: Sequence[str],
    name: str,
    link: Callable[[Compilation, Path], None],
    check: Callable[[Sequence[Port]], object] = len,
    salt: str = "",
) -> tuple[Path, tuple[Port, ...]]:
    """A file linked from the design, and the design's ports, which `check` may refuse before compiling.

    Builds are stored under the hash of their C++. A note for each command line says which files
    Verilator read and what came of them, so that it need not run again while they are unchanged.
    """
    tools = toolchain()
    command = cache.digest(identity(tools), str(design.root), name, salt, *flags, *design_arguments(design))
    with suppress(OSError):
        note = cache.recall("verilated", command)
        entry = note and cache.find("builds", note["build"])
        if entry and note["state"] == _state(design, [Path(file) for file in note["files"]]):
            return entry / name, tuple(Port(*port) for port in note["ports"])

    with tempfile.TemporaryDirectory(prefix="byoc-") as scratch, _announced(design):
        folder, started = Path(scratch), time.time_ns()
        verilated = verilate(tools.verilator, design, flags, folder)
        state = _state(design, verilated.files)
        edited_meanwhile = any(
            started <= file.stat().st_ctime_ns <= time.time_ns() for file in verilated.files
        )
        check(verilated.ports)
        (folder / "ports.inc").write_text("".join(f"&top.{member},\n" for member in verilated.members))
        compilation = Compilation(tools, folder)
        key = cache.digest(compilation.key(), name, salt)
        product = produce("builds", key, name, lambda output: link(compilation, output))
    if not edited_meanwhile:
        ports = [dataclasses.astuple(port) for port in verilated.ports]
        note = {"build": key, "state": state, "files": list(map(str, verilated.files)), "ports": ports}
        cache.remember("verilated", command, note)
    return product, verilated.ports


@contextmanager
def _announced(design: Verilog) -> Iterator[None]:
    """Tell someone at a terminal why a long build keeps them waiting."""
    message = f"byoc: compiling {design.top}; later runs will find it in the cache"
    timer = threading.Timer(_SECONDS_UNANNOUNCED, lambda: print(message, file=sys.stderr))
    if sys.stderr.isatty() and not multiprocessing.parent_process():
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _state(design: Verilog, files: Sequence[Path]) -> str:
    """The files' contents, and whether a new file would be found ahead of one of them."""
    folders = (*design.search_folders, *design.library_folders)
    rivals = bytes((folder / file.name).exists() for file in files for folder in folders)
    return cache.digest(rivals, *(file.read_bytes() for file in files))
