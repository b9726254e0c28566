"""Turn the files that a user names into samples: one set of arrays for each run."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from byoc.errors import InputError
from byoc.files import spare
from byoc.inputs import photos
from byoc.inputs.arrays import read_npy, read_npz, seeded_inputs
from byoc.inputs.pixels import Pixels
from byoc.ir import Array, Graph, Value, quoted

_Files = dict[tuple[Value, ...], Path]
"""The files of one sample, by the inputs that each fills. Only a .npz file fills several."""


@dataclass(frozen=True)
class Sample:
    title: str
    arrays: tuple[Array, ...]
    """In the model's input order."""
    notes: tuple[str, ...] = ()
    """What was done to get them, such as the pixel scaling."""


@dataclass(frozen=True)
class Samples:
    """A sequence whose files are read each time that a sample is asked for."""

    graph: Graph
    files: Sequence[_Files]
    pixels: Pixels | None = None
    seed: int = 0
    notes: tuple[str, ...] = ()
    """About all of them, such as the files that a folder held besides."""
    folders: tuple[Path, ...] = ()
    """The folders that were given."""

    def __len__(self) -> int:
        return len(self.files)

    def subfolder(self, index: int) -> str | None:
        """The name of the folder, directly inside one that was given, under which a sample lies."""
        for path in self.files[index].values():
            for folder in self.folders:
                if folder in path.parent.parents:
                    return path.relative_to(folder).parts[0]
        return None

    def pixel_metadata(self) -> dict[str, Any]:
        """What a graph's metadata gains by recording the scaling that was asked for."""
        if self.pixels is None:
            return {}
        fed = {values[0] for files in self.files for values, path in files.items() if _is_photo(path)}
        return {"pixels": [asdict(self.pixels) if value in fed else None for value in self.graph.inputs]}

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Sample:
        files = self.files[index]
        if not files:
            note = f"no input was given, so this is seeded random data (seed {self.seed})"
            return Sample("seeded data", seeded_inputs(self.graph, self.seed), (note,))
        arrays: dict[Value, Array] = {}
        notes: list[str] = []
        for values, path in files.items():
            read, remarks = _read(path, values, self.graph, self.pixels)
            arrays.update(zip(values, read, strict=True))
            notes += [f"{path.name}: {remark}" if len(files) > 1 else remark for remark in remarks]
        title = ", ".join(map(str, files.values()))
        return Sample(title, tuple(arrays[value] for value in self.graph.inputs), tuple(notes))


def read_input(
    path: str | os.PathLike[str], value: Value, graph: Graph, pixels: str | Pixels | None = None
) -> Array:
    """A photo or an array's file as the array that one input takes."""
    return _read(Path(path).expanduser(), [value], graph, Pixels.parse(pixels) if pixels else None)[0][0]


def read_samples(
    graph: Graph,
    arguments: Iterable[str | os.PathLike[str]] = (),
    pixels: str | Pixels | None = None,
    seed: int = 0,
) -> Samples:
    """The samples in the command line's INPUT...: files and folders, each in order or as NAME=FILE.

    With one input left to fill, every file is a sample. With several, the files fill them in order,
    or each .npz file fills them all. A folder stands for its files, one sample each.
    """
    scaling = Pixels.parse(pixels) if pixels else None
    notes: list[str] = []
    columns: dict[tuple[Value, ...], list[Path]] = {}
    unnamed: list[list[Path]] = []
    folders: list[Path] = []
    for argument in (os.fspath(each) for each in arguments):
        value, path = _split_name(argument, graph)
        if (value,) in columns:
            raise InputError(f"the input in {argument} was given twice")
        if value is None:
            unnamed.append(_listed(path, notes, bool(graph.state)))
        else:
            columns[(value,)] = _listed(path, notes, bool(graph.state))
        folders += [path] if path.is_dir() else []
    if not columns and not unnamed:
        return Samples(graph, [{}], seed=seed)

    rest = tuple(value for value in graph.inputs if (value,) not in columns)
    loose = [path for paths in unnamed for path in paths]
    if loose and rest and (len(rest) == 1 or all(map(_is_npz, loose))):
        columns[rest] = loose
    elif len(unnamed) == len(rest):
        columns.update({(value,): paths for value, paths in zip(rest, unnamed, strict=True)})
    else:
        raise InputError(
            f"got {len(columns) + len(unnamed)} input(s), but the model takes {len(graph.inputs)}: "
            f"{graph.describe_inputs()}; give them in order, as NAME=FILE or in one .npz file"
        )
    count = max(map(len, columns.values()))
    if any(len(paths) not in (1, count) for paths in columns.values()):
        sizes = " and ".join(str(len(paths)) for paths in columns.values())
        raise InputError(f"the inputs have {sizes} files; each needs one, or as many as the others")
    if scaling and not any(_is_photo(path) for paths in columns.values() for path in paths):
        raise InputError("--pixels scales photos, and none was given; arrays are used as they are")
    spare(path for paths in columns.values() for path in paths)
    files = [{values: paths[at % len(paths)] for values, paths in columns.items()} for at in range(count)]
    return Samples(graph, files, scaling, notes=tuple(notes), folders=tuple(folders))


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _is_photo(path: Path) -> bool:
    return path.suffix.lower() not in (".npy", ".npz")


def _read(
    path: Path, values: Sequence[Value], graph: Graph, pixels: Pixels | None
) -> tuple[list[Array], list[str]]:
    if _is_npz(path):
        return read_npz(path, values, graph), []
    if not _is_photo(path):
        return [read_npy(path, values[0])], []
    array, notes = photos.read_photo(path, values[0], graph, pixels)
    return [array], notes


def _split_name(argument: str, graph: Graph) -> tuple[Value | None, Path]:
    """A file that exists wins, since its own name may hold "="."""
    if "=" not in argument or os.path.lexists(argument):
        return None, Path(argument).expanduser()
    cuts = [at for at, character in enumerate(argument) if character == "="]
    named = [(value, argument[at + 1 :]) for at in cuts for value in graph.inputs_called(argument[:at])]
    if len(named) != 1:
        raise InputError(
            f"{argument} is no file, and {len(named) or 'no'} inputs are called "
            f"{quoted(argument.partition('=')[0])}; the model takes {graph.describe_inputs()}"
        )
    return named[0][0], Path(named[0][1]).expanduser()


def _by_numbers(path: Path) -> list[list[str | int]]:
    """A key by which step2 sorts before step10."""
    return [
        [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", part))]
        for part in path.parts
    ]


def _listed(path: Path, notes: list[str], are_steps: bool) -> list[Path]:
    """The file itself, or the photos and arrays under a folder, by name."""
    try:
        path.stat()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not path.is_dir():
        return [path]
    found: list[Path] = []
    others: list[Path] = []
    for each in sorted(path.rglob("*")):
        if not each.is_dir() and not any(part.startswith(".") for part in each.relative_to(path).parts):
            (found if each.suffix.lower() in (*photos.SUFFIXES, ".npy", ".npz") else others).append(each)
    if not found:
        raise InputError(f"there are no photos, .npy or .npz files in {path}")
    if others:
        notes.append(f"left out {len(others)} file(s) that are no photos or arrays, such as {others[0]}")
    return sorted(found, key=_by_numbers) if are_steps else found
