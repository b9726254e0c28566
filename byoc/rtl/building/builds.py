"""A design as a library that Python can load, cached by content."""

import dataclasses
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache as once
from pathlib import Path

from byoc import cache
from byoc.errors import ToolError
from byoc.rtl.building.cxx import Compilation, identity, produce
from byoc.rtl.building.ports import Port
from byoc.rtl.building.renaming import rename_ports
from byoc.rtl.building.toolchain import toolchain
from byoc.rtl.building.verilator import design_arguments, verilate
from byoc.rtl.building.verilog import Verilog
from byoc.rtl.building.wrapper import with_plain_ports

_SECONDS_UNANNOUNCED = 3


def cached_build(
    design: Verilog,
    flags: Sequence[str],
    name: str,
    link: Callable[[Compilation, Path], None],
    check: Callable[[Sequence[Port]], object] = len,
    salt: str = "",
) -> tuple[Path, tuple[Port, ...]]:
    """Build a design, and return the linked file and the ports. `check` sees the ports before compiling.

    Builds are stored under the hash of their C++. A note for each command line says which names
    Verilator looked up and what came of them. It does not run again while they lead to the same files.
    """
    tools, search = toolchain(), design.search_path()
    settings = sorted(f"{key}={text}" for key, text in os.environ.items() if key.startswith("VERILATOR_"))
    arguments = [*flags, *design_arguments(design), design.wrapper_settings]
    command = cache.digest(
        identity(tools), _own_digest(), str(design.root), name, salt, *settings, *arguments
    )
    note = cache.recall("lookups", command)
    if note and (entry := cache.find("builds", note["build"])):
        found = search.find(note["names"], map(Path, note["files"]))
        if note["state"] == search.digest([*found, *search.flag_files]):
            return entry / name, tuple(Port(*port) for port in note["ports"])

    with tempfile.TemporaryDirectory(prefix="byoc-") as scratch, _announced(design):
        folder, started = Path(scratch), time.time_ns()
        verilated = verilate(tools.verilator, with_plain_ports(design), flags, folder)
        names = search.names_of(verilated.files)
        found = [*search.find(names, verilated.files), *search.flag_files]
        state = search.digest(found)
        edited_meanwhile = any(started <= file.stat().st_ctime_ns <= time.time_ns() for file in found)
        check(verilated.ports)
        compilation = Compilation(tools, folder)

        def make(output: Path) -> None:
            try:
                link(compilation, output)
            except ToolError:
                rename_ports(folder)  # Only the compiler knows all the names that C++ has taken.
                link(compilation, output)

        key = cache.digest(compilation.key(), name, salt)
        product = produce("builds", key, name, make)
    if not edited_meanwhile:
        ports = [dataclasses.astuple(port) for port in verilated.ports]
        files = list(map(str, verilated.files))
        note = {"build": key, "state": state, "names": names, "files": files, "ports": ports}
        cache.remember("lookups", command, note)
    return product, verilated.ports


@once
def _own_digest() -> str:
    """Changes with the code that writes wrappers and runs Verilator."""
    return cache.digest_of_files(Path(__file__).parent.glob("*.py"))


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
