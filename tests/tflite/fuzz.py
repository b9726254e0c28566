"""Import, compile and run seeded mutations of our own models, in 4 GiB and with a time limit on each.

    python -m tests.tflite.fuzz FIRST_SEED COUNT

Prints each seed that ends in anything but a result or a ByocError, and exits with 1 if there is one.
"""

import faulthandler
import os
import random
import resource
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

import byoc
from byoc.errors import ByocError
from byoc.inputs import output_labels, seeded_inputs
from byoc.tflite import parse_model, serialize_model
from byoc.tflite.operators import ROWS
from tests.support import Network
from tests.support.litert import edited
from tests.support.streaming import streaming
from tests.tflite.cases import build

OUT_OF_BOUNDS = "generated code reached outside"
SECONDS_FOR_ONE = 60
INTEGERS = [0, 1, 2, 3, 4, 5, 7, 64, 127, 128, 255, 256, 65536, 2**20, 2**31 - 1, -1, -2, -5, -129, -(2**31)]
FLOATS = [0.0, -1.0, 1e-45, 1e-30, 1e-9, 0.5, 1.0, 1e9, 3e38, np.inf, np.nan]
KERAS = sorted(Path(__file__).with_name("keras").glob("*.tflite"))


def original(rng):
    if (choice := rng.random()) < 0.1:
        return rng.choice(KERAS).read_bytes()
    if choice < 0.2:
        metadata = {"labels": [list("abcdefghij")], "pixels": [{"mean": [1, 2, 3], "std": [4]}]}
        return serialize_model(replace(Network("uint8").small_mobilenet(), metadata=metadata))
    if choice < 0.25:
        return serialize_model(streaming())
    code = rng.choice(list(ROWS))
    return serialize_model(build(code, rng.choice(ROWS[code].op.types), rng.randrange(3))[0])


def damage_bytes(rng, content):
    data = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(8, len(data))
        if rng.random() < 0.5:
            data[at] = rng.choice([0, 1, 255, data[at] ^ 1 << rng.randrange(8)])
        else:
            data[at & ~3 : (at & ~3) + 4] = rng.choice(INTEGERS).to_bytes(4, "little", signed=True)
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def damage_fields(rng, model):
    """Keeps the file well formed, so that the damage reaches the operators and the code generator."""
    graph = model.subgraphs[0]
    for operator in graph.operators if rng.random() < 0.6 else ():
        for index in operator.outputs:
            graph.tensors[index].shape = graph.tensors[index].shapeSignature = None
    options = [each.builtinOptions for each in graph.operators]
    tables = [
        graph,
        *graph.tensors,
        *graph.operators,
        *options * 3,
        *(each.quantization for each in graph.tensors),
    ]
    places = [
        (table, name)
        for table in filter(None, tables)
        for name, member in vars(table).items()
        if isinstance(member, int | float | np.ndarray)
    ]
    places += [
        (each, "data")
        for each in model.buffers
        if each.data is not None and len(each.data) in range(4, 65, 4)
    ] * 3
    for table, name in rng.choices(places, k=rng.randint(1, 2)):
        member = getattr(table, name)
        if not isinstance(member, np.ndarray):
            changed = rng.choice(FLOATS if isinstance(member, float) else INTEGERS)
        else:
            array = (member.view(np.int32) if name == "data" else member).copy()
            if array.size and rng.random() < 0.8:
                array[rng.randrange(array.size)] = np.array(
                    rng.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)
                )
            else:
                array = array[:-1] if rng.random() < 0.5 else np.concatenate([array, array[:1]])
            changed = array.view(member.dtype)
        setattr(table, name, changed)


def mutated(seed):
    rng = random.Random(seed)
    content = original(rng)
    while seed % 3:
        try:
            return edited(content, lambda model: damage_fields(rng, model))
        except (TypeError, OverflowError):  # The number does not fit the field.
            continue
    return damage_bytes(rng, content)


def attempt(content, parse):
    stage = "refused on import"
    try:
        graph = parse(content)
        stage = "refused later"
        output_labels(graph)
        program = byoc.compile(graph, [byoc.target("cpu", checked_memory=True, threads=1)])
        program.run(*seeded_inputs(graph))
    except ByocError as error:
        if OUT_OF_BOUNDS in str(error):
            raise
        return stage
    return "ran"


def main(first, count, mutate=mutated, parse=parse_model):
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    faulthandler.enable()
    warnings.simplefilter("error")
    outcomes = Counter()
    for seed in range(first, first + count):
        content = mutate(seed)
        print(f"\rseed {seed}", end=" ", file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(SECONDS_FOR_ONE, exit=True)
        try:
            outcomes[attempt(content, parse)] += 1
        except Exception:
            outcomes["failed"] += 1
            print(f"seed {seed}: {traceback.format_exc(-2)}", flush=True)
    print(dict(outcomes))
    return "failed" in outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["BYOC_CACHE_DIR"]:
        sys.exit(main(*map(int, sys.argv[1:])))
