"""The arguments that several commands take, and how `--target` and `-p` become targets."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from byoc.errors import TargetError

if TYPE_CHECKING:
    from byoc.backend import Target

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A .tflite file, or a zoo name such as mobilenet-v2.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help="Photos, .npy or .npz files, NAME=FILE, or a folder. Without any, seeded data.",
    ),
]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target", "-t", metavar="T", help="A target's name or Python file. Several are tried in order."
    ),
]
Parameters = Annotated[
    list[str] | None,
    typer.Option(
        "--parameter", "-p", metavar="NAME=VALUE", help="A target's parameter; TARGET.NAME picks the target."
    ),
]
Batch = Annotated[int | None, typer.Option(min=1, help="The batch size, for a model that leaves it open.")]
Pixels = Annotated[
    str | None,
    typer.Option(metavar="SCALING", help="What a photo's pixels become: 0..255, 0..1, -1..1, imagenet, caffe or MEAN/STD."),
]
Threads = Annotated[
    int | None, typer.Option(min=1, help="CPU threads. By default, every core that byoc may use.")
]
Verify = Annotated[bool, typer.Option(help="Compare offloaded results with the CPU's.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def assign_parameters(
    names: Sequence[str], classes: Sequence[type["Target"]], texts: Sequence[str]
) -> list[dict[str, str]]:
    """For each target, the text of the parameters that the `-p` options give it."""
    assigned: list[dict[str, str]] = [{} for _ in classes]
    offered = "; ".join(f"{each.name} has {', '.join(each.declared()) or 'none'}" for each in classes)
    for text in texts:
        key, equals, value = text.partition("=")
        owner, _, name = key.strip().rpartition(".")
        if not equals or not name:
            raise TargetError(f"a parameter is written NAME=VALUE or TARGET.NAME=VALUE, not {text!r}")
        takers = [
            index
            for index, each in enumerate(classes)
            if name in each.declared() and owner in ("", each.name, names[index])
        ]
        if not takers:
            raise TargetError(
                f"no target has the parameter {key!r}: {offered or 'none was given with --target'}"
            )
        if len(takers) > 1:
            choices = " or ".join(f"{names[index]}.{name}" for index in takers)
            raise TargetError(f"several targets have the parameter {key!r}; write {choices}")
        if name in assigned[takers[0]]:
            raise TargetError(f"the parameter {key!r} is given twice")
        assigned[takers[0]][name] = value.strip()
    return assigned


def make_targets(names: Sequence[str] | None, texts: Sequence[str] | None) -> list["Target"]:
    from byoc.plugins import target_class

    classes = [target_class(name) for name in names or ()]
    assigned = assign_parameters(names or (), classes, texts or ())
    return [each.create(**parameters) for each, parameters in zip(classes, assigned, strict=True)]
