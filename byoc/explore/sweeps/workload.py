"""All that a worker needs for a sweep, as bytes: models, inputs, targets and the targets' files."""

import dataclasses
import hashlib
import io
import os
import pickle
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack

import cloudpickle

from byoc import api, cache, plugins
from byoc.backend import Target
from byoc.errors import InputError, ModelError
from byoc.explore.analysis.points import ModelInfo
from byoc.files import is_installed, python_files, shipped
from byoc.frontend import foreign
from byoc.inputs import read_samples
from byoc.ir import DEFAULT_SIGNATURE, Array, Graph, Operator, quoted
from byoc.ops import OPERATORS, is_builtin
from byoc.partition.pinning import LayerNames, layers_named
from byoc.rtl.running.probes import Conditions
from byoc.runtime.binding import as_array, in_order

Model = Graph | str | os.PathLike[str]
Models = Model | Iterable[Model] | Mapping[str, Model]


def compiler_digest() -> str:
    """Changes with byoc's Python, its Verilog and harness, and the libraries that compute."""
    presentation = {*python_files("cli", "explore/reports")}
    python = [path for path in python_files(".") if path not in presentation]
    native = [path for part in ("hw", "sim") for path in shipped(part).rglob("[!.]*") if path.is_file()]
    sources = [path for path in native if path.suffix != ".pyc"]
    return cache.digest(*map(cache.digest_of_files, (python, sources)), version("numpy"), version("llvmlite"))


class _Pickler(cloudpickle.Pickler):
    """byoc's operators compare by identity, so they travel by name."""

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Operator) and is_builtin(item):
            return _operator, (item.name,)
        return super().reducer_override(item)


def _operator(name: str) -> Operator:
    return OPERATORS[name]


def pickled_for_worker(item: Any, what: str) -> bytes:
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump(item)
    except (pickle.PicklingError, TypeError, ValueError) as error:
        raise InputError(
            f"{what} cannot be sent to a worker process ({error}); define it in a file"
        ) from error
    return buffer.getvalue()


def _steady(pickled: bytes) -> bytes:
    """Without the id, new in each process, that cloudpickle gives a class from a script or a notebook."""
    return re.sub(rb"\x8c [0-9a-f]{32}(?=\x94Nt\x94R)", b"", pickled)


def digest_of_object(item: Any, what: str) -> str:
    return cache.digest(_steady(pickled_for_worker(item, what)))


@dataclass(frozen=True)
class PackedModel:
    info: ModelInfo
    key: str
    """Covers the graph, the inputs and the layers that are kept on the CPU."""
    pickled: bytes
    notes: tuple[str, ...]
    self_contained: bool
    """False if the graph has an operator of the user's own."""
    kept_on_cpu: frozenset[str] = frozenset()

    def unpack(self) -> tuple[Graph, list[list[Array]]]:
        """The graph, and the inputs of each step. Only a model with state has more than one step."""
        return pickle.loads(self.pickled)


def pack_models(
    models: Models, inputs: Any, pixels: str | None, **reading: Unpack[api.LoadOptions]
) -> list[PackedModel]:
    """`reading` has the keywords with which `byoc.load` reads the models that are files."""
    named = _named(models)
    if not (isinstance(inputs, Mapping) and inputs.keys() & named.keys()):
        inputs = dict.fromkeys(named, inputs)
    if strays := inputs.keys() - named.keys():
        raise InputError(f"there are inputs for {quoted(min(strays))}, but the models are {', '.join(named)}")
    return [_pack_model(name, model, inputs.get(name, ()), pixels, reading) for name, model in named.items()]


def pin_layers(models: list[PackedModel], keep_on_cpu: LayerNames) -> list[PackedModel]:
    """Each name or glob needs a layer in only one of the models."""
    if not keep_on_cpu:
        return models
    kept = layers_named(keep_on_cpu, *(each.unpack()[0] for each in models))
    return [
        dataclasses.replace(each, key=cache.digest(each.key, repr(sorted(kept))), kept_on_cpu=kept)
        for each in models
    ]


def _named(models: Models) -> dict[str, Model]:
    """A file is called by its stem, or by its whole path where two share one."""
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        several = isinstance(models, Iterable) and not isinstance(models, str)
        listed: list[Any] = list(dict.fromkeys(models)) if several else [models]  # type: ignore[arg-type]
        stems = [_stem(each) if _is_file(each) else "model" for each in listed]
        uses = Counter(stems)
        named = {
            stem if uses[stem] == 1 else str(each) if _is_file(each) else f"model {number}": each
            for number, (stem, each) in enumerate(zip(stems, listed, strict=True), 1)
        }
    if not named:
        raise ModelError("a sweep needs at least one model")
    return named


def _stem(model: Any) -> str:
    return Path(model).name.removesuffix(".tflite").removesuffix(".onnx")


def _is_file(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def _pack_model(
    name: str, model: Model, inputs: Any, pixels: str | None, reading: api.LoadOptions
) -> PackedModel:
    if not isinstance(model, Graph | str | os.PathLike):
        raise ModelError(f"a model is a path, a zoo name or a graph, not {type(model).__name__}")
    if isinstance(model, Graph):
        path, graph = None, model
    else:
        graph = api.load(path := api.model_path(model), **reading)
    graph = dataclasses.replace(graph)  # Without its cached tables.
    if path and foreign.format_of(path) is foreign.TFLITE:
        # Another signature, shape, cut or batch of one file is another model, to the store and to a baseline.
        chosen = reading.get("signature"), reading.get("shapes"), reading.get("outputs"), reading.get("batch")
        other = "".join(str(each) for each in chosen if each and each not in (DEFAULT_SIGNATURE, 1))
        sha256 = hashlib.sha256(path.read_bytes() + other.encode()).hexdigest()
    else:
        # An ONNX model's weights may lie in other files.
        sha256 = _sha256_of_graph(graph, f"the model {quoted(name)}")
    title, steps, notes = _steps(graph, inputs, pixels)
    key = cache.digest(
        sha256, str(reading.get("batch")), *(array.tobytes() for arrays in steps for array in arrays)
    )
    builtin = all(is_builtin(node.op) for node in graph.nodes)
    return PackedModel(
        ModelInfo(name, sha256, title), key, pickled_for_worker((graph, steps), name), notes, builtin
    )


def _sha256_of_graph(graph: Graph, what: str) -> str:
    """A pickle of the whole graph would not do: it changes with which of its equal parts are one object."""
    held = {value: value.array for value in graph.constants} | dict(graph.parameters)
    held |= {each.value: each.initial for each in graph.state}
    values = (*graph.inputs, *held, *(value for node in graph.nodes for value in node.outputs))
    exact = [value.type.quant for value in values], [node.attrs for node in graph.nodes], graph.output_names
    own = _steady(pickled_for_worker([node.op for node in graph.nodes if not is_builtin(node.op)], what))
    hasher = hashlib.sha256(os.fsencode(f"{graph}{exact}") + own)
    for array in held.values():
        hasher.update(array.tobytes())
    return hasher.hexdigest()


def _steps(graph: Graph, inputs: Any, pixels: str | None) -> tuple[str, list[list[Array]], tuple[str, ...]]:
    if isinstance(inputs, Mapping):
        inputs = in_order(graph, (), inputs)
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not all(map(_is_file, listed)):
        given = zip(graph.inputs, in_order(graph, listed, {}), strict=True)
        return "arrays", [[as_array(graph, value, each) for value, each in given]], ()
    samples = read_samples(graph, listed, pixels)
    if len(samples) > 1 and not graph.state:
        raise InputError(f"a sweep runs every point on one sample, and {len(samples)} were given")
    steps = list(samples)
    # Reports are passed around, and need not say where the user keeps their files.
    title = ", ".join(path.name for path in samples.files[-1].values()) or steps[-1].title
    title += f" (step {len(steps)})" * (len(steps) > 1)
    return title, [list(each.arrays) for each in steps], (*samples.notes, *steps[-1].notes)


@dataclass(frozen=True)
class PackedTarget:
    """A target's class. One from the user's own file is loaded from it, so that the file can move."""

    file: str | None
    module: str
    name: str
    pickled: bytes = b""

    @classmethod
    def of(cls, kind: type[Target]) -> "PackedTarget":
        module = vars(sys.modules[kind.__module__]) if kind.__module__ in sys.modules else {}
        file = module.get("__file__")
        stands_alone = kind.__module__ != "__main__" and not module.get("__package__")
        if file and not is_installed(file) and stands_alone and kind.__name__ == kind.__qualname__ in module:
            return cls(file, kind.__module__, kind.__name__)
        return cls(None, kind.__module__, kind.__name__, pickled_for_worker(kind, f"target {kind.name}"))

    @property
    def key(self) -> str:
        return cache.digest(os.fsencode(self.file or ""), self.name, _steady(self.pickled))

    def load(self, root: Path) -> type[Target]:
        """In a worker, where `root` stands for the root of the client's disk."""
        if self.file is None:
            return pickle.loads(self.pickled)
        return plugins.target_in_file(moved(root, self.file), self.name, self.module)


@dataclass(frozen=True)
class Workload:
    models: Sequence[PackedModel]
    targets: Sequence[PackedTarget]
    compiler: str
    """The digest of the client's byoc."""
    folder: str
    """The client's working folder."""
    conditions: Conditions
    files: Mapping[str, tuple[bytes, int]] | None = field(default=None, repr=False)
    """For workers with a disk of their own: the content and mode of the client's files, by path."""

    def unpack_files(self) -> Path:
        """The folder that stands for the root of the client's disk."""
        if (files := self.files) is None:
            return Path("/")

        def fill(root: Path) -> None:
            moved(root, self.folder).mkdir(parents=True, exist_ok=True)
            for path, (content, mode) in files.items():
                copy = moved(root, path)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
                copy.chmod(mode)

        return cache.entry(
            "workloads", cache.digest(pickle.dumps((self.folder, sorted(files.items())))), fill
        )


def moved(root: Path, path: str | Path) -> Path:
    """Where a client's absolute path lies under `root`."""
    return root / os.path.normpath(path).lstrip("/")
