"""Run quantized networks on your own Verilog, bit for bit, and count the cycles."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from byoc.errors import ByocError, HardwareError

if TYPE_CHECKING:
    from byoc.api import compile, explain, export, load, load_program, target
    from byoc.explore import load_sweep, sweep
    from byoc.ir import Graph, Quantization
    from byoc.ops import Builder, interpret
    from byoc.runtime import MismatchError, Profile, Program

# Imported on first use, so that `byoc --help` does not wait for NumPy.
_HOMES = {
    "byoc.api": ("compile", "explain", "export", "load", "load_program", "target"),
    "byoc.explore": ("load_sweep", "sweep"),
    "byoc.ir": ("Graph", "Quantization"),
    "byoc.ops": ("Builder", "interpret"),
    "byoc.runtime": ("MismatchError", "Profile", "Program"),
}

__all__ = sorted(["ByocError", "HardwareError", *(name for names in _HOMES.values() for name in names)])


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    if name.isalpha() and find_spec(f"byoc.{name}"):
        return import_module(f"byoc.{name}")
    raise AttributeError(f"module 'byoc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
