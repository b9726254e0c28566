"""The command line: parse arguments, call the library, print.

Each command is the function NAME in NAME.py. Those modules import the library inside their
functions, so that `byoc --help` does not wait for NumPy.
"""

import atexit
import errno
import gc
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

import typer

from byoc.cli.options import with_groups_spread
from byoc.errors import ByocError, InputError
from byoc.files import one_command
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
        app.command(name, short_help=command.__doc__.partition("\n")[0])(with_groups_spread(command))
    return app


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0, with 1 for hardware that is wrong or hangs, or with 2 for input that byoc refuses."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        _spare_the_collector()
    words = sys.argv[1:] if arguments is None else arguments
    try:
        with one_command(), _reporting_a_full_disk():
            build_app()(words, prog_name="byoc", obj=words)
    except (ByocError, MemoryError) as error:
        lines = [str(error) or "out of memory", *getattr(error, "__notes__", ())]
        with suppress(OSError):
            print("error:", "\n".join(map(printable, "\n".join(lines).split("\n"))), file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 2))


def _spare_the_collector() -> None:
    """A command makes many objects that last. Walking them again and again took a fifth of a short run."""
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collections)


def _skip_last_collections() -> None:
    """Python collects several times as it ends. byoc needs none of that, but a plugin's open files do."""
    plugins = sys.modules.get("byoc.plugins")
    if not (plugins and plugins.foreign_code):
        gc.freeze()


@contextmanager
def _reporting_a_full_disk() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE):
            raise
        # Python would try again at exit, and fail with a status of its own.
        with suppress(OSError):
            sys.stdout.close()
        if error.errno == errno.EPIPE:
            sys.exit(1)
        raise InputError(f"cannot write {error.filename or 'the output'}: {error.strerror}") from error
