import numpy as np
import pytest

from byoc import ops
from byoc.backend import Pattern, Reject, Target, constant, op, optional, value
from byoc.errors import TargetError
from byoc.explore.check import Case, CheckFailure, check
from tests.explore.check.models import CHAIN, modelled
from tests.support import Network
from tests.support.cli import run_cli


def test_cases_cover_a_pattern_s_alternatives_and_attributes():
    target = modelled(Pattern("chain", CHAIN))
    assert check(target, cases=150).cases == {"chain": 150}
    nodes = [node for match in target.seen for node in match.nodes]
    assert {node.op.name for node in nodes} == {
        "conv2d",
        "depthwise_conv2d",
        "dense",
        "bias_add",
        "requantize",
    }
    assert {len(match.nodes) for match in target.seen} == {2, 3}
    assert {node.attrs.get("rounding") for node in nodes} == {None, "once", "twice", "coarse"}
    assert {match["x"].dtype.name for match in target.seen} == {"int8", "uint8", "int16"}
    assert len({node.attrs.get("padding") for node in nodes}) > 5


@pytest.mark.parametrize(
    "shape",
    [
        op(ops.requantize, op(ops.quantized_add, value("a"), value("b")), ...),
        optional(ops.clamp, op([ops.max_pool, ops.average_pool], value("a"))),
        op(ops.requantize, op(ops.reduce_sum, value("a")), ...),
        op(ops.multiply, value("a"), value("a")),
        op(ops.matmul, value("a"), value("b")),
        op(ops.quantized_softmax, value("a"), ...),
        op(ops.requantize, op([ops.quantized_multiply, ops.quantized_matmul], value("a"), value("b")), ...),
        op([ops.quantize, ops.dequantize, ops.cast, ops.exp, ops.lookup, ops.resize_bilinear]),
        op(
            [
                ops.pad,
                ops.reshape,
                ops.transpose,
                ops.strided_slice,
                ops.broadcast,
                ops.concatenate,
                ops.gather,
            ]
        ),
    ],
)
def test_graphs_can_be_made_for_other_operators(shape):
    target = modelled(pattern := Pattern("it", shape))
    assert check(target, cases=24).cases == {"it": 24}
    assert {node.op for match in target.seen for node in match.nodes} == set(pattern.operators)


@pytest.mark.parametrize(
    "name",
    [
        "convolution",
        "depthwise",
        "fully_connected",
        "batch_matmul",
        "add",
        "multiply",
        "prelu",
        "mean",
        "average_pool",
        "softmax",
        "logistic",
        "hard_swish",
        "leaky_relu",
        "quantize",
        "concatenate",
        "pad",
        "resize_nearest",
    ],
)
def test_a_whole_operator_gets_quantized_data_and_results_that_vary(name):
    def int8_only(match):
        return None if match.output.dtype == np.int8 else Reject("it takes int8")

    results = []
    pattern = Pattern("it", op(getattr(ops.layers, name)), int8_only)
    check(modelled(pattern, spoil=lambda match, result: results.append(result) or result), cases=12)
    assert max(len(np.unique(result)) for result in results) > 8


def test_a_matrix_product_is_drawn_in_each_of_its_forms():
    target = modelled(Pattern("it", op(ops.quantized_matmul, value("a"), value("b"))))
    check(target, cases=40)
    forms = {(each.root.attrs["transpose_left"], each.root.attrs["transpose_right"]) for each in target.seen}
    assert len(forms) == 4
    assert {each["b"].is_constant for each in target.seen} == {False, True}
    assert {each["b"].type.rank < each["a"].type.rank for each in target.seen} == {False, True}


@pytest.mark.system
def test_by_default_every_axis_gets_long_and_every_zero_point_and_shift_is_tried():
    def bytes_only(match):
        return None if match["x"].dtype == match.output.dtype == np.int8 else Reject("it takes int8")

    shape = op(ops.requantize, op(ops.conv2d, value("x"), constant("w"), name="sums"), value(), constant("s"))
    target = modelled(Pattern("conv", shape, bytes_only))
    check(target)
    sizes = np.array([(*match.output.shape, match["w"].shape[3]) for match in target.seen])
    assert (sizes.max(0) > 4096).all()
    assert all({2**power + 1 for power in range(4, 13)} <= set(axis) for axis in sizes.T[1:])
    assert max(match.node("sums").macs for match in target.seen) > 2_000_000
    assert {match.node("sums").attrs["data_zero_point"] for match in target.seen} == set(range(-128, 128))
    assert {match.root.attrs["zero_point"] for match in target.seen} == set(range(-128, 128))
    assert {int(match["s"].array.max()) for match in target.seen} >= set(range(-31, 8))


@pytest.mark.parametrize("seed", range(3))
def test_an_operator_of_any_rank_gets_the_longest_batch(seed):
    target = modelled(Pattern("negate", op(ops.negate, value("a"))))
    check(target, seed=seed)
    assert any(match.output.shape[0] == 4097 and match.output.type.rank == 4 for match in target.seen)


def test_a_check_that_accepts_few_values_gets_each_of_them_and_its_greatest_size():
    def narrow(match):
        if match.node(ops.dense).attrs["data_zero_point"] not in (-128, 83) or match["x"].dtype != np.int8:
            return Reject("it has other offsets")
        if match["x"].shape[-1] % 4 or match["x"].shape[-1] > 1000:
            return Reject("it takes whole words, and not too many")
        if not set(match["s"].array.flat) <= set(range(-9, -4)):
            return Reject("it cannot shift so")
        return None

    shape = op(ops.requantize, op(ops.dense, value("x"), constant("w")), value(), constant("s"))
    target = modelled(Pattern("dense", shape, narrow))
    check(target, cases=80)
    assert {match.node(ops.dense).attrs["data_zero_point"] for match in target.seen} == {-128, 83}
    assert {int(match["s"].array.max()) for match in target.seen} == set(range(-9, -4))
    assert max(match["x"].shape[-1] for match in target.seen) == 1000


def test_a_narrow_check_still_gets_its_cases():
    def narrow(match):
        fits = (
            match["x"].dtype == np.int8 and match["w"].shape[1:3] == (3, 3) and match["x"].shape[3] % 16 == 0
        )
        return None if fits and not match.root.attrs["weight_zero_point"] else Reject("no")

    target = modelled(Pattern("conv", op(ops.conv2d, value("x"), constant("w")), narrow))
    assert check(target, cases=30).cases == {"conv": 30}


def test_a_pattern_that_was_never_tried_does_not_pass_until_a_model_has_it():
    def one_size(match):
        return None if match.output.shape[-1] == 77 else Reject("it takes one size")

    target = modelled(Pattern("dense", op(ops.dense, value("x"), constant("w")), one_size))
    with pytest.raises(TargetError, match=r'no graph that pattern "dense" accepts \(it takes one size\)'):
        check(target)
    network = Network()
    assert check(target, models=[network.build(network.dense(network.data(1, 5), 77))]).layers == 1


def test_a_size_that_a_refusal_names_is_tried():
    def one_size(match):
        return None if match.output.shape[-1] == 77 else Reject("it takes 77 channels")

    target = modelled(Pattern("dense", op(ops.dense, value("x"), constant("w")), one_size))
    assert check(target, cases=3).cases == {"dense": 3}


def test_a_failure_shrinks_to_the_least_that_it_needs():
    def spoil(match, result):
        return result[..., ::-1] if result.shape[-1] > 4 else result

    with pytest.raises(CheckFailure, match="in the wrong order") as caught:
        check(modelled(Pattern("add", op(ops.add, value("a"), value("b"))), spoil=spoil))
    case = caught.value.case
    assert str(case) == f"pattern=0,channels=5,seed={case.seed}"
    assert str(Case.parse(str(case))) == str(case)


def test_a_target_is_held_to_its_own_reference():
    class Halves(Target):
        patterns = (Pattern("negate", op(ops.negate, value("a"))),)

        def lower(self, match):
            return lambda operands, meter: operands["a"] // 2

        def reference(self, match, operands):
            return operands["a"] // 2

    assert check(Halves(), cases=5).cases == {"negate": 5}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--case", "colour=red"], "'colour=red' is no part of a case"),
        (["--case", "width=0"], "'width=0' is no part of a case"),
        (["--case", "variant=9"], "does not accept the case"),
        (["--case", "pattern=9"], "does not accept the case"),
        (["--wave", "a.fst"], "are of one case"),
        (["-p", "lanes=0"], "lanes must be an integer from 1 to 64"),
    ],
)
def test_bad_arguments(capsys, arguments, message):
    done = run_cli(capsys, "check", "vadd", *arguments)
    assert done.status == 2
    assert message in done.err


def test_a_target_with_no_patterns_does_not_pass_on_no_cases(capsys):
    with pytest.raises(TargetError, match="no patterns to make cases from"):
        check(modelled())
    ran = run_cli(capsys, "check", "riscv")
    assert ran.status == 2 and "to test a host" in ran.err
