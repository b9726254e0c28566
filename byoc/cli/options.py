"""The arguments that several commands take, and how `--target` and `-p` become targets."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from byoc.errors import InputError, TargetError
from byoc.files import spare

if TYPE_CHECKING:
    from byoc.api import LoadOptions
    from byoc.backend import Target
    from byoc.ir import Graph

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


@dataclass(frozen=True)
class ReadOptions:
    """The options that say how a model is read."""

    batch: Annotated[
        int | None, typer.Option(min=1, help="The batch size, for a model whose batch is open or 1.")
    ] = None
    signature: SignatureOption = None
    shape: ShapeOption = None
    output: OutputOption = None

    def keywords(self) -> "LoadOptions":
        shapes, outputs = _shapes(self.shape or ()) or None, self.output or None
        return {"batch": self.batch, "signature": self.signature, "shapes": shapes, "outputs": outputs}

    def load(self, model: str) -> "Graph":
        import byoc

        return byoc.load(model, **self.keywords())


@dataclass(frozen=True)
class OffloadOptions:
    """The options that say what runs where."""

    target: TargetOption = None
    parameter: Parameters = None
    keep_on_cpu: KeepOnCpu = None

    @property
    def kept(self) -> Sequence[str]:
        return self.keep_on_cpu or ()

    def make_targets(self, writes: bool = False) -> list["Target"]:
        """A command that `writes` files is kept from writing over the targets' own."""
        from byoc.backend.choosing import assign_parameters
        from byoc.plugins import target_class
        from byoc.plugins.source_files import source_files

        classes = [target_class(name) for name in self.target or ()]
        texts = parameter_texts(self.parameter)
        given: list[dict[str, str]] = [{} for _ in classes]
        for key, (index, name) in assign_parameters(texts, self.target or (), classes).items():
            given[index][name] = texts[key]
        targets = [each.create(**parameters) for each, parameters in zip(classes, given, strict=True)]
        if writes:
            spare(file for target in targets for file in source_files(target))
        return targets


def with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: each field of a group like `ReadOptions` is a parameter of its own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    spread = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name in own
        for each in members.get(name, {name: own[name]}).values()
    ]

    @functools.wraps(command)
    def gathering(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{member: given.pop(member) for member in members[name]})
        command(**given)

    vars(gathering)["__signature__"] = inspect.Signature(spread)
    gathering.__annotations__ = {each.name: each.annotation for each in spread}
    return gathering


def _shapes(texts: Sequence[str]) -> dict[str, list[int]]:
    shapes = {}
    for text in texts:
        name, equals, listed = text.rpartition("=")
        extents = re.split(r"[,x]", listed.replace(" ", "").strip("[]()"))
        if not equals or not all(re.fullmatch(r"[0-9]{1,18}", each) for each in extents):
            raise InputError(
                f"a shape is written with its input's name, as in image=1,224,224,3, not {text!r}"
            )
        if name in shapes:
            raise InputError(f"the shape of {name!r} is given twice")
        shapes[name] = list(map(int, extents))
    return shapes


def flags(**given: Any) -> list[str]:
    """Options as they are typed, for a command that byoc suggests. A list stands for a repeated option."""
    listed = {name: each if isinstance(each, list) else [each] for name, each in given.items() if each}
    return [f"--{name.replace('_', '-')}={value}" for name, values in listed.items() for value in values]


def parameter_texts(texts: Sequence[str] | None) -> dict[str, str]:
    """What follows the "=" of each `-p` option, by what stands before it."""
    found = {}
    for text in texts or ():
        key, equals, value = map(str.strip, text.partition("="))
        if not equals or not key:
            raise TargetError(f"a parameter is written NAME=VALUE or TARGET.NAME=VALUE, not {text!r}")
        if key in found:
            raise TargetError(f"the parameter {key!r} is given twice; a sweep takes a list, as in {key}=A,B")
        found[key] = value
    return found
