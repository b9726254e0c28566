"""`byoc new`"""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from byoc.cli.output import say


def new(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the files go.")],
    kind: Annotated[
        Literal["adder", "matmul", "cfu"],
        typer.Option(help="A row of adders, a matrix unit, or a custom function unit of CFU Playground."),
    ] = "adder",
) -> None:
    """Start a target of your own: working Verilog, its target.py and a cocotb bench."""
    from byoc.rtl.scaffold import scaffold

    verilog, target, bench = (shlex.quote(str(path)) for path in scaffold(folder, kind))
    say(f"Wrote {verilog}, {target} and {bench}. Try:")
    say(f"  byoc check {target}")
    say(f"  byoc run mobilenet-v2 --target {target}")
    say(f"  pytest {bench}    # with byoc's cocotb extra")
    say(f'Then change the line marked "your arithmetic" in {verilog}.')
