import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.backend import LayerTimes, Meter, Pattern, Reject, op
from byoc.errors import InputError
from byoc.runtime.timing import time_calls
from tests.support import Network, assert_same, random_inputs, run_like_interpreter
from tests.support.targets import python_target

X, Y = np.arange(6, dtype=np.int32).reshape(2, 3), np.full((2, 3), 10, np.int32)


@pytest.fixture(scope="module")
def difference():
    builder = ops.Builder()
    return byoc.compile(
        builder.build(builder.input("x", (2, 3), "int32") - builder.input("y:0", (2, 3), "int32"))
    )


def test_inputs_go_in_order_or_by_name(difference):
    for outputs in (
        difference.run(X, Y),
        difference.run(**{"y:0": Y, "x": X}),
        difference.run(X, **{"y:0": Y}),
    ):
        assert isinstance(outputs, tuple)
        assert_same(outputs[0], X - Y)


class Foreign:
    """Another library's tensor."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "dress",
    [
        np.asfortranarray,
        lambda x: x.repeat(2, 1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        unaligned,
        byoc.ir.read_only,
        Foreign,
        lambda x: x.astype(">i4"),
        np.ndarray.tolist,
    ],
)
def test_any_layout_of_an_input_gives_the_same(difference, dress):
    assert_same(difference.run(dress(X), Y)[0], X - Y)


@pytest.mark.parametrize("dress", [np.asarray, byoc.ir.read_only, Foreign])
def test_contiguous_inputs_are_not_copied(difference, dress):
    assert np.shares_memory(difference.bind([dress(X), Y])[0], X)


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ([X], {}, r'got 1 inputs, but the model takes 2: "x" \(int32 \[2, 3\]\)'),
        ([X], {"z": Y}, 'input "z" does not exist'),
        ([X], {"x": Y}, 'input "x" was given twice'),
        ([X.astype("int64"), Y], {}, r'input "x" takes int32 \[2, 3\], got int64 \[2, 3\]; convert it'),
        ([X.T, Y], {}, r"got int32 \[3, 2\]"),
        ([(X + 0.5).tolist(), Y], {}, "got float64"),
        ([[[1], [2, 3]], Y], {}, "the list given is no array"),
        ([None, Y], {}, "got object"),
    ],
)
def test_wrong_inputs_are_named(difference, arrays, named, message):
    with pytest.raises(InputError, match=message):
        difference.run(*arrays, **named)


@pytest.mark.parametrize("targets", [[], [python_target("toy", ops.negate)()]])
def test_outputs_belong_to_the_caller(targets):
    builder = ops.Builder()
    x = builder.input("x", (2, 3), "int32")
    minus = -x
    program = byoc.compile(
        builder.build(minus, x, minus, builder.constant(Y), ops.reshape(x, shape=(2, 3))), targets
    )
    given = X.copy()
    for spoiled in program.run(given):
        spoiled += 1000
    first = program.run(given)
    program.run(Y)
    first[0][:] = 0
    for got, expected in zip([given, *first[1:]], [X, X, -X, Y, X], strict=True):
        assert_same(got, expected)


def test_constants_are_copied_when_the_graph_is_built():
    builder, weights = ops.Builder(), Y.copy()
    x = builder.input("x", (2, 3), "int32")
    graph = builder.build(x * weights + builder.constant(weights) + builder.parameter("p", weights))
    weights[:] = 0
    assert_same(byoc.compile(graph).run(X)[0], X * 10 + 20)


def test_parameters_are_replaced_without_a_recompile():
    builder, x, weights = ops.Builder(), X.astype("f4"), np.ones((4, 3), "f4")
    sums = ops.dense(builder.input("x", (2, 3)), builder.parameter("weights", weights))
    program = byoc.compile(builder.build(sums + builder.parameter("bias", np.zeros(4, "f4"))))
    assert_same(program.run(x)[0], x @ weights.T)
    new = np.arange(12, dtype="f4").reshape(4, 3)
    program.set(weights=new)
    expected = x @ new.T
    new[:] = 0
    for refused, message in [
        (
            {"weights": weights, "bias": np.zeros(5, "f4")},
            r'parameter "bias" takes float32 \[4\], got float32 \[5\]',
        ),
        ({"weights": weights.astype("f8")}, "got float64"),
        ({"x": x}, 'no replaceable parameter "x"; the program has "weights", "bias"'),
    ]:
        with pytest.raises(InputError, match=message):
            program.set(**refused)
    assert_same(program.run(x)[0], expected)


def test_two_programs_and_shared_weights_do_not_collide():
    def program(seed):
        builder, bias = ops.Builder(), np.int32([seed, 2, 3])
        x, shared = builder.input("x", (2, 3), "int32"), builder.constant(bias, name="w")
        return byoc.compile(
            builder.build(ops.bias_add(x, shared) * shared), [python_target("toy", ops.bias_add)()]
        ), bias

    for each, bias in [program(5), program(7)]:
        assert_same(each.run(X)[0], (X + bias) * bias)


def test_threads_may_share_a_program():
    graph = Network().small_mobilenet()
    program, inputs = byoc.compile(graph), [random_inputs(graph, seed) for seed in range(8)]
    expected = [byoc.interpret(graph, *each)[0] for each in inputs]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda each: program.run(*each)[0], inputs * 50))
    assert_same(np.stack(results), np.stack(expected * 50))


def test_a_profile_is_of_the_last_run_and_charges_each_cycle_once():
    graph = Network().small_mobilenet()
    program = byoc.compile(graph, [python_target("toy", ops.conv2d)(lanes=2)])
    assert program.profile.cycles is None
    for _ in range(2):
        program.run(*random_inputs(graph))
    profile = json.loads(json.dumps(program.profile.to_dict()))
    rows = {(row["name"], row["target"]): row for row in profile["layers"]}
    assert [rows[name, "toy"]["cycles"] for name in ("stem", "expand", "project")] == [144, 432, 144]
    assert (profile["cycles"], profile["compute_cycles"], rows["stem", "cpu"]["cycles"]) == (720, None, None)
    assert (rows["stem", "toy"]["op"], rows["stem", "cpu"]["op"]) == ("conv2d", "bias_add+requantize")
    assert profile["offloaded_macs"] == 36 * (8 * 27 + 24 * 8 + 8 * 24)
    assert profile["macs"] == profile["offloaded_macs"] + 36 * 24 * 9 + 80


def test_a_cpu_programs_profile_lasts_until_the_next_run_ends(monkeypatch):
    builder = ops.Builder()
    rows = ops.embedding_lookup(builder.constant(np.eye(4, dtype="f4")), builder.input("i", [1], "int32"))
    program = byoc.compile(builder.build(rows), byoc.target("cpu", layer_times=True))
    program.run([3])
    before, during, charge = program.profile, [], Meter.charge

    def watch(meter, layer, **counters):
        during.append(program.profile)
        charge(meter, layer, **counters)

    monkeypatch.setattr(Meter, "charge", watch)
    with pytest.raises(InputError, match="outside 0 to 3"):
        program.run([4])
    assert during[0] == before != program.profile


def test_layer_times_are_of_one_run(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr("time.perf_counter", lambda: float(next(ticks)))
    builder = ops.Builder()
    graph = builder.build(-builder.input("x", (2, 3), "int32"))
    timed, plain = (byoc.compile(graph, byoc.target("cpu", layer_times=each)) for each in (True, False))

    def seconds(program):
        program.run(X)
        return [row.counters.get("seconds") for row in program.profile.layers]

    assert [seconds(timed) for _ in range(3)] == [[1]] * 3
    assert seconds(plain) == [None]
    plain.execute([X], Meter([LayerTimes()]))
    assert seconds(plain) == [None]


def test_values_pass_between_accelerators_and_between_two_of_one():
    wide = Pattern(
        "wide", op(ops.add), lambda match: None if match.output.type.size > 3 else Reject("narrow")
    )
    targets = [
        python_target("adder", wide)(lanes=2),
        python_target("adder", ops.add)(),
        python_target("summer", ops.reduce_sum)(),
    ]
    builder = ops.Builder()
    x = builder.input("x", (2, 3), "int32")
    total = ops.reduce_sum(ops.add(x, x, name="double"), axes=0, name="total")
    program = run_like_interpreter(
        builder.build(ops.add(x, ops.add(total, 1, name="more"), name="last")), targets
    )
    assert [targets.index(stage.target) for stage in program.stages] == [0, 2, 1, 0]
    assert [(row.name, row.target, row.bytes_read, row.bytes_written) for row in program.profile.layers] == [
        ("double", "adder", 24, 24),
        ("total", "summer", 24, 12),
        ("more", "adder", 12, 12),
        ("last", "adder", 36, 24),
    ]


def test_benchmark_gives_seconds_per_run_for_each_repeat(difference):
    timing = difference.benchmark(X, Y, repeat=4, min_repeat_ms=2)
    assert len(timing.results) == 4
    assert timing.results[-1] * timing.number >= 0.002 * (1 - 1e-9)
    with pytest.raises(InputError, match="repeat must be an integer from 1 up"):
        difference.benchmark(X, Y, repeat=0)


def test_timing_warms_up_once():
    calls = []
    time_calls(lambda: calls.append(1), number=5, repeat=3, min_repeat_ms=0)
    assert len(calls) == 1 + 5 * 3


def test_a_profile_is_a_table_in_jupyter_and_names_stay_text():
    builder = ops.Builder()
    graph = builder.build(ops.negate(builder.input("x", (1234,)), name="<script>&"))
    table = ElementTree.fromstring(
        run_like_interpreter(graph, [python_target("toy", ops.negate)()]).profile._repr_html_()
    )
    assert [cell.text for cell in table.findall("tr")[1]][:5] == ["<script>&", "negate", "toy", "0", "1,234"]
