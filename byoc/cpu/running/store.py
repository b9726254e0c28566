"""Keeps compiled regions in the cache, with their packed weights."""

import functools
import json
import marshal
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from llvmlite.binding import llvm_version_info

from byoc import cache
from byoc.cpu.image import Call, Image, aligned_bytes
from byoc.cpu.machine import ObjectCode
from byoc.files import python_files

StoredCode = TypeVar("StoredCode", bound=ObjectCode)


@functools.cache
def generator_digest() -> str:
    """Changes with everything that decides what code a graph becomes."""
    code = cache.digest_of_code(python_files("backend", "cpu", "ir", "ops"))
    return cache.digest(str(llvm_version_info), code)


def _write(folder: Path, code: ObjectCode, image: Image) -> None:
    (folder / "code.bin").write_bytes(marshal.dumps(code))
    (folder / "constants.bin").write_bytes(image.constants.data)
    plan = [image.calls, image.shared_bytes, image.scratch_bytes]
    (folder / "plan.json").write_text(json.dumps(plan))


def _read(folder: Path) -> tuple[Any, Image]:
    calls, *sizes = json.loads((folder / "plan.json").read_text())
    code, path = marshal.loads((folder / "code.bin").read_bytes()), folder / "constants.bin"
    image = Image([Call(*call) for call in calls], aligned_bytes(path.stat().st_size), *sizes)
    with path.open("rb") as file:
        file.readinto(image.constants.data)
    return code, image


def cached(
    make: Callable[[], tuple[StoredCode, Image]], *parts: str | memoryview
) -> tuple[StoredCode, Image]:
    """The object code and image that `make` gives, which depend on nothing but `parts`."""
    key = cache.digest(generator_digest(), *parts)
    return cache.reused("cpu", key, make, lambda folder, made: _write(folder, *made), _read)
