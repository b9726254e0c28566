"""What a sweep of 1,000 small points costs beyond the points themselves, in time and in memory.

The peer is a plain loop that compiles and verifies the same points. Both use one core. The points
are one tiny convolution, on a target in plain Python and on `npu` with its build cached.
"""

import tempfile
import time

import numpy as np
import psutil

import byoc
from byoc import ops
from byoc.accelerators.npu import Npu
from byoc.backend import Pattern, Target, op, value
from byoc.explore import sweep
from byoc.inputs import seeded_inputs
from tests.support import Network

POINTS = 1000


class Adder(Target):
    lanes: int = 1
    depth: int = 1
    patterns = (Pattern("bias_add", op(ops.bias_add, value("a"), value("b"))),)

    def lower(self, match):
        def step(operands, meter):
            vectors = -(-match.output.type.size // self.lanes)
            meter.charge(match.layer, cycles=vectors + self.depth, compute_cycles=vectors)
            return operands["a"] + operands["b"]

        return step


def megabytes() -> tuple[float, float]:
    """Resident in this process, and in its workers."""
    own = psutil.Process()
    return own.memory_info().rss / 1e6, sum(each.memory_info().rss for each in own.children()) / 1e6


def measure(graph: byoc.Graph, target: type[Target], grid: dict[str, range]) -> None:
    inputs, memory = seeded_inputs(graph), {}

    def watch(status: str) -> None:
        done = int(status.split()[0])
        if done % 200 == 150 and done not in memory:
            memory[done] = megabytes()

    byoc.compile(graph, [target()], threads=1).verify(*inputs)
    times = [time.perf_counter()]
    results = sweep(graph, target, grid, jobs=1, fresh=True, on_progress=watch)
    times.append(time.perf_counter())
    with tempfile.TemporaryDirectory() as folder:
        results.save(folder)
    times.append(time.perf_counter())
    resumed = sweep(graph, target, grid, jobs=1, resume=True)
    times.append(time.perf_counter())
    for point in results:
        program = byoc.compile(graph, [target(**point.parameters)], threads=1)
        program.verify(*inputs)
        assert point.verified and program.profile.cycles == point.cycles
    times.append(time.perf_counter())
    assert len(results) == resumed.reused == POINTS

    swept, saved, reused, looped = np.diff(times) * 1000 / POINTS
    print(f"{target.name}, in ms a point: plain loop {looped:.1f}, sweep {swept:.1f}, --out {saved:.1f}")
    print(f"  its own: {swept + saved - looped:.1f} (target: under 20); a stored point: {reused:.1f}")
    for done, (own, workers) in memory.items():
        print(f"  after {done} points: {own:.1f} MB in the client, {workers:.1f} MB in its worker")


def main() -> None:
    net = Network()
    graph = net.build(net.conv(net.data(1, 4, 4, 3), 8))
    measure(graph, Adder, {"lanes": range(1, POINTS // 10 + 1), "depth": range(10)})
    measure(graph, Npu, {"read_latency": range(1, POINTS // 10 + 1), "write_latency": range(1, 11)})


if __name__ == "__main__":
    main()
