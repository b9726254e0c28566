"""A library in a process of its own, so that its abort or crash does not end Python."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from byoc import cache
from byoc.accelerators.tvm_verilator import server
from byoc.errors import HardwareError, TargetError

_SECONDS_TO_EXIT = 2
_MOST_LINES = 10


class Process:
    """Runs server.py, which holds the library and its one device."""

    def __init__(self, file: Path) -> None:
        self.file, self.doing, self.owner = file, "while it loads", os.getpid()
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._log_position = 0
        command = [sys.executable, "-I", "-S", server.__file__, str(file)]
        pipe = subprocess.PIPE
        # Ctrl-C goes to byoc alone, which then ends the process.
        self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, process_group=0)
        weakref.finalize(self, _stop, self._child, self._log, self.owner)
        self.functions = self._exchange(())
        if isinstance(self.functions, str):
            raise TargetError(f"target tvm-verilator cannot load {file}: {self.functions}")
        if missing := [name for name in server.REQUIRED if name not in self.functions]:
            raise TargetError(f"{file} has no function {missing[0]}, so it is not for TVM's back end")
        self.call("VerilatorAlloc")

    @property
    def is_usable(self) -> bool:
        """It is not once it has ended, or in a fork of the Python that started it."""
        return self.owner == os.getpid() and self._child.poll() is None

    def call(self, function: str, *arguments: bytes | int) -> Any:
        """Call a function on the device. Returns the last buffer as it was left, or else the result."""
        return self._exchange((function, *arguments))

    def _exchange(self, request: tuple[str | bytes | int, ...]) -> Any:
        assert self._child.stdin and self._child.stdout
        try:
            if request:
                pickle.dump(request, self._child.stdin)
                self._child.stdin.flush()
            answer = pickle.load(self._child.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            status = self._child.wait()
            ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            where = f" in {request[0]!s}" if request else ""
            problem = f"{self.file} ended its process{where} {self.doing} ({ending})"
            raise HardwareError("\n".join([problem, *self._printed().splitlines()[-_MOST_LINES:]])) from None
        except BaseException:
            self._child.kill()
            self._child.wait()
            raise
        sys.stderr.write(self._printed())
        return answer

    def _printed(self) -> str:
        """What the library has printed since this was last asked."""
        self._log.seek(self._log_position)
        printed = self._log.read()
        self._log_position += len(printed)
        return printed.decode(errors="replace")


def _stop(child: "subprocess.Popen[bytes]", log: IO[bytes], owner: int) -> None:
    """The end of its input tells the server to free the device, which may write a waveform."""
    if owner == os.getpid():
        with child, log, suppress(subprocess.TimeoutExpired):
            try:
                child.communicate(timeout=_SECONDS_TO_EXIT)
            finally:
                child.kill()


class Library:
    """One build of a library. Programs that use the same build share it, a layer at a time."""

    def __init__(self, file: Path, digest: str) -> None:
        self._file, self._digest, self._lock = file, digest, threading.Lock()
        self._process = Process(file)
        self.functions: list[str] = self._process.functions

    @contextmanager
    def device(self, reset_cycles: int, doing: str) -> Iterator[Process]:
        """The device just after reset. `doing` says in an error what it was used for."""
        with self._lock:
            if not self._process.is_usable:
                if cache.digest_of_files([self._file]) != self._digest:
                    raise TargetError(f"{self._file} has changed since it was loaded; compile again")
                self._process = Process(self._file)
            self._process.doing = doing
            self._process.call("VerilatorReset", reset_cycles)
            yield self._process


_loaded: weakref.WeakValueDictionary[tuple[Path, str], Library] = weakref.WeakValueDictionary()


def load_library(file: Path) -> Library:
    key = (file, cache.digest_of_files([file]))
    return _loaded.get(key) or _loaded.setdefault(key, Library(*key))
