"""Find the files that a result depends on, so that a stale one is never reused.

A target is any Python, and may read a helper module, a table or a C library that no fingerprint
names. So, like a compiler that writes a dependency file, we note what it really opens.
"""

import hashlib
import os
import site
import stat
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache as once
from importlib.metadata import version
from pathlib import Path
from typing import Any

from byoc import cache
from byoc.files import PACKAGE, shipped

_SYSTEM = ("/bin", "/dev", "/etc", "/lib", "/proc", "/sbin", "/sys", "/usr/bin", "/usr/lib", "/usr/share")
_READING_EVENTS = {"open", "ctypes.dlopen", "subprocess.Popen"}
_watching = threading.local()


def file_digest(path: str | Path) -> str | None:
    """None for a file that is gone."""
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def compiler_digest() -> str:
    """Changes with byoc's Python, its Verilog and harness, and the libraries that compute."""
    presentation = (PACKAGE / "cli", PACKAGE / "explore" / "reports")
    python = [path for path in PACKAGE.rglob("*.py") if not any(map(path.is_relative_to, presentation))]
    native = [path for part in ("hw", "sim") for path in shipped(part).rglob("[!.]*") if path.is_file()]
    contents = [path.read_bytes() for paths in (python, native) for path in sorted(paths)]
    return cache.digest(*contents, version("numpy"), version("llvmlite"))


@once
def _installed() -> tuple[str, ...]:
    """The folders of Python, its packages, byoc and the system."""
    folders = [str(Path(os.__file__).parent), str(PACKAGE), *_SYSTEM]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return tuple({path + os.sep for each in folders for path in (each, os.path.realpath(each))})


def is_users(path: str) -> bool:
    """Whether an absolute path lies outside what is installed."""
    return not path.startswith(_installed()) and f"{os.sep}__pycache__{os.sep}" not in path


def module_files(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The top package and the file of each imported module that has one, byoc's aside."""
    for name in names:
        file, package = getattr(sys.modules[name], "__dict__", {}).get("__file__"), name.partition(".")[0]
        if isinstance(file, str) and package not in ("byoc", "__main__"):
            yield package, file


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return (status.st_mtime_ns, status.st_size) if stat.S_ISREG(status.st_mode) else None


class Reads:
    """The user's files that were read, loaded or run while it was watching, and not written."""

    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._digests: dict[str, str | None] = {}
        self._written: set[str] = set()
        self._modules: set[str] = set()
        self._cache = f"{cache.root()}{os.sep}"

    @contextmanager
    def watching(self) -> Iterator[None]:
        _install_hook()
        _watching.reads = self
        try:
            yield
        finally:
            _watching.reads = None

    def note(self, name: Any, *, written: bool = False) -> None:
        if isinstance(name, str | bytes | os.PathLike):
            path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
            if is_users(path) and not path.startswith(self._cache):
                self._stamps.setdefault(path, _stamp(path))
                if written:
                    self._written.add(path)

    def note_modules(self, packages: Collection[str]) -> None:
        """The user's, and those of some installed packages. Python may import one without opening it."""
        new = sys.modules.keys() - self._modules
        self._modules |= new
        for package, file in module_files(new):
            if is_users(file) or package in packages:
                self._stamps.setdefault(file, _stamp(file))

    def digests(self) -> dict[str, str | None]:
        """By path. None for a file that has changed since it was first read."""
        digests = {}
        for path, first in list(self._stamps.items()):
            if (now := _stamp(path)) is None:
                del self._stamps[path]
                self._written.discard(path)
            elif path not in self._written:
                if path not in self._digests:
                    self._digests[path] = file_digest(path)
                digests[path] = self._digests[path] if now == first else None
        return digests


@once
def _install_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _READING_EVENTS and (reads := getattr(_watching, "reads", None)):
            written = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            reads.note(arguments[0], written=written)

    sys.addaudithook(hook)
