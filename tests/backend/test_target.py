from pathlib import Path

import numpy as np
import pytest

from byoc import ops
from byoc.backend import Pattern, Target, constant, op, parameter, value
from byoc.errors import TargetError
from tests.support import Network, run_like_interpreter

BIAS_ADD = Pattern("bias_add", op(ops.bias_add, value("data"), constant("bias")))


class Model(Target):
    lanes: int = parameter(4, minimum=1, maximum=64)
    banks: int = parameter(2, choices=(2, 4))
    gain: float = 1.0
    fast: bool = False
    table: Path | None = None
    patterns: tuple = (BIAS_ADD,)

    def lower(self, match):
        def step(operands, meter):
            meter.charge(match.layer, cycles=-(-operands["data"].size // self.lanes), stall_input=1)
            return operands["data"] + operands["bias"]

        return step


def test_a_python_function_is_a_back_end():
    profile = run_like_interpreter(Network().small_mobilenet(), [Model(lanes=8)]).profile
    offloaded = {row.name: row.cycles for row in profile.layers if row.target == "model"}
    assert offloaded == {"stem": 36, "expand": 108, "depthwise": 108, "project": 36, "logits": 2}
    assert profile.counters == {"cycles": 290, "stall_input": 5}


def test_a_c_library_is_a_back_end(c_library):
    library = c_library(
        """void add(const int *a, const int *b, int *c, int n, int m) {
            for (int i = 0; i < n; i++) c[i] = a[i] + b[i % m];
        }"""
    )

    class InC(Target):
        patterns = (BIAS_ADD,)

        def lower(self, match):
            def step(operands, meter):
                data, bias = operands["data"], operands["bias"]
                result = np.empty_like(data)
                library.add(data.ctypes, bias.ctypes, result.ctypes, data.size, bias.size)
                return result

            return step

    profile = run_like_interpreter(Network().small_mobilenet(), [InC()]).profile
    assert sum(row.target == "inc" for row in profile.layers) == 5
    assert profile.to_dict()["cycles"] is None


def test_parameters_are_read_from_text():
    target = Model.create(lanes="8", gain="0.5", fast="true", table="a b.hex")
    assert target.parameters == {"lanes": 8, "banks": 2, "gain": 0.5, "fast": True, "table": Path("a b.hex")}
    assert Model(lanes=np.int64(8)) == Model(lanes=8)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"lanes": 0}, "lanes must be an integer from 1 to 64, not 0"),
        ({"lanes": "many"}, "lanes must be an integer from 1 to 64, not 'many'"),
        ({"lanes": 2.5}, "lanes must be an integer"),
        ({"lanes": True}, "lanes must be an integer"),
        ({"banks": 3}, "banks must be one of 2, 4, not 3"),
        ({"gain": "nan"}, "gain must be a number"),
        ({"fast": "maybe"}, "fast must be true or false"),
        ({"lane": 4}, 'no parameter "lane"; it has lanes, banks, gain, fast, table'),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(TargetError, match=message):
        Model.create(**parameters)


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (
            lambda operands, meter: operands["data"].astype("int64"),
            TargetError,
            r'int32 \[1, 6, 6, 8\] for layer "stem", not int64',
        ),
        (lambda operands, meter: None, TargetError, "not None"),
        (lambda operands, meter: operands["data"].fill(0), ValueError, "read-only"),
    ],
)
def test_a_target_that_breaks_the_contract_is_stopped(step, error, message):
    class Broken(Target):
        patterns = (BIAS_ADD,)

        def lower(self, match):
            return step

    with pytest.raises(error, match=message):
        run_like_interpreter(Network().small_mobilenet(), [Broken()])


def test_a_step_gives_a_tuple_for_an_operator_with_several_results():
    class Statistics(Target):
        patterns = (Pattern("moments", op(ops.moments, value("x"))),)

        def lower(self, match):
            return lambda operands, meter: (operands["x"].mean(0), operands["x"].var(0))

    builder = ops.Builder()
    program = run_like_interpreter(builder.build(*ops.moments(builder.input("x", (5, 3)))), [Statistics()])
    assert [row.target for row in program.placement] == ["statistics"]
    program.verify(np.arange(15, dtype="f4").reshape(5, 3))
