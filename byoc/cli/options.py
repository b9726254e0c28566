"""The arguments that several commands take, and how `--target` and `-p` become targets."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from byoc.errors import InputError, TargetError
from byoc.files import spare

if TYPE_CHECKING:
    from byoc.backend import Target

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A .tflite or .onnx file, or a zoo name such as mobilenet-v2.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help="Photos, .npy or .npz files, NAME=FILE, or a folder. Without any, seeded data.",
    ),
]
TargetOption = Annotated[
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
KeepOnCpu = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LAYER", help="Do not offload this layer, or those that fit a glob such as 'head*'."
    ),
]
Batch = Annotated[
    int | None, typer.Option(min=1, help="The batch size, for a model whose batch is open or 1.")
]
ShapeOption = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME=1,224,224,3", help="The shape of an input that has open axes."),
]
OutputOption = Annotated[
    list[str] | None,
    typer.Option(
        "--output", metavar="NAME", help="Cut the model short at this tensor. Several may be given."
    ),
]
SignatureOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Which of the model's signatures. By default, serving_default."),
]
PixelsOption = Annotated[
    str | None,
    typer.Option(
        metavar="SCALING",
        help="What a photo's pixels become: 0..255, 0..1, -1..1, imagenet, caffe or MEAN/STD.",
    ),
]
Clock = Annotated[float | None, typer.Option(metavar="MHZ", help="Show latency at this clock.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="CPU threads. By default, every core that byoc may use.")
]
AllLayers = Annotated[bool, typer.Option("--all-layers", help="List every layer, however many there are.")]
Verify = Annotated[bool, typer.Option(help="Compare offloaded results with the CPU's.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def reading(
    batch: int | None, signature: str | None, shape: Sequence[str] | None, output: Sequence[str] | None
) -> dict[str, Any]:
    """The keywords of `byoc.load`, from the options that say how a model is read."""
    shapes: dict[str, list[int]] = {}
    for text in shape or ():
        name, equals, listed = text.rpartition("=")
        extents = re.split(r"[,x]", listed.replace(" ", "").strip("[]()"))
        if not equals or not all(re.fullmatch(r"[0-9]{1,18}", each) for each in extents):
            raise InputError(
                f"a shape is written with its input's name, as in image=1,224,224,3, not {text!r}"
            )
        if name in shapes:
            raise InputError(f"the shape of {name!r} is given twice")
        shapes[name] = list(map(int, extents))
    return {"batch": batch, "signature": signature, "shapes": shapes or None, "outputs": output or None}


def flags(**given: Any) -> list[str]:
    """Options as they are typed, for a command that byoc suggests. A list stands for a repeated option."""
    listed = {name: each if isinstance(each, list) else [each] for name, each in given.items() if each}
    return [f"--{name.replace('_', '-')}={value}" for name, values in listed.items() for value in values]


def assign_parameters(
    names: Sequence[str], classes: Sequence[type["Target"]], texts: Sequence[str]
) -> list[dict[str, str]]:
    """For each target, the text of the parameters that the `-p` options give it."""
    from byoc.backend.choosing import find_parameter

    assigned: list[dict[str, str]] = [{} for _ in classes]
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise TargetError(f"a parameter is written NAME=VALUE or TARGET.NAME=VALUE, not {text!r}")
        index, name = find_parameter(key, names, classes)
        if name in assigned[index]:
            raise TargetError(f"the parameter {key!r} is given twice")
        assigned[index][name] = value.strip()
    return assigned


def make_targets(
    names: Sequence[str] | None, texts: Sequence[str] | None, writes: bool = False
) -> list["Target"]:
    """A command that `writes` files is kept from writing over the targets' own."""
    from byoc.plugins import target_class
    from byoc.plugins.source_files import source_files

    classes = [target_class(name) for name in names or ()]
    assigned = assign_parameters(names or (), classes, texts or ())
    targets = [each.create(**parameters) for each, parameters in zip(classes, assigned, strict=True)]
    if writes:
        spare(file for target in targets for file in source_files(target))
    return targets
