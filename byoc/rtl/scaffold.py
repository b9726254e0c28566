"""Start a user's target from the adder in hw/adder."""

import os
from pathlib import Path

from byoc.errors import InputError
from byoc.files import NOTHING, make_folder, replacing, shipped

FILES = ("adder.sv", "target.py", "test_adder.py")


def scaffold(folder: str | os.PathLike[str]) -> list[Path]:
    """Write a working target into a folder, and nothing at all if that would replace a file."""
    paths = [Path(folder).expanduser() / name for name in FILES]
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise InputError(f"{taken[0]} exists already; give another folder")
    make_folder(folder)
    for path in paths:
        with replacing(path, NOTHING) as file:
            file.write(shipped("hw", "adder", path.name).read_bytes())
    return paths
