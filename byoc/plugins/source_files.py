"""The files that a target names. A cluster's workers are sent them, and no command writes over them.

Python can read any file, so the list may be incomplete. It must never decide whether a result is stale.
"""

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from byoc.backend import Target
from byoc.files import is_installed
from byoc.plugins.modules import PACKAGE_SUFFIX

_PATH_FUNCTIONS = ("Path", "join", "joinpath", "open", "with_name")
_CLIMBS = re.compile(rb"""\.parents\[|\w\.parent\b|dirname\(.*dirname|['"]\.\.['"]""")
"""Source that may lead out of its own folder, as `HERE.parent` and `Path(__file__).parent.parent` do."""


def source_files(target: Target) -> list[Path]:
    """The target's Python, the files that this imports or names, its Verilog and its `Path` parameters."""
    homes = {kind.__module__ for kind in type(target).__mro__}
    homes |= {f"{home}{PACKAGE_SUFFIX}" for home in homes}
    modules = [each for name, each in list(sys.modules.items()) if {name, name.partition(".")[0]} & homes]
    python = [Path(file) for each in modules if (file := getattr(each, "__file__", None))]
    folders = [Path(folder).absolute() for each in modules for folder in getattr(each, "__path__", ())]
    return [*python, *_named_by(python, folders), *target._input_files()]


def _named_by(python: Iterable[Path], import_folders: Iterable[Path]) -> list[Path]:
    """Look for names beside each Python file, in the folders that are named, and in the working folder."""
    files = dict.fromkeys(python, False)  # True for a file that a string names, which may run as a script.
    # A folder is known by its real path, since a link to a folder above it has endless others.
    folders = {folder.resolve(): folder for folder in import_folders}
    while True:
        count, names = len(files) + len(folders), set[tuple[str, str]]()
        for file in [file for file in files if file.suffix == ".py" and not is_installed(file)]:
            names |= _names(source := file.read_bytes(), files[file])
            for folder in file.parents[: 2 if _CLIMBS.search(source) else 1]:
                folders.setdefault(folder.resolve(), folder)
        for kind, name in sorted(names):
            for folder in [*folders.values(), *([] if kind == "module" else [Path.cwd()])]:
                path = Path(os.path.normpath(folder / name))
                with suppress(OSError, ValueError):
                    if kind != "word" and path.is_file():
                        files.setdefault(path, kind == "path")
                    elif name.strip("./") and path.is_dir():
                        folders.setdefault(path.resolve(), path)
        if len(files) + len(folders) == count:
            return list(files)


@lru_cache(maxsize=256)
def _names(source: bytes, is_script: bool) -> set[tuple[str, str]]:
    with suppress(SyntaxError, ValueError):
        tree = ast.parse(source)
        tree.body = [each for each in tree.body if is_script or not _is_main_block(each)]
        return {each for node in ast.walk(tree) for each in _spelled(node) if not each[1].startswith("/")}
    return set()


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _spelled(node: ast.AST) -> Iterator[tuple[str, str]]:
    """The kind and text of each name in a node. A "word", such as a capture's name, is never a file."""
    operands: list[ast.expr] = []
    match node:
        case ast.Constant(value=str(text)):
            yield "path" if "." in text or "/" in text else "word", text
        case ast.BinOp(op=ast.Div()):
            operands = [node.right]
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called)) if called in _PATH_FUNCTIONS:
            operands = node.args
        case ast.Import() | ast.ImportFrom():
            up = "../" * (getattr(node, "level", 0) - 1)
            for alias in node.names:
                parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
                for stem in (up + "/".join(parts[: length + 1]) for length in range(len(parts))):
                    yield from (("module", f"{stem}.py"), ("module", f"{stem}/__init__.py"))
    for operand in operands:
        if isinstance(operand, ast.Constant) and isinstance(operand.value, str):
            yield "path", operand.value
