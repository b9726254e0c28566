"""Where byoc's own Verilog, C++ and photos are, and how it writes a user's files."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from byoc.errors import InputError

_PACKAGE = Path(__file__).resolve().parent


def shipped(*parts: str) -> Path:
    """A path under hw/, sim/ or models/: inside the package in a wheel, beside it in a checkout."""
    in_wheel = _PACKAGE / "_shipped"
    return (in_wheel if in_wheel.is_dir() else _PACKAGE.parent).joinpath(*parts)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole."""
    destination = Path(path).resolve()
    if destination.exists() and not destination.is_file():
        raise InputError(f"cannot write {path}: it is a folder or a device, not a file")
    partial = destination.parent / f".byoc-{secrets.token_hex(8)}.partial"
    try:
        file = partial.open("xb")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    try:
        with file:
            with suppress(FileNotFoundError):
                shutil.copymode(destination, partial)
            yield file
        partial.replace(destination)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)
