"""NumPy's files, and seeded data. Nothing is unpickled, and nothing is cast."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from byoc.errors import InputError
from byoc.files import replacing, require_writable
from byoc.ir import Array, Graph, Value, quoted
from byoc.ops.rules import QUANTIZED, limits


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or not a {path.suffix} file: {error}") from error


def read_npy(path: Path, value: Value) -> Array:
    with _reading(path), path.open("rb") as file:
        return _read_array(file, value, str(path))


def read_npz(path: Path, inputs: Sequence[Value], graph: Graph) -> list[Array]:
    """One array for each of some inputs: by name, or in order if they were saved without names."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        owners = {key: [each for each in graph.inputs_called(key) if each in inputs] for key in members}
        names = [[key for key in members if owners[key] == [value]] for value in inputs]
        unnamed = [f"arr_{at}" for at in range(len(inputs))]
        if twice := next((each for each in names if len(each) > 1), None):
            raise InputError(f"{path} holds one input twice, as {' and '.join(map(quoted, twice))}")
        if all(names):
            keys = [key for (key,) in names]
        elif members.keys() == set(unnamed):
            keys = unnamed
        elif len(members) == len(inputs) == 1:
            keys = list(members)
        else:
            raise InputError(
                f"{path} holds {', '.join(map(quoted, members)) or 'nothing'}, but the model takes "
                f"{graph.describe_inputs(inputs)}; save those under their names, or in order without names"
            )
        arrays = []
        for key, value in zip(keys, inputs, strict=True):
            with archive.open(members[key]) as file:
                arrays.append(_read_array(file, value, f"{quoted(key)} in {path}"))
        return arrays


def _read_array(file: IO[bytes], value: Value, source: str) -> Array:
    """The header is checked first, so that a wrong file costs no memory."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(f"{source} holds pickled objects, which byoc never loads; save plain numbers")
    shape_fits = value.shape in (shape, (1, *shape))
    if dtype.newbyteorder("=") != value.dtype or not shape_fits:
        way_out = f"; save it as {value.dtype}" if shape_fits else ""
        if shape_fits and value.type.quant:
            way_out = f"; quantize it first ({value.type.quant})"
        raise InputError(
            f"input {quoted(value.name)} takes {value.type}, but {source} is {dtype} {list(shape)}{way_out}"
        )
    file.seek(0)
    return np.asarray(npy.read_array(file, allow_pickle=False), value.dtype, order="C").reshape(value.shape)


def seeded_inputs(graph: Graph, seed: int = 0) -> tuple[Array, ...]:
    """8- and 16-bit integers over their whole range, floats in [0, 1), and other types 0 or 1.

    So an index is in range, and a root or a logarithm has a result.
    """
    rng = np.random.default_rng(seed)

    def draw(value: Value) -> Array:
        if value.dtype.kind == "f":
            return np.asarray(rng.random(value.shape), value.dtype)
        low, high = limits(value.dtype) if value.dtype in QUANTIZED else (0, 1)
        return np.asarray(rng.integers(low, high, value.shape, value.dtype, endpoint=True))

    return tuple(map(draw, graph.inputs))


def check_destination(path: str | os.PathLike[str], count: int) -> None:
    """Refuse, before any work, a path that `save_outputs` could not write this many arrays to."""
    if Path(path).suffix.lower() not in ((".npz", ".npy") if count == 1 else (".npz",)):
        raise InputError(f"cannot save {count} output(s) as {path}; name a .npz file, or .npy for one output")
    require_writable([path])


def save_outputs(path: str | os.PathLike[str], names: Sequence[str], arrays: Sequence[Array]) -> None:
    """Write a .npz file, or .npy for one array, whole or not at all.

    A name that is empty or already taken gets "#" and its position added.
    """
    check_destination(path, len(arrays))
    with replacing(path) as file:
        if Path(path).suffix.lower() == ".npy":
            np.save(file, arrays[0], allow_pickle=False)
            return
        # np.savez takes names as keywords, so it would lose an output called "file".
        with zipfile.ZipFile(file, "w") as archive:
            for position, (name, array) in enumerate(zip(names, arrays, strict=True)):
                name = name.replace("\0", "")
                while not name or f"{name}.npy" in archive.namelist():
                    name = f"{name}#{position}"
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
