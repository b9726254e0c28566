"""`byoc export`"""

from pathlib import Path
from typing import Annotated

import typer

from byoc.cli import options
from byoc.cli.output import say
from byoc.files import spare


def export(
    model: options.ModelArgument,
    out: Annotated[
        Path, typer.Argument(metavar="FILE", help="A .o, .so or .dylib file. Its .h goes beside it.")
    ],
    name: Annotated[
        str | None, typer.Option(help="The function is NAME_run. By default, the file's name.")
    ] = None,
    cpu: Annotated[
        str | None,
        typer.Option(
            help="An instruction set or a processor. By default this one, or with --triple, portable."
        ),
    ] = None,
    triple: Annotated[str | None, typer.Option(help="Another system, such as aarch64-linux-gnu.")] = None,
    linker: Annotated[str, typer.Option(help="The C compiler that links a shared library.")] = "cc",
    records: Annotated[Path | None, typer.Option(help="A file from `byoc tune`.")] = None,
    batch: options.Batch = None,
    signature: options.SignatureOption = None,
    shape: options.ShapeOption = None,
    output: options.OutputOption = None,
) -> None:
    """Write a model as native code with a C header, to run without Python."""
    import byoc
    from byoc import cpu as backend

    spare([records])
    program = byoc.compile(
        byoc.load(model, **options.reading(batch, signature, shape, output)), backend.Cpu(records=records)
    )
    header = backend.export(program, out, name=name, cpu=cpu, triple=triple, linker=linker)
    say(f"Wrote {out} and {header}.")
