"""All that the tools are given of a design: its sources, its top module and its parameters."""

import copy
import itertools
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from byoc import cache
from byoc.errors import TargetError
from byoc.files import PathName
from byoc.rtl.building.lookup import SearchPath
from byoc.rtl.building.sources import VERILATOR_SUFFIXES, Sources, scan

Constant = int | float | str


class Verilog:
    """The part of a `Design` that decides what is built."""

    def __init__(
        self,
        root: Path,
        sources: PathName | Iterable[PathName],
        top: str | None,
        parameters: Mapping[str, Constant] | None,
        includes: PathName | Iterable[PathName],
        defines: Mapping[str, Constant | None] | None,
        flags: Iterable[str],
    ) -> None:
        self.root = root
        listed, found = as_list(sources), Sources()
        for name in listed:
            found.add(name, self.root)
        self.file_lists = tuple(found.lists)
        self.files = found.in_order()
        """The sources, packages first."""
        if not self.files:
            raise TargetError("the design lists no source files")
        stem = Path(listed[0]).stem
        # The top that a list names may be a test bench, so a module with the list's own name comes first.
        if top is None and found.top and not any(stem in scan(file).modules for file in self.files):
            top = found.top
        if top is None and (len(listed) > 1 or "*" in str(listed[0])):
            raise TargetError('a design of several files needs top="...", the name of its top module')
        self.top = _identifier(top or stem, "the top module")
        self.module = self.top
        """The outermost module, which is the top module unless byoc has wrapped that."""
        self.named_ports: tuple[str, ...] = ()
        """The names and prefixes by which the user asks a wrapper for separate ports."""

        named = [*((self.root / name).resolve() for name in as_list(includes)), *found.includes]
        self.library_folders = tuple(found.libraries)
        if missing := [folder for folder in (*named, *self.library_folders) if not folder.is_dir()]:
            raise TargetError(f"there is no include folder {missing[0]}")
        self.include_folders = tuple(dict.fromkeys([*named, *(file.parent for file in self.files)]))
        self.defines = {
            _identifier(name, "a define"): None if text is None else _define_text(name, text)
            for name, text in {**found.defines, **(defines or {})}.items()
        }
        self.parameters = dict(parameters or {})
        self.literals = {_identifier(name, "a parameter"): text for name, text in found.literals.items()}
        """The top module's parameters as Verilog writes them."""
        self.interface_literals: dict[str, dict[str, str]] = {}
        """Those of each interface port, which the user gives as "PORT.NAME"."""
        for whole, each in self.parameters.items():
            port, dot, name = whole.rpartition(".")
            literals = self.interface_literals.setdefault(port, {}) if dot else self.literals
            literals[_identifier(name, "a parameter")] = _literal(whole, each)
        self.flags = (*found.flags, *map(str, as_list(flags)))

    def inside(self, module: str, file: Path) -> "Verilog":
        """This design within another module, which the file holds."""
        wrapped = copy.copy(self)
        wrapped.module, wrapped.files, wrapped.interface_literals = module, (*self.files, file), {}
        return wrapped

    @property
    def wrapper_settings(self) -> str:
        """What decides the text of a wrapper, beside the sources and the top module's parameters."""
        return repr((self.interface_literals, self.named_ports))

    @property
    def verilog_files(self) -> list[Path]:
        """The sources without those that only Verilator knows: its configuration files, and C++."""
        return [file for file in self.files if file.suffix not in VERILATOR_SUFFIXES]

    @property
    def timescale(self) -> str:
        """The time unit and precision of a file that sets none."""
        given = [value for flag, value in itertools.pairwise(self.flags) if flag.lstrip("-") == "timescale"]
        return given[-1] if given else "1ns/1ps"

    @property
    def search_folders(self) -> tuple[Path, ...]:
        """Where `$readmemh` looks for a relative path, before the current folder."""
        return tuple(dict.fromkeys([self.root, *self.include_folders]))

    @property
    def source_folders(self) -> tuple[Path, ...]:
        """Where Verilator looks for an include, or for a module that is not listed, in its order."""
        return tuple(dict.fromkeys([*self.include_folders, *self.library_folders, self.root]))

    def search_path(self) -> SearchPath:
        return SearchPath(self.root, self.source_folders, self.flags)

    def reachable_files(self) -> list[Path]:
        """All that a tool may read: sources, includes, unlisted modules and memory files, and maybe more."""
        texts = [*self.literals.values(), *filter(None, self.defines.values())]
        return self.search_path().reachable(self.files, texts)

    def fingerprint(self) -> str:
        """Changes with the parameters and with any file that a tool may read, but not with their folder."""
        settings = repr((self.top, len(self.files), self.literals, self.defines, self.wrapper_settings))
        return cache.digest(settings, self.search_path().digest(self.reachable_files()))

    def __repr__(self) -> str:
        return f"<design {self.top}({', '.join(f'{name}={text}' for name, text in self.literals.items())})>"


def as_list(names: PathName | Iterable[PathName]) -> list[PathName]:
    return [names] if isinstance(names, str | os.PathLike) else list(names)


def _identifier(name: str, what: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][\w$]*", name, re.ASCII):
        raise TargetError(f"{name!r} cannot be the name of {what} in Verilog")
    return name


def _define_text(name: str, text: Constant) -> str:
    if "\n" in str(text):
        raise TargetError(f"the define {name} must be one line")
    return str(int(text) if isinstance(text, bool) else text)


def _literal(name: str, constant: object) -> str:
    if isinstance(constant, numbers.Integral):
        number = int(constant)
        if -(2**31) <= number < 2**31:
            return str(number)
        bits = -(-(number.bit_length() + (number < 0)) // 32) * 32
        return f"{bits}'{'s' if number < 0 else ''}h{number % 2**bits:x}"
    if isinstance(constant, numbers.Real):
        return repr(float(constant))
    if isinstance(constant, str | os.PathLike) and not re.search(r'["\\\n]', os.fspath(constant)):
        return f'"{os.fspath(constant)}"'
    raise TargetError(
        f"parameter {name} must be a number, or text with no quote or backslash, not {constant!r}"
    )
