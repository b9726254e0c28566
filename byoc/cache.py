"""The one content-addressed cache: a folder per entry, made once under a lock."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from byoc.errors import InputError

_COMPLETE = ".complete"
_SECONDS_BETWEEN_TRIMS = 600


def root() -> Path:
    """The cache's folder: `BYOC_CACHE_DIR`, or the user's cache folder."""
    import platformdirs

    return (
        Path(os.environ.get("BYOC_CACHE_DIR") or platformdirs.user_cache_dir("byoc")).expanduser().absolute()
    )


def digest(*parts: str | bytes | memoryview) -> str:
    """A key for content. Lengths are hashed too, so that moving a boundary changes it."""
    hasher = hashlib.sha256()
    for part in parts:
        data = memoryview(part.encode() if isinstance(part, str) else part)
        hasher.update(data.nbytes.to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()[:32]


def find(kind: str, key: str, *, base: Path | None = None) -> Path | None:
    """The folder of a finished entry, if there is one."""
    folder = (base or root()) / kind / key
    if not (folder / _COMPLETE).exists():
        return None
    with suppress(OSError):
        os.utime(folder / _COMPLETE)  # For `trim`. A cache that is read-only still serves.
    return folder


def entry(kind: str, key: str, fill: Callable[[Path], object], *, base: Path | None = None) -> Path:
    """The folder of an entry, which `fill` makes first if no process has finished it.

    It is filled in place, since toolchains record their own path. The marker is written last, so
    what a killed process left is thrown away by the next one.
    """
    if found := find(kind, key, base=base):
        return found

    from filelock import FileLock

    folder = (base or root()) / kind / key
    lock = FileLock(folder.parent / f"{key}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise InputError(
            f"cannot write the cache in {folder.parent}: {error.strerror}; "
            "set BYOC_CACHE_DIR to a writable folder"
        ) from error
    try:
        if not (folder / _COMPLETE).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
            fill(folder)
            (folder / _COMPLETE).touch()
    finally:
        lock.release()
    return folder


def discard(folder: Path) -> None:
    """Remove an entry, as far as that is allowed. Whoever is reading it must be ready for that."""
    with suppress(OSError):
        (folder / _COMPLETE).unlink()
        shutil.rmtree(folder)
        folder.with_name(f"{folder.name}.lock").unlink()


def trim(kind: str, limit_bytes: int) -> None:
    """Now and then, discard the least recently used entries of a kind until the rest fit."""
    stamp = root() / kind / ".trimmed"
    if not stamp.parent.exists() or (
        stamp.exists() and time.time() - stamp.stat().st_mtime < _SECONDS_BETWEEN_TRIMS
    ):
        return
    stamp.touch()
    for marker in sorted(stamp.parent.glob(f"*/{_COMPLETE}"), key=lambda path: -path.stat().st_mtime):
        limit_bytes -= sum(path.stat().st_size for path in marker.parent.rglob("*"))
        if limit_bytes < 0:
            discard(marker.parent)
