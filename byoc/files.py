"""Where byoc's own Verilog, C++ and photos are, and how it writes a user's files."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from byoc.errors import InputError

PathName = str | os.PathLike[str]

PACKAGE = Path(__file__).resolve().parent


def shipped(*parts: str) -> Path:
    """A path under hw/, sim/ or models/: inside the package in a wheel, beside it in a checkout."""
    in_wheel = PACKAGE / "_shipped"
    return (in_wheel if in_wheel.is_dir() else PACKAGE.parent).joinpath(*parts)


def python_files(*folders: str) -> list[Path]:
    """byoc's own source in some of its folders, for a cache key that must change with that code."""
    return [path for folder in folders for path in (PACKAGE / folder).rglob("*.py")]


def require_writable(paths: Iterable[PathName | None], spare: Iterable[PathName | None] = ()) -> None:
    """Refuse, before any work, files that cannot be written, that are one file, or that are to be spared."""
    taken = {Path(path).resolve() for path in spare if path}
    for path in filter(None, paths):
        file = Path(path).resolve()
        if file in taken:
            raise InputError(f"cannot write {path}: the command also reads or writes that file")
        if file.exists() and not file.is_file():
            raise InputError(f"cannot write {path}: it is a folder or a device, not a file")
        if not file.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {Path(path).parent}")
        taken.add(file)


@contextmanager
def replacing(path: PathName) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole."""
    destination = Path(path).resolve()
    require_writable([path])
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
