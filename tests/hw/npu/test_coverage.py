from pathlib import Path

import numpy as np
import pytest

import byoc
from byoc import ops, rtl
from byoc.accelerators.vadd import Vadd
from byoc.files import shipped
from tests.support import Network, run_like_interpreter
from tests.support.npu import SMALLEST, random_chain, run_on_npu
from tests.support.random_graphs import random_graph


@pytest.mark.system
def test_line_coverage_of_all_hardware():
    """`pytest -m system -s` on this file prints the figure that docs/npu.md gives."""
    here = Path(__file__).parent
    with rtl.coverage() as coverage:
        rtl.run_bench(SMALLEST.design(), here / "bench_top.py")
        for seed in range(40):
            run_on_npu(random_chain(np.random.default_rng(seed), SMALLEST, length=3), SMALLEST)
            run_on_npu(random_graph(seed, SMALLEST, length=6), SMALLEST)
        with rtl.conditions(stalls=0.3):
            run_like_interpreter(Network().small_mobilenet(), [Vadd()])
            net = ops.Builder()
            total = ops.add(net.input("a", (99,), "int32"), net.input("b", (99,), "int32"))
            run_like_interpreter(net.build(total), [byoc.target(shipped("hw", "adder", "target.py"))])
            for kind in "matmul", "cfu":
                run_like_interpreter(
                    Network().small_mobilenet(), [byoc.target(shipped("hw", kind, "target.py"))]
                )
    missed = [f"{path.name}:{line}" for path, line in coverage.missed()]
    print(f"{coverage.fraction:.1%} of {len(coverage.lines)} lines ran; missed {', '.join(missed) or 'none'}")
    sources = {path for path in shipped("hw").rglob("*.sv") if "always" in path.read_text()}
    assert sources <= {path for path, _ in coverage.lines}
    assert coverage.fraction >= 0.95
