"""A layer's operands and expected result, as files for a bench."""

import json
import os
import re
from collections.abc import Mapping

import numpy as np

from byoc.backend import Match, Target, operands_of
from byoc.files import NOTHING, has_mark, make_folder, replacing, require_writable
from byoc.ir import Array, Value
from byoc.ops import interpret

FORMAT = 1
_DESCRIPTION_MARK = rb'\{\s+"format": \d+,\s+"layer":'
_HEX_MARK = rb"// \w+ \[[\d, ]*\]\n"


def expected_result(target: Target, match: Match, known: Mapping[Value, Array]) -> Array:
    """What a match should give: the target's own reference if it has one, or else the interpreter's."""
    own = target.reference(match, operands_of(match, known))
    return interpret(match.graph, *(known[value] for value in match.graph.inputs))[0] if own is None else own


def save_vectors(
    folder: str | os.PathLike[str], target: Target, match: Match, known: Mapping[Value, Array]
) -> None:
    """Write vectors.npz, vectors.json, and NAME.hex for `$readmemh` with an element on each line."""
    path = make_folder(folder)
    captured = {value: name for name, value in match.captures.items()}
    arrays = {"expected": expected_result(target, match, known)}
    for value in (*match.graph.inputs, *match.graph.constants):
        name = re.sub(r"\W", "_", captured.get(value, "operand"), flags=re.ASCII)
        name = f"{name}_{len(arrays)}" if name in (*arrays, "file", "allow_pickle") else name
        arrays[name] = value.array if value.is_constant else known[value]

    require_writable([path / "vectors.json"], _DESCRIPTION_MARK)
    require_writable([path / f"{name}.hex" for name in arrays], _HEX_MARK)
    # An archive has no room for a mark, so it is byoc's only beside byoc's description.
    described = has_mark(path / "vectors.json", _DESCRIPTION_MARK)
    with replacing(path / "vectors.npz", rb"PK.{28}expected\.npy" if described else NOTHING) as file:
        np.savez(file, allow_pickle=False, **arrays)
    for name, array in arrays.items():
        big_endian = array.astype(array.dtype.newbyteorder(">")).tobytes()
        with replacing(path / f"{name}.hex") as file:
            file.write(
                f"// {array.dtype} {list(array.shape)}\n{big_endian.hex(chr(10), array.itemsize)}\n".encode()
            )
    description = {
        "format": FORMAT,
        "layer": match.layer,
        "target": target.to_dict(),
        "tensors": {name: {"dtype": array.dtype, "shape": array.shape} for name, array in arrays.items()},
        "operators": [{"name": node.op.name, **node.attrs} for node in match.nodes],
    }
    with replacing(path / "vectors.json") as file:
        file.write(json.dumps(description, indent=2, default=str).encode())
