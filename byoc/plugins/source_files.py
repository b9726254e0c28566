"""The files that a target names. A cluster's workers are sent them, and no command writes over them.

Python can read any file, so the list may be incomplete. It must never decide whether a result is stale.
"""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from byoc.backend import Target
from byoc.files import is_installed


def parameter_files(target: Target) -> list[Path]:
    """What its `Path` parameters name. A folder stands for all that is in it."""
    paths = (each.absolute() for each in target.parameters.values() if isinstance(each, Path))
    return [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]


def source_files(target: Target) -> list[Path]:
    """Its Python, what that Python imports or names in a string, its Verilog, and `parameter_files`."""
    modules = (sys.modules.get(kind.__module__) for kind in type(target).__mro__)
    python = [Path(file) for each in modules if (file := getattr(each, "__file__", None))]
    own = _named_by(file for file in python if not is_installed(file))
    return [*python, *own, *target._hardware_files(), *parameter_files(target)]


def _named_by(python: Iterable[Path]) -> list[Path]:
    """Names are tried beside each Python file, in the working folder, and in the folders that are named."""
    files, folders = dict.fromkeys(python), {Path.cwd(): None}
    while True:
        count = len(files) + len(folders)
        sources = [file for file in files if file.suffix == ".py"]
        folders |= dict.fromkeys(file.parent for file in sources)
        names = {name for file in sources for name in _names(file.read_bytes())}
        for path in [Path(os.path.normpath(folder / name)) for folder in folders for name in sorted(names)]:
            with suppress(OSError, ValueError):
                if path.is_file():
                    files[path] = None
                elif path.is_dir():
                    folders[path] = None
        if len(files) + len(folders) == count:
            return list(files)


@lru_cache(maxsize=256)
def _names(source: bytes) -> list[str]:
    """The relative paths that a Python file's imports and strings could mean."""
    with suppress(SyntaxError, ValueError):
        names = (name for node in ast.walk(ast.parse(source)) for name in _spelled(node))
        return [name for name in names if name.strip("./") and not name.startswith("/")]
    return []


def _spelled(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.Import | ast.ImportFrom):
        dotted = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
        for name in filter(None, ".".join(dotted).split(".")):
            yield from (f"{name}.py", f"{name}/__init__.py", name)
