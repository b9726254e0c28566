import json

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.backend import Pattern, op
from byoc.errors import InputError
from byoc.ops import trace
from tests.support import Network, assert_same, random_inputs
from tests.support.targets import python_target


def test_a_debug_run_writes_the_graph_every_tensor_and_each_time(tmp_path):
    net = Network()
    graph = net.build(net.softmax(net.dense(net.data(2, 5), 3, name="../up/\n")))
    program = byoc.compile(
        graph, [python_target("toy", Pattern("pair", op(ops.bias_add, op(ops.dense), ...)))()]
    )
    inputs, folder = random_inputs(graph), tmp_path / "debug"
    assert_same(program.debug(folder, *inputs)[0], program.run(*inputs)[0])

    assert (folder / "graph.txt").read_text() == f"{program.graph}\n"
    record = json.loads((folder / "nodes.json").read_text())
    assert [(node["op"], node["target"], node["wall_seconds"] is not None) for node in record["nodes"]] == [
        ("dense", "toy", False),
        ("bias_add", "toy", True),
        ("requantize", "cpu", True),
        ("quantized_softmax", "cpu", True),
    ]
    assert record["nodes"][1]["counters"]["cycles"] == 6
    names = ["%input0", *(node["outputs"][0] for node in record["nodes"])]
    for name, (_, expected) in zip(names, trace(program.graph, *inputs), strict=True):
        assert_same(np.load(folder / record["tensors"][name]["file"]), expected)
    assert [record["tensors"][name]["cpu_stand_in"] for name in names] == [False, True, False, False, False]
    assert len(list((folder / "tensors").glob("*.npy"))) == 5

    with pytest.raises(InputError, match="is not empty"):
        program.debug(folder, *inputs)
