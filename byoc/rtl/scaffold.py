"""Start a user's target from one of the small designs in hw/."""

import os
from pathlib import Path

from byoc.errors import InputError
from byoc.files import NOTHING, make_folder, replacing, shipped


def scaffold(folder: str | os.PathLike[str], kind: str = "adder") -> list[Path]:
    """Copy the Verilog, target and bench in hw/KIND to a folder, unless that would replace a file."""
    paths = [Path(folder).expanduser() / name for name in (f"{kind}.sv", "target.py", f"test_{kind}.py")]
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise InputError(f"{taken[0]} exists already; give another folder")
    make_folder(folder)
    for path in paths:
        with replacing(path, NOTHING) as file:
            file.write(shipped("hw", kind, path.name).read_bytes())
    return paths
