"""The one cache. An entry is a folder, found by a hash of all that went into it.

An entry is made once, under a lock, and is checked each time that it is used. When the cache passes its
size limit, the entries that were used least recently are deleted.
"""

import hashlib
import json
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from byoc.errors import InputError

Reusable = TypeVar("Reusable")

_CHECKSUMS = ".complete"
"""An entry's list of files. It is written last, so an entry that has it is finished."""
_DOWNLOADS = ("models", "tools")
"""The kinds of entry that cannot be rebuilt offline, and so are never deleted for their size."""
_DEFAULT_LIMIT_MIB = 2048
_BLOCK = 4096
_IN_USE_SECONDS = 300
_IMPORTED_AT = time.time()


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
        data = memoryview(os.fsencode(part) if isinstance(part, str) else part)
        hasher.update(data.nbytes.to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()[:32]


def digest_of_files(paths: Iterable[Path]) -> str:
    return digest(*(path.read_bytes() for path in sorted(paths)))


def digest_of_code(paths: Sequence[Path]) -> str:
    """A key for byoc's own source, as this process runs it.

    If a file has changed since byoc was imported, as in an upgrade under an open notebook, the process may
    still run the old code. It then gets a key that no other process has.
    """
    changed = any(path.stat().st_ctime > _IMPORTED_AT for path in paths)
    return digest(digest_of_files(paths), repr(_IMPORTED_AT) if changed else "")


def find(kind: str, key: str, *, base: Path | None = None) -> Path | None:
    """The folder of an entry, if it is finished and its files are undamaged."""
    folder = (base or root()) / kind / key
    mark_used(folder)  # First, so that nobody deletes the entry while it is being checked.
    with suppress(AttributeError, OSError, ValueError):
        # Release 0.1.0 left this file empty, and its downloads must not be lost to someone who is offline.
        listed = json.loads((folder / _CHECKSUMS).read_bytes() or ("{}" if kind in _DOWNLOADS else ""))
        if all(zlib.crc32((folder / name).read_bytes()) == crc for name, crc in listed.items()):
            return folder
    return None


def mark_used(folder: Path) -> None:
    with suppress(OSError):  # A cache that is read-only still serves.
        os.utime(folder / _CHECKSUMS)


def entry(kind: str, key: str, fill: Callable[[Path], object], *, base: Path | None = None) -> Path:
    """The folder of an entry. If `find` does not give it, `fill` makes it in an empty folder.

    It is filled in place, since toolchains record their own path.
    """
    if found := find(kind, key, base=base):
        return found
    folder = (base or root()) / kind / key
    with _locked(folder):
        return find(kind, key, base=base) or _make(folder, fill)


def reused(
    kind: str,
    key: str,
    make: Callable[[], Reusable],
    write: Callable[[Path, Reusable], object],
    read: Callable[[Path], Reusable],
) -> Reusable:
    """What `make` gives, from an entry if there is one. A full, locked or damaged cache stops nothing."""
    with suppress(OSError):
        if folder := find(kind, key):
            return read(folder)
    made = make()
    with suppress(OSError, InputError):
        entry(kind, key, lambda folder: write(folder, made))
    return made


def remember(kind: str, key: str, data: object) -> None:
    """Keep JSON data as an entry, in place of any that has this key."""
    with _locked(folder := root() / kind / key), _writing(folder):
        _make(folder, lambda folder: (folder / "data.json").write_text(json.dumps(data)))


def recall(kind: str, key: str) -> Any:
    """The data that `remember` kept, or None."""
    with suppress(OSError, ValueError):  # Another process may delete it meanwhile.
        return (folder := find(kind, key)) and json.loads((folder / "data.json").read_bytes())
    return None


def forget(kind: str, key: str, *, unused_for: float = 0) -> None:
    """Delete an entry, unless it is being made or has been used in the last `unused_for` seconds."""
    folder = root() / kind / key
    with suppress(OSError, InputError):
        if (listing := folder / _CHECKSUMS).exists():
            with _locked(folder, wait=False) as lock_file:
                if not unused_for or time.time() - listing.stat().st_mtime > unused_for:
                    listing.unlink()
                    shutil.rmtree(folder)
                    lock_file.unlink()


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "set BYOC_CACHE_DIR to a writable folder"
        raise InputError(f"cannot write the cache in {folder.parent}: {error.strerror}; {advice}") from error


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[Path]:
    """Hold the lock that whoever makes or deletes this entry needs."""
    from filelock import FileLock

    lock_file = folder.with_name(f"{folder.name}.lock")
    with _writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        held = FileLock(lock_file).acquire(blocking=wait)
    with held:
        yield lock_file


def _make(folder: Path, fill: Callable[[Path], object]) -> Path:
    with _writing(folder):
        (folder / _CHECKSUMS).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
    fill(folder)
    # A toolchain has too many files to read at each use, and its package manager has checked them.
    kind = folder.parent.name
    files = filter(Path.is_file, () if kind == "tools" else folder.rglob("*"))
    checksums = {str(file.relative_to(folder)): zlib.crc32(file.read_bytes()) for file in files}
    with _writing(folder):
        (folder / _CHECKSUMS).write_text(json.dumps(checksums))
    if kind not in _DOWNLOADS:
        with suppress(OSError):
            _make_room(_blocks(folder))
    return folder


def _blocks(folder: Path) -> int:
    return 1 + sum(-(-path.lstat().st_size // _BLOCK) for path in folder.rglob("*"))


def _make_room(added_blocks: int) -> None:
    """Each time that a sixteenth of the limit has been added, delete what no longer fits."""
    limit = os.environ.get("BYOC_CACHE_MIB") or str(_DEFAULT_LIMIT_MIB)
    if not limit.isdecimal():
        raise InputError(f"BYOC_CACHE_MIB is the cache's size limit, a whole number of MiB, not {limit!r}")
    room = (int(limit) << 20) // _BLOCK
    # The tally has a byte for each block. Processes can append to it with no lock.
    with (root() / ".added").open("ab") as tally:
        tally.write(bytes(added_blocks))
        if tally.tell() <= room // 16:
            return
        tally.truncate(0)
    entries = []
    for listing in root().glob(f"*/{'[0-9a-f]' * 32}/{_CHECKSUMS}"):
        with suppress(OSError):
            if (folder := listing.parent).parent.name not in _DOWNLOADS:
                entries.append((listing.stat().st_mtime, _blocks(folder), folder))
    for _, blocks, folder in sorted(entries, reverse=True):
        room -= blocks
        if room < 0:
            forget(folder.parent.name, folder.name, unused_for=_IN_USE_SECONDS)
