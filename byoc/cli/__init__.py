"""The command line: parse arguments, call the library, print.

Each command is the function NAME in NAME.py. Those modules import the library inside their
functions, so that `byoc --help` does not wait for NumPy.
"""

import io
import sys
from importlib import import_module

import typer

from byoc.errors import ByocError
from byoc.text import printable

COMMANDS = (
    "demo",
    "run",
    "explain",
    "sweep",
    "export",
    "tune",
    "quantize",
    "new",
    "check",
    "replay",
    "doctor",
)


def build_app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )

    @app.callback()
    def byoc() -> None:
        """Run quantized networks on your own Verilog, bit for bit, and count the cycles."""

    for name in COMMANDS:
        command = getattr(import_module(f"{__name__}.{name}"), name)
        app.command(name, short_help=command.__doc__.partition("\n")[0])(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0, with 1 for hardware that is wrong or hangs, or with 2 for input that byoc refuses."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(arguments, prog_name="byoc")
    except (ByocError, MemoryError) as error:
        lines = [str(error) or "out of memory", *getattr(error, "__notes__", ())]
        print("error:", "\n".join(map(printable, "\n".join(lines).split("\n"))), file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 2))
