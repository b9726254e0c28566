"""From what a user lists (files, globs and .f lists) to source files in an order that compiles."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from byoc.errors import TargetError

_COMMENT_OR_STRING = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_COMPUTED_FILE_NAME = re.compile(
    r'`include\s*`|\$(readmem[bh]|fopen(?=[^;]*"rb?"))\s*\((?!\s*"[^"]*"\s*[,)])'
)


class Scan(NamedTuple):
    """What a source file declares and names, outside its comments."""

    packages: list[str]
    interfaces: list[str]
    scopes: list[str]
    """The names before `::`."""
    strings: list[str]
    words: list[str]
    builds_names: bool
    """Whether a macro pastes names together or makes strings of them."""
    computes_file_name: bool
    """Whether it reads a file whose name is not one plain string."""


def read_source(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise TargetError(f"cannot read {file}: {error.strerror}") from error


def scan(file: Path) -> Scan:
    source = read_source(file)
    return _scan(b"" if b"\0" in source else source)  # A binary file names nothing.


@lru_cache(maxsize=1024)
def _scan(source: bytes) -> Scan:
    code = _COMMENT_OR_STRING.sub(lambda found: found[1] or " ", source.decode("utf-8-sig", "replace"))

    def each(pattern: str) -> list[str]:
        return list(dict.fromkeys(filter(None, re.findall(pattern, code))))

    return Scan(
        packages=each(r"\bpackage\s+(?:automatic\s+)?(\w+)\s*;"),
        interfaces=each(r"\binterface\s+(?:automatic\s+)?(\w+)"),
        scopes=each(r"\b(\w+)\s*::"),
        strings=each(r'"((?:\\.|[^"\\\n])*)"'),
        words=each(r"\b[A-Za-z_][\w$]*"),
        builds_names="``" in code or '`"' in code,
        computes_file_name=bool(_COMPUTED_FILE_NAME.search(code)),
    )


@dataclass
class Sources:
    files: list[Path] = field(default_factory=list)
    lists: list[Path] = field(default_factory=list)
    includes: list[Path] = field(default_factory=list)
    libraries: list[Path] = field(default_factory=list)
    defines: dict[str, str | None] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    _open_lists: list[Path] = field(default_factory=list)

    def add(self, name: str | os.PathLike[str], *folders: Path) -> None:
        """Add a file, a glob or a .f list, from the first of the folders that has it."""
        name = os.path.expanduser(name)  # noqa: PTH111
        for folder in folders:
            path = folder / name
            matches = [path] if path.is_file() else sorted(glob.glob(name, root_dir=folder, recursive=True))  # noqa: PTH207
            if files := [file for each in matches if (file := (folder / each).resolve()).is_file()]:
                break
        else:
            raise TargetError(f"there is no source file {folders[0] / name}")
        for file in files:
            if file.suffix in (".f", ".flist", ".vc"):
                self._add_list(file, folders)
            elif file not in self.files:
                self.files.append(file)

    def _add_list(self, file: Path, outer: tuple[Path, ...]) -> None:
        """Paths count from the list's own folder or, failing that, from that of whatever named it."""
        if file in self._open_lists:
            raise TargetError(f"{file} includes itself")
        self._open_lists.append(file)
        self.lists.append(file)
        folders = (file.parent, *outer)
        words = _words(file, folders)
        for word in words:
            if word.startswith("+incdir+"):
                self.includes += [_folder(name, folders) for name in word.split("+")[2:] if name]
            elif word.startswith("-I"):
                self.includes.append(_folder(word[2:], folders))
            elif word.startswith(("+define+", "-D")):
                for define in filter(None, word.split("+")[2:] if word[0] == "+" else [word[2:]]):
                    name, equals, text = define.partition("=")
                    self.defines[name] = text if equals else None
            elif word == "-y":
                self.libraries.append(_folder(next(words, ""), folders))
            elif word in ("-f", "-F"):
                name = next(words, "")
                self._add_list(
                    next((f / name for f in folders if (f / name).exists()), folders[0] / name), folders
                )
            elif word == "-v":
                self.add(next(words, ""), *folders)
            elif word in ("--top-module", "--top", "-top"):
                next(words, "")
            elif word.startswith(("-", "+")):
                self.flags.append(word)
            else:
                self.add(word, *folders)
        self._open_lists.pop()

    def in_order(self) -> tuple[Path, ...]:
        """The files as listed, except that a package comes before the files that use it."""
        scans = {file: scan(file) for file in self.files}
        homes = {name: file for file, found in scans.items() for name in found.packages}
        ordered: list[Path] = []
        seen = set()

        def visit(file: Path) -> None:
            if file not in seen:
                seen.add(file)
                for name in scans[file].scopes:
                    visit(homes.get(name, file))
                ordered.append(file)

        for file in self.files:
            visit(file)
        return tuple(ordered)


def _folder(name: str, folders: tuple[Path, ...]) -> Path:
    return next(
        (folder / name for folder in folders if (folder / name).is_dir()), folders[0] / name
    ).resolve()


def without_list_comments(text: str) -> str:
    """In a .f list, a comment starts a word: rtl/*.sv and a//b are paths."""
    return re.sub(r"(?<!\S)(/\*.*?\*/|(//|#)[^\n]*)", " ", text, flags=re.DOTALL)


def _words(file: Path, folders: tuple[Path, ...]) -> Iterator[str]:
    try:
        text = file.read_text("utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise TargetError(f"cannot read {file}: {error.strerror}") from error

    if "\0" in text:
        raise TargetError(f"{file} is not UTF-8 text; save it as that")
    text = re.sub(r"\\(?=[\w.])", "/", re.sub(r"\\$", "", text, flags=re.MULTILINE))  # paths from Windows

    def expand(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise TargetError(f"{file} uses the environment variable {found[1]}, which is not set")
        return os.environ[found[1]]

    def expanded(word: str) -> str:
        return re.sub(r"\$[({]?(\w+)[)}]?", expand, word)

    for line in without_list_comments(text).splitlines():
        whole = expanded(line.strip())
        if any(os.path.isfile(folder / whole) for folder in folders):  # noqa: PTH113
            yield whole  # a path with spaces and no quotes
            continue
        lexer = shlex.shlex(line, posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.quotes = True, "", '"'  # 8'd3 opens no quotation
        try:
            yield from map(expanded, list(lexer))
        except ValueError:
            raise TargetError(f"{file} has an unclosed quotation in: {line.strip()}") from None
