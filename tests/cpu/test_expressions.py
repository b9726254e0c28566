"""The builder's arithmetic, against NumPy's."""

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.backend import Meter
from byoc.cpu import (
    Cpu,
    lowerings,  # noqa: F401  (`lowerings` must not undo the fixture's patch)
)
from byoc.cpu.emit import mathlib, registry
from byoc.cpu.running.kernel import load_kernel
from tests.support import random_array


@pytest.fixture
def run(monkeypatch):
    """Evaluate `element(k, tensor, i)` for each index of an array, with no cache in between."""

    def evaluate(element, data):
        def lower(k, node, out, tensor):
            k.compute(out, lambda i: element(k, tensor, i))

        monkeypatch.setitem(registry.LOWERINGS, ops.pad, lower)
        builder, target = byoc.Builder(), Cpu(checked_memory=True)
        graph = builder.build(ops.pad(builder.input("x", data.shape, data.dtype), widths=((0, 0),)))
        generated = target.generate(graph, target.machine, {})
        kernel = load_kernel(graph, target.machine.object_code(generated.source), generated.image, 1)
        return kernel([data], Meter())[0]

    return evaluate


@pytest.mark.parametrize(
    ("ours", "right"),
    [
        (mathlib.exp, np.exp),
        (mathlib.log, np.log),
        (mathlib.tanh, np.tanh),
        (mathlib.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_functions_are_good_to_a_few_last_places_on_all_kinds_of_float(run, ours, right):
    patterns = np.arange(0, 2**32, 2**13, dtype=np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        expected = right(patterns.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(run(lambda k, x, i: ours(x[i]), patterns), expected, rtol=6e-7, atol=4e-39)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_integers_wrap_and_divide_as_numpys_do(run, dtype):
    def formula(x):
        return (x * 77 + 100) // 7 + x % 5 - (x >> 2) + (3 - x) // (x | 64) * abs(x)

    data = random_array(np.random.default_rng(0), dtype, 300) & ~np.array(1, dtype)
    np.testing.assert_array_equal(run(lambda k, x, i: formula(x[i]), data), formula(data), strict=True)


@pytest.mark.parametrize("step", [-7, -3, -1, 0, 1, 2, 3, 4, 5])
def test_masked_and_strided_loads(run, step):
    def element(k, x, i):
        place = i * step + 150
        return x.load(place, mask=(place >= 0) & (place < 301), otherwise=-1)

    data, places = np.arange(301, dtype=np.int16), np.arange(301) * step + 150
    np.testing.assert_array_equal(run(element, data), np.where((places >= 0) & (places < 301), places, -1))

    def strided(k, x, i):
        return x[(i - i.first) * step + 500]

    # Wide enough for the 32 lanes of AVX-512.
    np.testing.assert_array_equal(run(strided, np.arange(1001, dtype=np.int16))[:8], places[:8] + 350)
