"""Compile Verilator's output. What does not depend on the design is compiled once and cached."""

import os
import platform
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache as once
from pathlib import Path

from byoc import cache
from byoc.errors import ToolError
from byoc.files import shipped
from byoc.rtl.building import hints
from byoc.rtl.building.programs import Argument, Toolchain
from byoc.rtl.building.verilator import PREFIX

# Below this many bytes of C++, starting a second compiler costs more than it saves.
_SMALL = 400_000
_SWITCHES = ("VM_COVERAGE", "VM_TIMING", "VM_TRACE", "VM_TRACE_FST", "VM_TRACE_VCD")


@once
def harness_digest() -> str:
    """Changes with sim/ and with the way that it is compiled."""
    return cache.digest_of_files([*shipped("sim").glob("*.[ch]*"), Path(__file__), Path(hints.__file__)])


@once
def _machine() -> str:
    """Code for one processor and C library must not be loaded by another machine that shares the cache."""
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    processor = (line for line in lines if line.startswith(("model name", "flags", "Features", "CPU part")))
    return "".join([*processor, *platform.libc_ver()])


def identity(toolchain: Toolchain) -> str:
    """All beside the design that decides what a build gives."""
    tools = (toolchain.verilator, toolchain.compiler)
    return cache.digest(*(f"{tool.path} {tool.version}" for tool in tools), _machine(), harness_digest())


def produce(kind: str, key: str, name: str, make: Callable[[Path], object]) -> Path:
    """A cached file. It is made elsewhere, since a killed build's compiler lives on and keeps writing."""

    def fill(entry: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="byoc-") as scratch:
            make(Path(scratch) / name)
            shutil.move(Path(scratch) / name, entry / name)

    return cache.entry(kind, key, fill) / name


def _make_variables(*makefiles: Path) -> dict[str, list[str]]:
    """File lists and flags come from Verilator's makefiles, so that they follow its releases."""
    variables: dict[str, list[str]] = {}
    for makefile in makefiles:
        text = makefile.read_text(errors="replace").replace("\\\n", " ")
        for name, words in re.findall(r"^((?:VM|CFG)_\w+) *\+?= *(.*)$", text, re.MULTILINE):
            variables.setdefault(name, []).extend(shlex.split(words))
    return variables


class Compilation:
    """The C++ that Verilator wrote into one folder."""

    def __init__(self, toolchain: Toolchain, folder: Path) -> None:
        self._toolchain, self._folder, self._include = toolchain, folder, toolchain.root / "include"
        self._make = _make_variables(
            self._include / "verilated.mk", folder / f"{PREFIX}_classes.mk", folder / f"{PREFIX}.mk"
        )
        native = "-march=native" if os.uname().machine == "x86_64" else "-mcpu=native"
        self._flags = [
            *("-std=gnu++17", native, "-fPIC", "-fno-semantic-interposition", "-w", "-DVERILATOR=1"),
            *(f"-I{path}" for path in (self._include, self._include / "vltstd")),
        ]
        self._switches = [f"-D{name}={self._make[name][0]}" for name in _SWITCHES]
        # Verilator turns delays and waits into coroutines, which came with C++20.
        self._coroutines = []
        if self._make["VM_TIMING"] == ["1"]:
            self._coroutines = [
                "-std=gnu++20",
                *([] if "clang" in toolchain.compiler.path.name else ["-fcoroutines"]),
            ]
        # FST needs compression libraries, which a conda prefix has beside Verilator.
        self._prefix = toolchain.root.parent.parent
        self._writes_fst = self._make["VM_TRACE_FST"] == ["1"]
        if self._writes_fst:
            self._switches += ["-idirafter", str(self._prefix / "include")]

    def key(self) -> str:
        files = sorted(file for file in self._folder.iterdir() if file.suffix in (".cpp", ".h", ".inc"))
        user_flags = [*self._make["VM_USER_CFLAGS"], *self._make["VM_USER_LDLIBS"]]
        files += [Path(flag) for flag in user_flags if os.path.isfile(flag)]  # noqa: PTH113
        return cache.digest(identity(self._toolchain), *user_flags, *(file.read_bytes() for file in files))

    def link_library(self, output: Path) -> None:
        """The design with the harness. Only the harness's functions are visible from outside."""
        script = self._folder / "exports.map"
        script.write_text("{ global: byoc_*; local: *; };\n")
        root = self._folder / f"{PREFIX}___024root.h"
        _edit(root, hints.with_aligned_signals)
        for source in self._sources(self._folder, "VM_CLASSES_FAST"):
            _edit(source, hints.with_branch_hints)
        # For `renew_edges` in sim/model.cpp: where Verilator keeps the last value of each clock and reset.
        edges = re.findall(r"CData/\*0:0\*/ (__Vtrigprevexpr\w+);", root.read_text(errors="replace"))
        (self._folder / "edges.inc").write_text("".join(f"&top.rootp->{name},\n" for name in edges))
        hooks = ["-include", str(shipped("sim", "hooks.h"))]
        objects = self._objects(shipped("sim", "harness.cpp"), hooks, [shipped("sim", "model.cpp")])
        flags = ["-shared", f"-Wl,--version-script={script.name}", "-Wl,--wrap=fopen,-z,defs"]
        try:
            # Python's libstdc++ may be older than the compiler's, so the library carries its own.
            self._link(output, objects, *flags, "-static-libstdc++", "-static-libgcc")
        except ToolError:
            # Fedora and RHEL ship the static library in a package that few people install.
            self._link(output, objects, *flags)

    def link_program(self, output: Path, main: Path, *flags: str) -> None:
        """The design with another `main`, such as cocotb's."""
        self._link(output, self._objects(None, ["-DVM_VPI=1"], [main]), "-rdynamic", *flags)

    def _sources(self, folder: Path, *lists: str) -> list[Path]:
        return [folder / f"{name}.cpp" for each in lists for name in self._make.get(each, ())]

    def _objects(self, harness: Path | None, runtime_flags: list[str], own: list[Path]) -> list[Path]:
        fast = self._sources(self._folder, "VM_CLASSES_FAST", "VM_SUPPORT_FAST")
        slow = self._sources(self._folder, "VM_CLASSES_SLOW", "VM_SUPPORT_SLOW")
        runtime = self._sources(self._include, "VM_GLOBAL_FAST", "VM_GLOBAL_SLOW")
        cores = len(os.sched_getaffinity(0))
        if sum(file.stat().st_size for file in fast + slow) < _SMALL:
            units = [(fast + slow + own, "-O3")]
        else:
            # The linker keeps the first copy of an inline function, so optimized units come first.
            units = [*((group, "-O3") for group in _balanced(fast, own, cores)), (slow, "-O0")]
        with ThreadPoolExecutor(cores) as pool:
            shared = [
                pool.submit(self._shared, file, runtime_flags) for file in filter(None, [*runtime, harness])
            ]
            header = pool.submit(self._precompiled_header).result()
            jobs = [pool.submit(self._unit, number, *unit, header) for number, unit in enumerate(units)]
            return [job.result() for job in jobs + shared]

    def _unit(self, number: int, files: Sequence[Path], level: str, header: Path) -> Path:
        unit = self._folder / f"unit{number}.cc"
        files = [shipped("sim", "words.h"), *files]
        unit.write_text("".join(f"#include <{file.name}>\n" for file in files))
        flags = [f"-I{folder}" for folder in dict.fromkeys(file.parent for file in files)]
        # With waveforms or delays, verilated.h is not what was precompiled.
        if level == "-O3" and self._make["VM_TRACE"] == ["0"] and not self._coroutines:
            flags += ["-include", str(header)]
        flags += ["-fno-access-control"]  # for sim/model.cpp
        flags += [*self._flags, *self._coroutines, *self._switches, *self._make["VM_USER_CFLAGS"]]
        self._run(level, *flags, "-c", unit, "-o", unit.with_suffix(".o"))
        return unit.with_suffix(".o")

    def _shared(self, source: Path, flags: list[str]) -> Path:
        if "fst" in source.name:
            flags = [*flags, *self._switches]
        if "timing" in source.name:
            flags = [*flags, *self._coroutines]
        key = cache.digest(identity(self._toolchain), source.name, *flags)
        command = ["-O2", *self._flags, *flags, "-c", str(source)]
        return produce("objects", key, f"{source.stem}.o", lambda output: self._run(*command, "-o", output))

    def _precompiled_header(self) -> Path:
        """Parsing Verilator's headers would be most of the time that a small design takes."""

        def make(output: Path) -> None:
            output.mkdir()
            (output / "runtime.h").write_text('#include "verilated.h"\n')
            header = ["-DVM_TRACE=0", "-c", "-x", "c++-header", str(self._include / "verilated.h")]
            self._run("-O3", *self._flags, *header, "-o", output / "runtime.h.gch")

        return produce("objects", identity(self._toolchain), "header", make) / "runtime.h"

    def _link(self, output: Path, objects: Sequence[Path], *flags: str) -> None:
        libraries = ["-Wl,--as-needed", *self._make["CFG_LDLIBS_THREADS"], "-ldl", "-lrt"]
        libraries += self._make["VM_USER_LDLIBS"]
        if self._writes_fst:
            folder = self._prefix / "lib"
            libraries += [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lz"]
            libraries += ["-llz4"] if (self._include / "fstcpp").is_dir() else []
        self._run(*objects, *flags, *libraries, "-Wl,--strip-debug", "-o", output)

    def _run(self, *arguments: Argument) -> None:
        result = self._toolchain.compiler.run(*arguments, cwd=self._folder)
        if result.returncode:
            called = re.search(r"undefined reference to `(\w+)'", result.stdout)
            if called and (self._folder / f"{PREFIX}__Dpi.h").exists():
                raise ToolError(f"the design imports the C function {called[1]}, and byoc has no DPI")
            errors = [line for line in result.stdout.splitlines() if not line.startswith(("In file", " "))]
            raise ToolError(f"{self._toolchain.compiler.path} failed:\n" + "\n".join(errors[:10]))


def _edit(file: Path, change: Callable[[str], str]) -> None:
    file.write_text(change(file.read_text(errors="surrogateescape")), errors="surrogateescape")


def _balanced(files: Sequence[Path], callers: Sequence[Path], count: int) -> list[list[Path]]:
    """At most `count` groups of about equal size.

    The first holds the callers and the files with Verilator's scheduler, whose many small functions can
    then be inlined.
    """
    scheduler = [file for file in files if file.stem in (PREFIX, f"{PREFIX}___024root__0")]
    groups: list[list[Path]] = [[*scheduler, *callers], *([] for _ in range(count - 1))]
    others = [file for file in files if file not in scheduler]
    for file in sorted(others, key=lambda file: -file.stat().st_size):
        min(groups, key=lambda group: sum(each.stat().st_size for each in group)).append(file)
    return [group for group in groups if group]
