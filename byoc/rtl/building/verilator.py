"""Run Verilator on a design, and read back its ports and the files that it used."""

import math
import os
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from byoc.errors import TargetError, ToolError
from byoc.rtl.building.advice import advice
from byoc.rtl.building.ports import Port
from byoc.rtl.building.programs import Argument, Tool
from byoc.rtl.building.sources import require_verilog
from byoc.rtl.building.tree import Syntax, SyntaxTree, constant
from byoc.rtl.building.verilog import Verilog

PREFIX = "Vtop"
# Other people's RTL has lint warnings and delays, neither of which changes a clocked design.
_LENIENT = ("-Wno-fatal", "-Wno-lint", "-Wno-style", "--no-timing")
# A design's own refusal of its parameters is more than a warning.
_STRICT = ("-Werror-USERERROR", "-Werror-USERFATAL")
# Errors in sound Verilog, and the flags that cure them.
_CURES = {
    "same name as instance": "--l2-name top_module_",  # a port named as its module
    "same name as port: 'std'": "--no-std-package",
    r"\.v:\d+:\d+: syntax error": "+1364-2005ext+v",  # later keywords as names
}
# Verilator replaces a long name with its hash, by which no bus could find a port.
_NO_HASHED_NAMES = ("--comp-limit-syms", "0")


@dataclass(frozen=True)
class Verilated:
    ports: tuple[Port, ...]
    files: tuple[Path, ...]
    """Every file that Verilator read."""


def design_arguments(design: Verilog) -> list[str]:
    """Paths count from the design's root, so that a copy of it elsewhere gives the same C++."""

    def short(path: Path) -> str:
        return f"./{path.relative_to(design.root)}" if path.is_relative_to(design.root) else str(path)

    # Verilator looks for a listed file along the search path too, where another may have its name.
    search = design.search_path()
    listed = {file: short(file) for file in design.files}
    found = Counter(file.name for file in search.find(listed.values()))
    return [
        *("--top-module", design.module, "--relative-includes"),
        *(f"-I{short(folder)}" for folder in design.include_folders),
        *(word for folder in design.library_folders for word in ("-y", short(folder))),
        *(f"-D{name}" if text is None else f"-D{name}={text}" for name, text in design.defines.items()),
        *(f"-G{name}={text}" for name, text in design.literals.items()),
        *design.flags,
        *(name if found[file.name] == 1 else str(file) for file, name in listed.items()),
    ]


def preprocess(verilator: Tool, design: Verilog) -> str:
    """The text of the design's files, with macros and includes filled in."""
    return verilator.run("-E", "-P", *design_arguments(design), cwd=design.root).stdout


def elaborate(verilator: Tool, design: Verilog, *flags: str) -> SyntaxTree:
    with tempfile.TemporaryDirectory(prefix="byoc-") as folder:
        _run(verilator, design, flags, ["--json-only", "--Mdir", folder])
        return SyntaxTree(Path(folder, f"{PREFIX}.tree.json"))


def _run(verilator: Tool, design: Verilog, flags: Sequence[str], *jobs: Sequence[Argument]) -> None:
    """Run Verilator once for each job, all at the same time."""
    common = [
        "--prefix",
        PREFIX,
        "--timescale",
        design.timescale,
        *_LENIENT,
        *_STRICT,
        *flags,
        *design_arguments(design),
    ]

    def errors(*cures: str) -> str:
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(lambda job: verilator.run(*job, *cures, *common, cwd=design.root), jobs))
        return next(
            (each.stdout or f"exit status {each.returncode}" for each in results if each.returncode), ""
        )

    if output := errors():
        cures = [word for sign, cure in _CURES.items() if re.search(sign, output) for word in cure.split()]
        if not cures or errors(*cures):
            lines = [diagnostics(output, design.root, "Error"), *advice(design, output)]
            raise ToolError("\n".join([f"Verilator rejects {design.top}:", *lines]))


def verilate(verilator: Tool, design: Verilog, flags: Sequence[str], folder: Path) -> Verilated:
    """Write the design's C++ into a folder."""
    jobs: list[list[Argument]] = [
        ["--cc", "-O3", "--assert", "--Mdir", folder],
        ["--json-only", "--Mdir", folder / "tree"],
    ]
    _run(verilator, design, flags, *jobs)
    tree = SyntaxTree(folder / "tree" / f"{PREFIX}.tree.json")
    variables = tree.children(tree.top, "VAR")
    _check_parameters(design, variables)
    ports = [each for each in variables if each.get("direction", "NONE") != "NONE"]
    if any("__Vhsh" in port["name"] for port in ports) and _NO_HASHED_NAMES[0] not in flags:
        return verilate(verilator, design, [*flags, *_NO_HASHED_NAMES], folder)
    header = (folder / f"{PREFIX}.h").read_text()
    found = [_port(each, header) for each in ports]
    (folder / "ports.inc").write_text("".join(f"&top.{member},\n" for _, member in found))
    listing = os.fsdecode((folder / f"{PREFIX}__verFiles.dat").read_bytes())
    read = [
        design.root / name for name in re.findall(r'^S [ \d]*(?:"[^"]*" )?"(.*)"$', listing, re.MULTILINE)
    ]
    # The list also has Verilator's own program, and whatever a `line directive names.
    files = [file for file in read if not file.name.startswith("verilator_bin") and os.path.isfile(file)]  # noqa: PTH113
    for file in files:
        require_verilog(file)
    return Verilated(tuple(port for port, _ in found), tuple(files))


def diagnostics(output: str, root: Path, *kinds: str) -> str:
    """The first few messages of these kinds, with their source lines and whole paths."""
    output = re.sub(
        r" *\.\.\. Looked in:\n(?: +[^ \n].*\n)*", "", output
    )  # dozens of paths that are not there
    messages = [
        re.sub(r"^(%[\w-]+: )(.+?)(?=:\d+:)", lambda found: f"{found[1]}{root / found[2]}", message.rstrip())
        for message in re.split(r"^(?=%)", output, flags=re.MULTILINE)
        if message.startswith(tuple(f"%{kind}" for kind in kinds)) and "Exiting due to" not in message
    ]
    lines = "\n".join(messages[:10] or output.splitlines()[-20:]).splitlines()
    return "\n".join(line for line in lines if not re.search(r"See the manual|description see", line))


def _check_parameters(design: Verilog, variables: list[Syntax]) -> None:
    """Verilog cuts a value down to its parameter's width, and the driver would not know."""
    for variable in variables:
        given = design.parameters.get(variable["name"])
        bits, _ = constant(variable) or (0, 0)
        if isinstance(given, int | np.integer) and bits and not -(2 ** (bits - 1)) <= given < 2**bits:
            raise TargetError(
                f"parameter {variable['name']} of {design.top} has {bits} bits, too few for {given}"
            )


def _port(variable: Syntax, header: str) -> tuple[Port, str]:
    """The tree has each port's name and direction, and the header its size."""
    name = (variable.get("verilogName") or variable["name"]).removeprefix("\\").rstrip(" ")
    member = rf"(?P<member>(?:__SYM__)?{re.escape(variable['origName'])})"
    bits = r"(?P<left>-?\d+)[,:](?P<right>-?\d+)"
    for declaration in (
        rf"VL_(?:IN|OUT)\w*\(\(?&{member}\)?(?P<extents>(?:\[\d+\])*),{bits}",
        rf"VlUnpacked<.*/\*{bits}\*/(?P<extents>(?:, \d+>)+) &{member};",
    ):
        if found := re.search(declaration, header):
            width = abs(int(found["left"]) - int(found["right"])) + 1
            elements = math.prod(map(int, re.findall(r"\d+", found["extents"])))
            return Port(name, variable["direction"] == "INPUT", width, elements), found["member"]
    raise TargetError(
        f"port {name} is not made of bits; a top module's ports may be vectors, packed structs and "
        f"arrays of them"
    )
