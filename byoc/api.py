"""The functions that `import byoc` gives."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from byoc import plugins
from byoc.backend import Target
from byoc.compiler import compile_graph, plan
from byoc.errors import ModelError, TargetError
from byoc.files import PathName, spare
from byoc.ir import Graph, quoted
from byoc.ops import Op
from byoc.partition import Partition
from byoc.partition.pinning import LayerNames
from byoc.passes import DEFAULT_PASSES, Pass
from byoc.runtime import HOST, LayerProfile, Profile, Program
from byoc.text import called

if TYPE_CHECKING:
    from byoc.runtime.archive import SavedTarget

Targets = Target | PathName | Iterable[Target | PathName]


class LoadOptions(TypedDict, total=False):
    """The keywords of `load`, for code that passes them on."""

    batch: int | None
    shapes: Mapping[str, Sequence[int]] | None
    signature: str | None
    outputs: Sequence[str] | None


def model_path(model: PathName) -> Path:
    """The file that a path or a zoo name stands for. A zoo model is fetched if it is not cached."""
    path = Path(model).expanduser()
    if path.is_file() or not isinstance(model, str):
        return path
    zoo = plugins.installed("models")
    if model in zoo:
        return Path(plugins.load(zoo[model])())
    if not path.exists() and not path.suffix and len(path.parts) == 1:
        raise ModelError(f"there is no file or zoo model {quoted(model)}; the zoo has {', '.join(zoo)}")
    return path


def load(
    model: PathName,
    *,
    batch: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """Import a .tflite or .onnx file, or a model of the zoo by its name.

    `batch` sets the batch size, if the file leaves it open or has it as 1. `shapes` sets whole input shapes
    by name, where the file leaves axes open. `outputs` names tensors at which to cut the model short.
    Of several signatures, `signature` chooses the one to import, which is otherwise "serving_default".
    """
    from byoc.frontend import foreign

    spare([path := model_path(model)])
    file_format = foreign.format_of(path)
    content = foreign.read_model_file(path, file_format)
    options = LoadOptions(batch=batch, shapes=shapes, signature=signature, outputs=outputs)
    if file_format is foreign.ONNX:
        from byoc import onnx

        return onnx.parse_model(content, str(path), path=path, **options)
    from byoc import tflite

    return tflite.parse_model(content, str(path), **options)


def target(name: PathName, /, **parameters: Any) -> Target:
    """A target by its installed name or its Python file, with its parameters checked."""
    return plugins.target_class(name).create(**parameters)


def _resolve(targets: Targets) -> tuple[list[Target], Target | None]:
    """The accelerators, and the host if one was given among them."""
    listed = [targets] if isinstance(targets, Target | str | os.PathLike | type) else list(targets)
    for each in listed:
        if not isinstance(each, Target | str | os.PathLike):
            raise TargetError(f"a target is a name or a Target with its parameters, not {each!r}")
    resolved = [each if isinstance(each, Target) else target(each) for each in listed]
    if early := [each.name for each in resolved[:-1] if each.is_host]:
        raise TargetError(f"target {early[0]} takes every layer, so it must come last")
    return (resolved[:-1], resolved[-1]) if resolved and resolved[-1].is_host else (resolved, None)


def compile(
    graph: Graph,
    targets: Targets = (),
    threads: int | None = None,
    *,
    passes: Iterable[Pass] = DEFAULT_PASSES,
    keep_on_cpu: LayerNames = (),
) -> Program:
    """Offload what the targets match, trying them in order, and compile the rest for the CPU.

    `threads` defaults to the cores that the process may use. To set more of the CPU's parameters,
    put `byoc.target("cpu", ...)` last among the targets. With "riscv" last, a simulated core takes the
    CPU's place and counts its cycles. `keep_on_cpu` has names or globs of layers not to offload.
    """
    from byoc.cpu import Cpu

    if not isinstance(graph, Graph):
        raise ModelError(f"compile takes a graph from byoc.load or a Builder, not {type(graph).__name__}")
    accelerators, host = _resolve(targets)
    cpu = host if isinstance(host, Cpu) else Cpu()
    if threads is not None:
        cpu = type(cpu)(**{**cpu.parameters, "threads": threads})
    host = cpu if host is None or isinstance(host, Cpu) else host
    return compile_graph(plan(graph, accelerators, passes, keep_on_cpu), accelerators, host, cpu)


def load_program(
    path: PathName, targets: Targets = (), threads: int | None = None, *, operators: Iterable[Op] = ()
) -> Program:
    """Compile what `Program.save` wrote. No code in or named by the file runs.

    So targets that are not installed, or whose parameters name files, are passed in `targets`, and
    the user's own operators in `operators`. A host of another name in `targets` replaces the saved one.
    """
    from byoc.runtime.archive import read_program

    saved = read_program(path, operators)
    offered, host = _resolve(targets)
    restored = [_restore(each, offered) for each in saved.targets]
    if offered:
        raise TargetError(f"{path} was not compiled for target {offered[0].name}")
    hosts = [host] if host else []
    if saved.host and (host is None or host.name == saved.host.name):
        hosts = [_restore(saved.host, hosts)]
    program = compile(saved.graph, [*restored, *hosts], threads, passes=(), keep_on_cpu=saved.kept_on_cpu)
    program.state = saved.state
    return program


def _restore(saved: "SavedTarget", offered: list[Target]) -> Target:
    """The caller's target of that name, taken out of `offered`, or else the installed one."""

    def files(kind: type[Target]) -> list[str]:
        return [name for name, declared in kind.declared().items() if declared.kind is Path]

    described = called(saved.name, saved.parameters)
    if given := next((each for each in offered if each.name == saved.name), None):
        offered.remove(given)
        actual = given.to_dict()["parameters"]
        if any(
            actual.get(key) != value
            for key, value in saved.parameters.items()
            if key not in files(type(given))
        ):
            raise TargetError(f"the program was saved with {described}, but you passed {given}")
        return given
    if point := plugins.installed("targets").get(saved.installed_as or ""):
        kind = plugins.installed_target(point)
        if all(saved.parameters.get(name) is None for name in files(kind)):
            return kind.create(**saved.parameters)
    raise TargetError(
        f"the program needs {described}, which a file cannot bring with it; pass it in targets=[...]"
    )


def planned(
    graph: Graph, targets: Targets = (), passes: Iterable[Pass] = DEFAULT_PASSES, keep_on_cpu: LayerNames = ()
) -> tuple[Graph, Profile]:
    """The graph that the targets would be offered, and what would run where, with no counters."""
    accelerators, host = _resolve(targets)
    cut = plan(graph, accelerators, passes, keep_on_cpu)
    return cut.graph, _placement(cut, host)


def _placement(cut: Partition, host: Target | None) -> Profile:
    host_name = host.name if host else HOST
    regions = [(owner.name if owner else host_name, region) for owner, region in cut.regions]
    return Profile.of_plan(cut.graph, regions, cut.reasons)


def explain(
    graph: Graph,
    targets: Targets = (),
    *,
    passes: Iterable[Pass] = DEFAULT_PASSES,
    keep_on_cpu: LayerNames = (),
) -> tuple[LayerProfile, ...]:
    """What would run where, and why not elsewhere. Nothing is built."""
    return tuple(planned(graph, targets, passes, keep_on_cpu)[1].layers)


def export(
    graph: Graph,
    path: PathName,
    targets: Targets = (),
    *,
    passes: Iterable[Pass] = DEFAULT_PASSES,
    keep_on_cpu: LayerNames = (),
    **options: Any,
) -> Path:
    """Write a model as code that runs without Python, and a C header, whose path is returned.

    The code holds the CPU's layers, and a driver for the layers that the targets take. No RTL is built.
    The options are those of `byoc.cpu.export`: `name`, `cpu`, `triple`, `linker` and `rtl`.
    """
    return exported(graph, path, targets, passes, keep_on_cpu, **options)[0]


def exported(
    graph: Graph,
    path: PathName,
    targets: Targets,
    passes: Iterable[Pass],
    keep_on_cpu: LayerNames,
    **options: Any,
) -> tuple[Path, Profile]:
    """The header that `export` writes, and what runs where."""
    from byoc.cpu.exporting import export_partition

    if not isinstance(graph, Graph):
        raise ModelError(
            f"export takes a graph from byoc.load or a Builder, not {type(graph).__name__}; "
            "byoc.cpu.export takes a compiled program"
        )
    accelerators, host = _resolve(targets)
    cut = plan(graph, accelerators, passes, keep_on_cpu)
    return export_partition(cut, accelerators, host, path, **options), _placement(cut, host)
