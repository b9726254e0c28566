import numpy as np
import pytest

from byoc import ops
from byoc.backend import Pattern, Reject, Target, constant, op, optional, value
from byoc.errors import TargetError
from byoc.explore.check import Case, CheckFailure, check
from tests.support import Network
from tests.support.cli import run_cli


def modelled(*listed, spoil=lambda match, result: result):
    """A target that is the interpreter, and that keeps what it was asked to run."""

    class Model(Target):
        patterns = listed
        seen = []  # noqa: RUF012

        def lower(self, match):
            self.seen.append(match)
            names = {each: name for name, each in match.captures.items()}
            return lambda operands, meter: spoil(
                match, ops.interpret(match.graph, *(operands[names[each]] for each in match.graph.inputs))[0]
            )

    return Model()


PRODUCTS = op([ops.conv2d, ops.depthwise_conv2d, ops.dense], value("x"), constant("w"))
CHAIN = op(ops.requantize, optional(ops.bias_add, PRODUCTS, constant("b")), ...)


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
        *(
            op(each, value("a"))
            for each in (ops.quantize, ops.dequantize, ops.pad, ops.reshape, ops.cast, ops.exp)
        ),
    ],
)
def test_graphs_can_be_made_for_other_operators(shape):
    assert check(modelled(Pattern("it", shape)), cases=10).cases == {"it": 10}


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
        return None if match.output.shape[-1] == 77 else Reject("it takes 77 channels")

    target = modelled(Pattern("dense", op(ops.dense, value("x"), constant("w")), one_size))
    with pytest.raises(TargetError, match=r'no graph that pattern "dense" accepts \(it takes 77 channels\)'):
        check(target)
    network = Network()
    assert check(target, models=[network.build(network.dense(network.data(1, 5), 77))]).layers == 1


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
        (["--case", "pattern=9"], "does not accept the case"),
        (["--wave", "a.fst"], "are of one case"),
        (["-p", "lanes=0"], "lanes must be an integer from 1 to 64"),
    ],
)
def test_bad_arguments(capsys, arguments, message):
    done = run_cli(capsys, "check", "vadd", *arguments)
    assert done.status == 2
    assert message in done.err
