"""Find targets and named models: among the entry points, or in a user's Python file."""

import os
import sys
import traceback
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from byoc import cache
from byoc.backend import Target
from byoc.errors import TargetError
from byoc.files import read_file
from byoc.ir import quoted
from byoc.plugins.modules import OwnModules

foreign_code: set[str] = set()
"""The files and modules that this process has loaded as plugins, apart from byoc's own."""


def installed(kind: str) -> dict[str, EntryPoint]:
    """The "targets" or "models" that installed packages offer, byoc's own among them."""
    return {point.name: point for point in sorted(entry_points(group=f"byoc.{kind}"))}


def load(point: EntryPoint) -> Any:
    if not point.module.startswith("byoc."):
        foreign_code.add(point.module)
    return point.load()


def installed_target(point: EntryPoint) -> type[Target]:
    try:
        found = load(point)
    except (ImportError, AttributeError) as error:
        raise TargetError(
            f"target {point.name} is installed as {point.value}, which fails to load: {error}"
        ) from error
    if not _is_target(found):
        raise TargetError(
            f"target {point.name} is installed as {point.value}, which is no subclass of Target"
        )
    return found


def installed_name(target: type[Target]) -> str | None:
    """The entry point that gives this very class, if one does."""
    imported = (point for point in installed("targets").values() if point.module in sys.modules)
    return next((point.name for point in imported if point.load() is target), None)


def target_class(name: str | os.PathLike[str]) -> type[Target]:
    """The class behind an installed name, FILE.py, FILE.py:Class, or a folder that holds target.py."""
    text, targets = os.fspath(name), installed("targets")
    if isinstance(name, str) and name in targets:
        return installed_target(targets[name])
    file, colon, chosen = text.rpartition(".py:")
    path = Path(f"{file}.py" if colon else text).expanduser()
    path = path / "target.py" if path.is_dir() else path
    if path.suffix != ".py":
        raise TargetError(f"there is no target {quoted(text)}; give {', '.join(targets)} or a Python file")
    modules = OwnModules(path.resolve(), f"byoc_target_{cache.digest(str(path.resolve()))}")
    return _choose(_run_file(path, modules), path, chosen if colon else None)


def target_in_file(path: Path, name: str, module: str) -> type[Target]:
    """A class that another process loaded as `module`, so that what was pickled there is found here."""
    modules = OwnModules(path.resolve(), module)
    found = _choose(_run_file(path, modules), path, name)
    if not module.startswith("byoc_target_"):
        modules.share()  # That process imported the file in the ordinary way.
    return found


def _is_target(candidate: object) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, Target)


def _run_file(path: Path, modules: OwnModules) -> ModuleType:
    file = path.resolve()
    read_file(path, "the target", TargetError)
    foreign_code.add(str(file))
    try:
        return modules.run()
    except SyntaxError as error:
        raise TargetError(f"{error.filename or path}:{error.lineno}: {error.msg}") from error
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        raise TargetError(f"{path}:{lines[-1] if lines else 1}: {type(error).__name__}: {error}") from error


def _choose(module: ModuleType, path: Path, chosen: str | None) -> type[Target]:
    defined = {
        name: each
        for name, each in vars(module).items()
        if _is_target(each) and each.__module__ == module.__name__
    }
    if not defined:
        raise TargetError(f"{path} defines no subclass of Target")
    leaves = {
        each for each in defined.values() if not any(each in other.__mro__[1:] for other in defined.values())
    }
    if chosen is None and len(leaves) == 1:
        return leaves.pop()
    if chosen not in defined:
        raise TargetError(f"{path} defines {', '.join(defined)}; name one as in {path}:{next(iter(defined))}")
    return defined[chosen]
