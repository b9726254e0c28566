"""From what a user lists (files, globs and file lists) to source files in an order that compiles."""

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

VHDL_SUFFIXES = (".vhd", ".vhdl", ".vho")
VERILATOR_SUFFIXES = (".vlt", ".c", ".cc", ".cpp", ".o", ".a")
_SOURCE_SUFFIXES = (".v", ".sv", ".vh", ".svh", ".h", *VERILATOR_SUFFIXES, *VHDL_SUFFIXES)
_LIST_SUFFIXES = (".f", ".flist", ".vc")
_VERILOG_LINE = re.compile(r"^\s*`\w|;\s*$|(?<!\S)end(module|package|interface)(?!\S)", re.MULTILINE)
# A list that was written for Verilator says what to build and where, which is byoc's business here.
_BUILD_SWITCHES = ("cc", "sc", "exe", "build", "binary", "main", "lint-only")
_BUILD_OPTIONS = ("Mdir", "prefix", "o")


class Scan(NamedTuple):
    """What a source file declares and names, outside its comments."""

    packages: list[str]
    interfaces: list[str]
    modules: list[str]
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


def read_text(file: Path) -> str:
    source = read_source(file)
    if source.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in source[:2]:
        raise TargetError(f"{file} is UTF-16, which Verilator cannot read; save it as UTF-8 text")
    return source.decode("utf-8-sig", "surrogateescape")


def require_verilog(file: Path) -> None:
    """Verilator takes a UTF-16 file for an empty one, and VHDL for a syntax error."""
    if file.suffix.lower() in VHDL_SUFFIXES:
        raise TargetError(
            f"{file} is VHDL, and Verilator simulates only Verilog and SystemVerilog. Convert it and list "
            f"the result: `ghdl --synth --std=08 --out=verilog {file.name} -e ENTITY > {file.stem}.v`"
        )
    read_text(file)


def _is_list(file: Path) -> bool:
    """Lists have no agreed suffix, so a file of an unknown kind is a list unless it reads like Verilog."""
    if file.suffix.lower() in (*_LIST_SUFFIXES, *_SOURCE_SUFFIXES):
        return file.suffix.lower() in _LIST_SUFFIXES
    return not _VERILOG_LINE.search(re.sub(r"(?m)//.*|^\s*#.*|(?<!\S)/\*[\s\S]*?\*/", "", read_text(file)))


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
        modules=each(r"\bmodule\s+(?:automatic\s+)?(\w+)"),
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
    literals: dict[str, str] = field(default_factory=dict)
    """The parameters that lists set with `-G`, as Verilog writes them."""
    top: str | None = None
    flags: list[str] = field(default_factory=list)
    _open_lists: list[Path] = field(default_factory=list)

    def add(self, name: str | os.PathLike[str], *folders: Path) -> None:
        """Add a file, a glob or a file list, from the first of the folders that has it."""
        files = _matches(name, folders)
        if not files:
            raise TargetError(f"there is no source file {folders[0] / name}")
        for file in files:
            if _is_list(file):
                self._add_list(file, folders)
            elif file not in self.files:
                require_verilog(file)
                self.files.append(file)

    def _add_list(self, file: Path, outer: tuple[Path, ...]) -> None:
        """Paths count from the list's own folder or, failing that, from that of whatever named it."""
        if file in self._open_lists:
            raise TargetError(f"{file} includes itself")
        self._open_lists.append(file)
        self.lists.append(file)
        folders = (file.parent, *outer)
        words = _words(file, folders)
        may_be_value = False
        for word in words:
            if word.startswith(("-", "+")):
                is_taken = self._take_option(word, words, folders)
                self.flags += [] if is_taken else [word]
                may_be_value = not is_taken and word.startswith("-")
                continue
            if may_be_value and not _names_source(word, folders):
                self.flags.append(word)
            else:
                self.add(word, *folders)
            may_be_value = False
        self._open_lists.pop()

    def _take_option(self, word: str, rest: Iterator[str], folders: tuple[Path, ...]) -> bool:
        """Act on an option of a list, unless it is one to pass on to Verilator. Tells whether it did."""
        option, equals, attached = word.lstrip("-").partition("=")

        def value(attached: str = attached) -> str:
            return attached or next(rest, "")

        if word.startswith("+incdir+"):
            self.includes += [_folder(name, folders) for name in word.split("+")[2:] if name]
        elif word.startswith("-I") or option == "incdir":
            self.includes.append(_folder(value() if option == "incdir" else value(word[2:]), folders))
        elif word.startswith(("+define+", "-D")):
            for define in filter(None, word.split("+")[2:] if word[0] == "+" else [value(word[2:])]):
                name, equals, text = define.partition("=")
                self.defines[name] = text if equals else None
        elif word.startswith("-G") and equals:
            self.literals[option[1:]] = attached
        elif option == "y":
            self.libraries.append(_folder(value(), folders))
        elif option in ("f", "F"):
            name = value()
            paths = [folder / name for folder in folders]
            self._add_list(next(filter(Path.exists, paths), paths[0]), folders)
        elif option == "v":
            self.add(value(), *folders)
        elif option in ("top-module", "top"):
            self.top = value()
        elif option == "timescale":  # Other simulators write -timescale=1ns/1ps.
            self.flags += ["--timescale", value()]
        elif option in _BUILD_OPTIONS:
            value()
        else:
            return option in _BUILD_SWITCHES
        return True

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


def _matches(name: str | os.PathLike[str], folders: tuple[Path, ...]) -> list[Path]:
    """The files that a path or a glob names, in the first of the folders that has any."""
    name = os.path.expanduser(name)  # noqa: PTH111
    for folder in folders:
        path = folder / name
        matches = [path] if os.path.isfile(path) else sorted(glob.glob(name, root_dir=folder, recursive=True))  # noqa: PTH113, PTH207
        if files := [file for each in matches if (file := (folder / each).resolve()).is_file()]:
            return files
    return []


def _names_source(word: str, folders: tuple[Path, ...]) -> bool:
    """Verilator has hundreds of options, so the word after one is its value unless it names a source."""
    return word.lower().endswith((*_SOURCE_SUFFIXES, *_LIST_SUFFIXES)) or bool(_matches(word, folders))


def _folder(name: str, folders: tuple[Path, ...]) -> Path:
    return next(
        (folder / name for folder in folders if (folder / name).is_dir()), folders[0] / name
    ).resolve()


def without_list_comments(text: str) -> str:
    """In a file list, a comment starts a word: rtl/*.sv and a//b are paths."""
    return re.sub(r"(?<!\S)(/\*.*?\*/|(//|#)[^\n]*)", " ", text, flags=re.DOTALL)


def _words(file: Path, folders: tuple[Path, ...]) -> Iterator[str]:
    text = "\n".join(read_text(file).splitlines())
    if "\0" in text:
        raise TargetError(f"{file} is neither Verilog nor a list of files")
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
