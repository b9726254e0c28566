"""Verilator's -Wall lint. `python -m byoc.rtl.lint [FOLDER...]` does each design in hw/ by default."""

import re
import sys
from pathlib import Path

from byoc.errors import ByocError
from byoc.files import shipped
from byoc.rtl.building.toolchain import toolchain
from byoc.rtl.building.verilator import design_arguments, diagnostics
from byoc.rtl.building.wrapper import with_plain_ports
from byoc.rtl.design import Design


def lint(design: Design) -> str:
    """Verilator's errors and warnings for a design, or "" if it is clean."""
    arguments = design_arguments(with_plain_ports(design))
    result = toolchain().verilator.run("--lint-only", "-Wall", *arguments, cwd=design.root)
    return diagnostics(result.stdout, design.root, "Error", "Warning") if result.returncode else ""


def design_in(folder: Path) -> Design:
    """The folder NAME holds the module NAME, in the files of NAME.f or else in all its .sv files."""
    listed = f"{folder.name}.f"
    if (folder / listed).exists():
        return Design(listed, top=folder.name, root=folder)
    # The module may have capitals that the folder lacks, as CFU Playground's `Cfu` does.
    text = b"\n".join(file.read_bytes() for file in sorted(folder.glob("*.sv"))).decode(errors="replace")
    names = re.findall(rf"^module ({re.escape(folder.name)})\b", text, re.MULTILINE | re.IGNORECASE)
    return Design("*.sv", top=max(names, default=folder.name), root=folder)


def main(arguments: list[str]) -> int:
    folders = [Path(each).resolve() for each in arguments] or sorted(
        filter(Path.is_dir, shipped("hw").iterdir())
    )
    status = 0
    for folder in folders:
        try:
            complaints = lint(design_in(folder))
        except ByocError as error:
            complaints = str(error)
        print(f"{folder.name}: {complaints or 'clean'}")
        status |= bool(complaints)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
