"""Where byoc's own files are, and how it reads and writes a user's.

The one rule on writing is in `require_writable`, and every file is written through `replacing`.
"""

import os
import re
import secrets
import shutil
import site
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from byoc.errors import ByocError, InputError

PathName = str | os.PathLike[str]

PACKAGE = Path(__file__).resolve().parent

NOTHING = b"(?!)"
"""The mark of a kind of file that is never replaced unasked."""
_MARK_BYTES = 1 << 14
_read_by_command: ContextVar[set[tuple[int, int]] | None] = ContextVar("read_by_command", default=None)


def shipped(*parts: str) -> Path:
    """A path under hw/, sim/ or models/: inside the package in a wheel, beside it in a checkout."""
    in_wheel = PACKAGE / "_shipped"
    return (in_wheel if in_wheel.is_dir() else PACKAGE.parent).joinpath(*parts)


def python_files(*folders: str) -> list[Path]:
    """byoc's own source in some of its folders, for a cache key that must change with that code."""
    return [path for folder in folders for path in (PACKAGE / folder).rglob("*.py")]


def is_installed(path: PathName) -> bool:
    """Whether a file belongs to Python, to an installed package or to byoc, rather than to the user."""
    folders = (
        str(Path(os.__file__).parent),
        str(PACKAGE),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
    return any(Path(path).resolve().is_relative_to(Path(folder).resolve()) for folder in folders)


def read_file(path: PathName, what: str = "", error_type: type[ByocError] = InputError) -> bytes:
    """A user's file, whole. `what` says in an error what it was taken for, such as "the sweep"."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise error_type(f"cannot read {what}{' ' * bool(what)}{path}: {error.strerror}") from error


def make_folder(path: PathName) -> Path:
    folder = Path(path).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise InputError(f"cannot make the folder {path}: {cause}") from error
    return folder


@contextmanager
def one_command() -> Iterator[None]:
    """Within this block, a file that was given to `spare` is never written."""
    token = _read_by_command.set(_read_by_command.get() or set())
    try:
        yield
    finally:
        _read_by_command.reset(token)


def spare(paths: Iterable[PathName | None]) -> None:
    """Note files that the running command reads."""
    if (read := _read_by_command.get()) is not None:
        read.update(filter(None, map(_identity, filter(None, paths))))


def _identity(path: PathName) -> tuple[int, int] | None:
    """The same for all of a file's names and links. None if there is no such file."""
    with suppress(OSError, ValueError):
        status = Path(path).expanduser().stat()
        return status.st_dev, status.st_ino
    return None


def has_mark(path: Path, mark: bytes) -> bool:
    """Whether the regular expression `mark` is found at the start of a file."""
    with suppress(OSError), path.open("rb") as file:
        return bool(re.match(mark, file.read(_MARK_BYTES), re.DOTALL))
    return False


def require_writable(paths: Iterable[PathName | None], mark: bytes | None = None) -> None:
    """Refuse files that the command reads, that it names twice, or that cannot be written.

    For files that the user did not name, `mark` is how byoc's own files of that kind begin. An existing
    file that does not begin so is the user's, and is refused too.
    """
    taken = set()
    for path in filter(None, paths):
        file = Path(os.path.realpath(path))
        if file in taken or _identity(file) in (_read_by_command.get() or ()):
            raise InputError(f"cannot write {path}: the command also reads or writes that file")
        if os.path.lexists(file) and not file.is_file():
            raise InputError(f"cannot write {path}: it is a folder or a device, not a file")
        if mark is not None and os.path.lexists(path) and not has_mark(file, mark):
            raise InputError(f"{path} exists, and byoc did not write it; move it, or write somewhere else")
        if not file.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {Path(path).parent}")
        taken.add(file)


@contextmanager
def replacing(path: PathName, mark: bytes | None = None) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole. `require_writable` must allow it."""
    require_writable([path], mark)
    destination = Path(path).resolve()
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
