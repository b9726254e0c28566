"""`byoc export`"""

from pathlib import Path
from typing import Annotated

import typer

from byoc.cli import options
from byoc.cli.output import say
from byoc.errors import TargetError
from byoc.files import spare


def export(
    model: options.ModelArgument,
    out: Annotated[
        Path, typer.Argument(metavar="FILE", help="A .o, .so or .dylib file. Its .h goes beside it.")
    ],
    *,
    offloading: options.OffloadOptions,
    name: Annotated[
        str | None, typer.Option(help="The function is NAME_run. By default, the file's name.")
    ] = None,
    cpu: Annotated[
        str | None,
        typer.Option(
            help="An instruction set or a processor. By default this one, or with --triple, portable."
        ),
    ] = None,
    triple: Annotated[
        str | None, typer.Option(help="Another system, such as aarch64-linux-gnu or riscv32-none-elf.")
    ] = None,
    linker: Annotated[str, typer.Option(help="The C compiler that links a shared library.")] = "cc",
    rtl: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write the target's Verilog there, with its parameters set."),
    ] = None,
    records: Annotated[Path | None, typer.Option(help="A file from `byoc tune`.")] = None,
    reading: options.ReadOptions,
) -> None:
    """Write a model as native code with a C header, to run without Python. With a target, as firmware."""
    import byoc
    from byoc.api import exported
    from byoc.passes import DEFAULT_PASSES

    targets = offloading.make_targets(writes=True)
    offloads = any(not each.is_host for each in targets)
    if records:
        if any(each.is_host for each in targets):
            raise TargetError(
                f"--records cannot go with --target {targets[-1].name}; use -t cpu -p records=FILE"
            )
        spare([records])
        targets.append(byoc.target("cpu", records=records))
    loaded = reading.load(model)
    settings = {"name": name, "cpu": cpu, "triple": triple, "linker": linker, "rtl": rtl}
    header, placement = exported(loaded, out, targets, DEFAULT_PASSES, offloading.kept, **settings)
    say(f"Wrote {out} and {header}{f', and the RTL in {rtl}' if rtl else ''}.")
    if offloads:
        say(f"This has {placement.split}.")
