"""What a sweep of 1,000 small points costs beyond the points themselves, in time and in memory.

The peer is a plain loop that compiles and verifies the same points. Both use one core.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import byoc
from byoc import ops
from byoc.backend import Pattern, Target, op, value
from byoc.explore import sweep

POINTS = 1000


class Adder(Target):
    lanes: int = 1
    depth: int = 1
    patterns = (Pattern("add", op(ops.add, value("a"), value("b"))),)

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


def main() -> None:
    builder = byoc.Builder()
    data = builder.input("x", (8, 32), np.int32)
    graph = builder.build(ops.add(ops.add(data, data, name="double"), data, name="triple"))
    inputs = [np.arange(256, dtype=np.int32).reshape(8, 32)]
    grid = {"lanes": range(1, POINTS // 10 + 1), "depth": range(10)}
    memory = {}

    def watch(status: str) -> None:
        done = int(status.split()[0])
        if done % 100 == 99 and done not in memory:
            memory[done] = megabytes()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["BYOC_CACHE_DIR"] = folder
        byoc.compile(graph, [Adder()], threads=1).verify(*inputs)
        times = [time.perf_counter()]
        results = sweep(graph, Adder, grid, inputs=inputs, jobs=1, on_progress=watch)
        times.append(time.perf_counter())
        results.save(Path(folder) / "out")
        times.append(time.perf_counter())
        resumed = sweep(graph, Adder, grid, inputs=inputs, jobs=1)
        times.append(time.perf_counter())
        for point in results:
            program = byoc.compile(graph, [Adder(**point.parameters)], threads=1)
            program.verify(*inputs)
            assert point.verified and program.profile.cycles == point.cycles
        times.append(time.perf_counter())
    assert len(results) == resumed.reused == POINTS

    swept, saved, reused, looped = np.diff(times) * 1000 / POINTS
    print(
        f"ms a point: plain loop {looped:.2f}, sweep {swept:.2f}, --out {saved:.2f}, stored point {reused:.2f}"
    )
    print(f"the sweep's own, with --out: {swept + saved - looped:.2f} ms a point (target: under 20)")
    for done, (own, workers) in memory.items():
        print(f"after {done:4} points: {own:6.1f} MB in the client, {workers:6.1f} MB in its worker")


if __name__ == "__main__":
    main()
