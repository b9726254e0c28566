from collections import Counter
from pathlib import Path

import pytest

import byoc
from byoc.explore.check import check
from byoc.rtl.lint import lint
from tests.support import Network, assert_same, random_inputs

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, **parameters):
    return byoc.target(EXAMPLES / name, **parameters)


def layers_on(program):
    return Counter(row.target for row in program.profile.layers if row.target != "cpu")


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("requantizer", {}),
        ("dot", {}),
        ("conv", {}),
        ("conv", {"lanes": 3, "patch_words": 40, "weight_words": 30}),
    ],
)
def test_each_passes_its_check_and_lint(name, parameters):
    target = example(name, **parameters)
    assert list(check(target, cases=60).cases.values()) == [60]
    assert lint(target.design()) == ""


def test_the_convolution_s_driver_is_short():
    assert len((EXAMPLES / "conv" / "target.py").read_text().splitlines()) <= 100


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_all_three_run_in_one_program(dtype):
    graph = Network(dtype).small_mobilenet()
    program = byoc.compile(graph, [example(name) for name in ("dot", "conv", "requantizer")])
    inputs = random_inputs(graph)
    assert_same(program.verify(*inputs).outputs[0], byoc.interpret(graph, *inputs)[0])
    assert layers_on(program) == {"dot": 1, "conv": 3, "requantizer": 6}


@pytest.mark.parametrize(
    ("names", "layers"),
    [(["requantizer"], [28]), (["dot"], [1]), (["conv", "requantizer"], [15, 28])],
)
def test_mobilenet_v1(shared_data, names, layers):
    graph = byoc.load(shared_data / "models" / "mobilenet_v1_1.0_224_quant.tflite")
    program = byoc.compile(graph, map(example, names))
    (scores,) = program.verify(shared_data / "images" / "elephant-299.jpg").outputs
    assert layers_on(program) == dict(zip(names, layers, strict=True))
    assert scores.argmax() == 387


@pytest.mark.system
def test_int8_mobilenet_v2(shared_data):
    graph = byoc.load(shared_data / "models" / "tf2_mobilenet_v2_1.0_224_ptq.tflite")
    program = byoc.compile(graph, map(example, ["dot", "conv", "requantizer"]))
    program.verify(shared_data / "images" / "elephant-299.jpg")
    assert layers_on(program).keys() == {"dot", "conv", "requantizer"}
    assert layers_on(program)["conv"] == 35
