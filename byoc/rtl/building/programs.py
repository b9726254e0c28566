"""The outside programs that byoc uses, and how they are run."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from byoc.errors import ToolError

Argument = str | os.PathLike[str]


@dataclass(frozen=True)
class Tool:
    path: Path
    version: str
    origin: str
    """Where it was found: PATH, conda-forge, or the environment variable that named it."""

    def is_at_least(self, version: str) -> bool:
        return _numbers(self.version) >= _numbers(version)

    def run(self, *arguments: Argument, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
        """Run it to its end. All that it prints is in `stdout`."""
        return run([self.path, *arguments], cwd, self._environment())

    def ask(self, *arguments: Argument) -> str:
        """What it prints on standard output, apart from any warnings."""
        return run([self.path, *arguments], None, self._environment(), subprocess.DEVNULL).stdout.strip()

    def _environment(self) -> dict[str, str]:
        # byoc reads the tools' messages, and Perl adds warnings to them if the locale is not installed.
        environment = {**os.environ, "LC_ALL": "C"}
        if self.origin == "conda-forge":
            # Verilator starts as a Perl script, and the system's Perl may lack the modules that it uses.
            environment["PATH"] = f"{self.path.parent}{os.pathsep}{environment.get('PATH', os.defpath)}"
            environment.pop("PERL5LIB", None)
            environment.pop("VERILATOR_ROOT", None)
        return environment


@dataclass(frozen=True)
class Toolchain:
    """What turns Verilog into a library."""

    verilator: Tool
    compiler: Tool
    root: Path
    """Where Verilator keeps its runtime."""


def run(
    command: Sequence[Argument],
    cwd: Path | None = None,
    environment: Mapping[str, str] | None = None,
    stderr: int = subprocess.STDOUT,
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise ToolError(f"cannot run {command[0]}: {error.strerror}") from error


def _numbers(version: str) -> list[int]:
    return [int(number) for number in version.split(".") if number]
